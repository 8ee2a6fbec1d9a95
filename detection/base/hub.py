"""One file of a model that is named by a folder or by a Hugging Face repository."""

from pathlib import Path

from huggingface_hub import hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import EntryNotFoundError, HfHubHTTPError, HFValidationError, LocalEntryNotFoundError

from detection.base.errors import InputError


class Unreachable(OSError):
    """A fault of the network, which a run tries again."""


def model_file(model: str | Path, name: str) -> Path:
    """What is cached is used without asking the network."""
    if Path(model).is_dir():
        if not Path(model, name).is_file():
            raise InputError(f"{model} has no {name}")
        return Path(model, name)
    try:
        cached = try_to_load_from_cache(str(model), name)
        return Path(cached if isinstance(cached, str) else hf_hub_download(str(model), name))
    except LocalEntryNotFoundError:
        raise Unreachable(f"{model} is not on this machine, and could not be downloaded from Hugging Face") from None
    except (HfHubHTTPError, HFValidationError, EntryNotFoundError):
        raise InputError(f"{model} does not exist here, and Hugging Face does not serve its {name}") from None
