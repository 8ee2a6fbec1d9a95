"""What is wrong with some settings, in one line that names the key."""

import difflib
import re
from collections.abc import Mapping
from typing import Any, get_args, get_origin

from pydantic import ValidationError

from detection.data.settings import (
    Settings,
)

NAME = r"[A-Za-z][A-Za-z0-9_-]{0,39}"


def _known_keys(section: Any, location: tuple[Any, ...]) -> list[str]:
    for name in location:
        section = get_args(section)[1] if get_origin(section) is dict else section.model_fields[name].annotation
    return list(section.model_fields)


def explain(section: type[Settings], invalid: ValidationError, prefix: str = "") -> str:
    # A misspelt key is also a missing one, and the misspelling says more.
    error = min(invalid.errors(), key=lambda error: error["type"] != "extra_forbidden")
    # A location also has list positions, and the names of the types in a union.
    unknown = error["loc"][-1] if error["type"] == "extra_forbidden" else None
    parts = [part for part in error["loc"] if isinstance(part, str) and not part.startswith("constrained-")]
    key = ".".join(filter(None, [prefix, *(part for part in parts if re.fullmatch(NAME, part) or part == unknown)]))
    message = error["msg"].removeprefix("Value error, ").replace("Tuple", "List").replace("tuple", "list")
    match error["type"]:
        case "extra_forbidden":
            close = difflib.get_close_matches(str(unknown), _known_keys(section, error["loc"][:-1]), n=1)
            return f"unknown key {key}" + (f" (did you mean {close[0]}?)" if close else "")
        case "missing":
            return f"{key} is missing" if isinstance(error["loc"][-1], str) else f"{key} has too few values"
        case "value_error":
            return f"{key}: {message}" if key else message
        case "model_type" | "dict_type":
            return f"{key or 'the file'} must be a section of keys and values"
        case "tuple_type":
            return f"{key} must be a list in square brackets, not {error['input']!r:.60}"
    return f"{key}: {message.removeprefix('Input ')}, not {error['input']!r:.60}"


def checked(section: type[Settings], values: Mapping[str, Any], key: str) -> Any:
    try:
        return section.model_validate(values)
    except ValidationError as invalid:
        raise ValueError(explain(section, invalid, key)) from None
