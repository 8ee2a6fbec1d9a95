"""Load a diffusers or transformers model: its weights, and never code."""

import pickle
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from detection.base.errors import InputError
from detection.base.files import read_json
from detection.base.hub import Unreachable, first_model_file, model_file

WEIGHTS = {
    "diffusers": ("diffusion_pytorch_model.safetensors", "diffusion_pytorch_model.bin"),
    "transformers": ("model.safetensors", "pytorch_model.bin"),
}
ONLY_WEIGHTS: dict[str, dict[str, Any]] = {
    "diffusers": {},
    "transformers": {"use_kernels": False, "attn_implementation": None, "trust_remote_code": False},
}
"""On a GPU, transformers would otherwise download native code from the Hub, and run it. A config could also
name some as its attention."""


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


def _check_pickle(path: Path) -> None:
    """Both libraries read a `.bin` with this loader too, but would not say why they refuse one."""
    import torch

    try:
        torch.load(path, "meta", weights_only=True)
    except (pickle.UnpicklingError, EOFError):
        raise ValueError(
            f"{path.name} is damaged, or holds more than weights, and reading that could run code"
        ) from None


def load_part(kind: Any, base: str | Path, part: str | None) -> Any:
    """A model from the subfolder `part` of a folder or a Hugging Face repository.

    The files are fetched here, and the library is given a folder. Given a name whose weights are a `.bin`,
    transformers would ask a service to convert them.
    """
    library = kind.__module__.split(".")[0]
    prefix = f"{part}/" if part else ""
    with loading(f"the {part or 'model'} of {base}"):
        model_file(base, f"{prefix}config.json")
        files = [
            first_model_file(base, [prefix + name + end for name in WEIGHTS[library] for end in ("", ".index.json")])
        ]
        if files[0].suffix == ".json":
            files = [
                model_file(base, prefix + name) for name in sorted(set(read_json(files[0])["weight_map"].values()))
            ]
        if not (is_safetensors := files[0].suffix == ".safetensors"):
            for path in files:
                _check_pickle(path)
        folder = model_file(base, f"{prefix}config.json").parent  # A download may have moved to a newer revision.
        options = {"use_safetensors": is_safetensors, "output_loading_info": True, **ONLY_WEIGHTS[library]}
        model, report = kind.from_pretrained(str(folder), **options)
        if missing := sorted(report["missing_keys"]):  # Both libraries would leave these random, and only warn.
            raise ValueError(f"its weights lack {len(missing)} keys, such as {missing[0]}")
        return model.float()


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
