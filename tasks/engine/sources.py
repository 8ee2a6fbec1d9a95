"""What `params.yaml` points to outside the workspace: the dataset, and any local weights and configs."""

from contextlib import suppress
from pathlib import Path

from detection.base.errors import InputError
from detection.base.files import read_json
from detection.data.formats.folder import root_of
from detection.detectors import DETECTORS
from tasks.graph import Job
from tasks.params import Params

DETECTOR_SECTIONS = {**DETECTORS, "judge": DETECTORS["faster_rcnn"]}
CONFIG_KEYS = {f"{name}.{key}" for name, kind in DETECTOR_SECTIONS.items() for key in kind.config_keys}
FILE_KEYS = {
    "generator": ["generator.base", "generator.released"],
    **{
        name: [f"{name}.{key}" for key in ("backbone.weights", "start", *kind.config_keys)]
        for name, kind in DETECTOR_SECTIONS.items()
    },
    "check": ["check.features"],
    "fidelity": ["fidelity.inception", "fidelity.dinov2"],
}


def data_path(params: Params, workspace: Path) -> Path | None:
    if params.data.path is None:
        return None
    path = (workspace / Path(params.data.path).expanduser()).resolve()
    if not path.exists():
        raise InputError(f"params.yaml: data.path: {path} does not exist")
    if workspace.resolve().is_relative_to(folder := root_of(path)):
        raise InputError(f"params.yaml: data.path: {folder} holds the workspace, whose files would be read as data")
    return path


def data_is_absent(params: Params, workspace: Path, folder: Path | None = None) -> bool:
    """The raw dataset is not on this machine, but `folder` has shards that were made from it, as in a fresh clone."""
    if params.data.path is None or (workspace / Path(params.data.path).expanduser()).exists():
        return False
    with suppress(FileNotFoundError, ValueError):
        return bool(
            read_json((folder or workspace) / Job("ingest").record)["settings"]["data"]["path"] == params.data.path
        )
    return False


def located(name: str, workspace: Path) -> str:
    """A path relative to the workspace, made absolute; any other name, unchanged."""
    path = workspace / Path(name).expanduser()
    return str(path) if path.exists() else name


def local_files(params: Params, workspace: Path, section: str) -> dict[str, Path]:
    """By key, the folders and files that a section's model starts from. Hugging Face names are left out."""
    found = {}
    for key in FILE_KEYS[section]:
        if (name := params.at(key)) is None:
            continue
        if (path := Path(located(name, workspace))).is_absolute() and path.exists():
            found[key] = path
        elif key.endswith("start"):
            raise InputError(f"params.yaml: {key}: {name!r} does not exist")
        elif key in CONFIG_KEYS or (key, name) == ("fidelity.inception", "standard"):
            continue
        elif name[:1] in "/.~" or name.count("/") != 1 or name.endswith(".safetensors"):
            raise InputError(
                f"params.yaml: {key}: {name!r} is neither a path that exists nor a Hugging Face owner/name"
            )
    return found


def check_sources(params: Params, workspace: Path) -> None:
    if not data_is_absent(params, workspace):
        data_path(params, workspace)
    for section in FILE_KEYS:
        local_files(params, workspace, section)
