"""Users' JSON, YAML and text files, read within the limits that `docs/data.md` states."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.error import MarkedYAMLError

from detection.base.errors import InputError

MAX_JSON_BYTES = 4 * 2**30
FEW_CONTAINERS = 2_000_000
MIN_BYTES_PER_CONTAINER = 12
"""An empty JSON object takes 3 bytes in a file and 72 in memory. Real annotations have one to 25 bytes or more."""
MAX_YAML_BYTES = 2**20
MAX_YAML_VALUES = 200_000
MAX_TEXT_BYTES = 256 * 2**20


def check_size(path: Path, limit: int) -> None:
    if path.stat().st_size > limit:
        raise InputError(f"{path} is over the limit of {limit // 2**20:,} MB")


def parse_json(path: Path, data: bytes, object_hook: Callable[[dict[str, Any]], Any] | None = None) -> Any:
    """`data` is all or part of `path`. Bad JSON raises ValueError, so that the caller can say what it expected."""
    if len(data) > 2 * FEW_CONTAINERS:
        containers = data.count(b"{") + data.count(b"[")
        if containers > max(FEW_CONTAINERS, len(data) // MIN_BYTES_PER_CONTAINER):
            raise InputError(
                f"{path} has {containers:,} objects and lists: the limit is {FEW_CONTAINERS:,}, "
                f"or one for every {MIN_BYTES_PER_CONTAINER} bytes of a larger file"
            )
    try:
        return json.loads(data, object_hook=object_hook)
    except MemoryError:
        raise InputError(f"{path} is too large for the limit of this machine's memory") from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def load_json(path: Path, object_hook: Callable[[dict[str, Any]], Any] | None = None) -> Any:
    check_size(path, MAX_JSON_BYTES)
    return parse_json(path, path.read_bytes(), object_hook)


def _expanded_size(node: Any, known: dict[int, int]) -> int:
    """How many values a YAML node holds once its aliases are written out."""
    if id(node) not in known:
        known[id(node)] = MAX_YAML_VALUES  # An alias inside its own anchor never ends.
        children = node.value if isinstance(node.value, list) else []
        parts = (part for child in children for part in (child if isinstance(child, tuple) else (child,)))
        known[id(node)] = 1 + sum(_expanded_size(part, known) for part in parts)
    return known[id(node)]


def parse_yaml(text: str, name: object, kind: str = "safe") -> Any:
    """YAML 1.2, as DVC reads it, where `1e-4` is a number. The kind `base` leaves every value as text."""
    try:
        root = YAML(typ=kind, pure=True).compose(text) if "&" in text else None
        if root and _expanded_size(root, {}) > MAX_YAML_VALUES:
            raise InputError(f"{name} has aliases that expand past the limit of {MAX_YAML_VALUES:,} values")
        return YAML(typ=kind, pure=True).load(text)
    except MarkedYAMLError as error:
        raise InputError(f"{name}, line {error.problem_mark.line + 1}, is not valid YAML: {error.problem}") from None
    except (YAMLError, ValueError, TypeError, RecursionError):
        raise InputError(f"{name} is not valid YAML") from None


def load_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    check_size(path, limit)
    try:
        return path.read_text("utf-8-sig")
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text") from None


def load_yaml(path: Path, kind: str = "safe") -> Any:
    return parse_yaml(load_text(path, MAX_YAML_BYTES), path, kind)


def load_lines(path: Path) -> list[str]:
    return [line.strip() for line in load_text(path).splitlines()]


def merged(under: Any, over: Any) -> Any:
    """`over` laid on `under`, section by section."""
    if not (isinstance(under, dict) and isinstance(over, dict)):
        return over
    return under | {key: merged(under.get(key), value) for key, value in over.items()}
