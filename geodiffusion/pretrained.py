"""Read the parts of a diffusers folder: safetensors only, and never code."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from detection.base.errors import InputError
from detection.base.hub import Unreachable, model_file


def _first_line(error: Exception) -> str:
    return (str(error).strip().splitlines() or [""])[0]


@contextmanager
def loading(what: str) -> Iterator[None]:
    try:
        yield
    except Unreachable:
        raise
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        raise InputError(f"cannot load {what}: {_first_line(error)}") from None


def load_part(kind: Any, base: str | Path, part: str | None) -> Any:
    """A model from the subfolder `part` of a folder or a Hugging Face repository."""
    what = f"the {part or 'model'} of {base}"

    def load(cached_only: bool) -> Any:
        options = {"subfolder": part or "", "use_safetensors": True, "local_files_only": cached_only}
        model, report = kind.from_pretrained(str(base), output_loading_info=True, **options)
        if missing := sorted(report["missing_keys"]):  # Both libraries would leave these random, and only warn.
            raise InputError(f"cannot load {what}: its weights lack {len(missing)} keys, such as {missing[0]}")
        return model.float()

    with loading(what):
        model_file(base, f"{part}/config.json" if part else "config.json")
        try:  # What is cached is used without asking the network.
            return load(cached_only=True)
        except (OSError, ValueError):
            if Path(base).is_dir():
                raise
        try:
            return load(cached_only=False)
        except OSError as error:
            raise Unreachable(f"cannot download {what}: {_first_line(error)}") from None


def load_tokenizer(kind: Any, base: str | Path, embeddings: int) -> Any:
    """Where its files are missing, transformers returns an all but empty tokenizer, and no error."""

    def fits(tokenizer: Any) -> bool:
        return 0.9 * embeddings <= len(tokenizer) <= embeddings

    with loading(f"the tokenizer of {base}"):
        options = {"subfolder": "tokenizer"}
        with suppress(OSError, ValueError):  # What is cached is used without asking the network.
            if fits(cached := kind.from_pretrained(str(base), local_files_only=True, **options)):
                return cached
        if not fits(tokenizer := kind.from_pretrained(str(base), **options)):
            raise ValueError(f"it has {len(tokenizer)} tokens, and the text encoder has {embeddings}")
        return tokenizer
