"""Read the parts of a diffusers folder: safetensors only, and never code."""

from pathlib import Path
from typing import Any

from detection.data.errors import InputError


def load_part(kind: Any, base: str | Path, part: str, weights: bool = True, **options: Any) -> Any:
    """`kind.from_pretrained` on the subfolder `part` of a folder or a Hugging Face repository."""
    options |= {"use_safetensors": True} if weights else {}
    try:
        loaded = kind.from_pretrained(str(base), subfolder=part, **options)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot load the {part} of {base}: {str(error).strip().splitlines()[0]}") from None
    return loaded.float() if weights else loaded
