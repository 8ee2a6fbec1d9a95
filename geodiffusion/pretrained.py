"""Read the parts of a diffusers folder: safetensors only, and never code."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from detection.data.errors import InputError


@contextmanager
def loading(what: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, SafetensorError) as error:
        raise InputError(f"cannot load {what}: {(str(error).strip().splitlines() or [''])[0]}") from None


def load_part(kind: Any, base: str | Path, part: str | None, weights: bool = True) -> Any:
    """`kind.from_pretrained` on the subfolder `part` of a folder or a Hugging Face repository."""
    options: dict[str, Any] = {"subfolder": part or "", **({"use_safetensors": True} if weights else {})}
    with loading(f"the {part or 'model'} of {base}"):
        try:  # What is cached is used without asking the network.
            loaded = kind.from_pretrained(str(base), local_files_only=True, **options)
        except (OSError, ValueError):
            loaded = kind.from_pretrained(str(base), **options)
    return loaded.float() if weights else loaded
