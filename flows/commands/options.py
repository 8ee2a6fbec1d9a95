"""Settings, as the options of a command change them."""

from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from detection.base.errors import InputError

Section = TypeVar("Section", bound=BaseModel)


def with_options(settings: Section, **options: Any) -> Section:
    """An option that was not given is None."""
    given = {key: value for key, value in options.items() if value is not None}
    try:
        return type(settings)(**settings.model_dump() | given)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        option = "".join(f"--{str(key).replace('_', '-')}: " for key in error["loc"][:1])
        raise InputError(option + error["msg"].removeprefix("Value error, ")) from None
