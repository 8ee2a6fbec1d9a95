"""One file of a model that is named by a folder or by a Hugging Face repository."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from huggingface_hub import hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import EntryNotFoundError, HfHubHTTPError, HFValidationError, LocalEntryNotFoundError

from detection.base.errors import InputError


class Unreachable(OSError):
    """A fault of the network, which a run tries again."""


def _cached(model: str | Path, name: str) -> str | None:
    found = try_to_load_from_cache(str(model), name)
    return found if isinstance(found, str) else None


def model_file(model: str | Path, name: str) -> Path:
    """What is cached is used without asking the network."""
    if Path(model).is_dir():
        if not Path(model, name).is_file():
            raise InputError(f"{model} has no {name}")
        return Path(model, name)
    try:
        return Path(_cached(model, name) or hf_hub_download(str(model), name))
    except LocalEntryNotFoundError:
        raise Unreachable(f"{model} is not on this machine, and could not be downloaded from Hugging Face") from None
    except (HfHubHTTPError, HFValidationError, EntryNotFoundError):
        raise InputError(f"{model} does not exist here, and Hugging Face does not serve its {name}") from None


def first_model_file(model: str | Path, names: Sequence[str]) -> Path:
    """The first of these that the model has. One that is cached comes before any that is not."""
    cached = [name for name in names if not Path(model).is_dir() and _cached(model, name)]
    for name in cached or names:
        with suppress(InputError):
            return model_file(model, name)
    raise InputError(f"{model} has no {' or '.join(name for name in names if not name.endswith('.json'))}")
