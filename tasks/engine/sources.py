"""What `params.yaml` points to outside the workspace: the dataset, and any local weights and configs."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from detection.base.errors import InputError
from detection.base.files import read_json
from detection.data.formats.folder import root_of
from detection.detectors import DETECTORS
from detection.detectors.command import CommandSettings
from tasks.graph import Job
from tasks.params import Params

DETECTOR_SECTIONS = {**DETECTORS, "judge": DETECTORS["faster_rcnn"]}
CONFIG_KEYS = {f"{name}.{key}" for name, kind in DETECTOR_SECTIONS.items() for key in kind.config_keys}
FILE_KEYS = {
    "generator": ["generator.base", "generator.released"],
    **{
        name: [f"{name}.{key}" for key in (*kind.weight_keys, *kind.config_keys)]
        for name, kind in DETECTOR_SECTIONS.items()
    },
    "check": ["check.features"],
    "fidelity": ["fidelity.inception", "fidelity.dinov2"],
}


def _dataset_path(key: str, written: str, workspace: Path) -> Path:
    path = (workspace / Path(written).expanduser()).resolve()
    if not path.exists():
        raise InputError(f"params.yaml: {key}: {path} does not exist")
    if workspace.resolve().is_relative_to(folder := root_of(path)):
        raise InputError(f"params.yaml: {key}: {folder} holds the workspace, whose files would be read as data")
    return path


def data_path(params: Params, workspace: Path) -> Path | None:
    return None if params.data.path is None else _dataset_path("data.path", params.data.path, workspace)


def source_path(params: Params, name: str, workspace: Path) -> Path:
    return _dataset_path(f"sources.{name}.path", params.sources[name].path, workspace)


def about_source(name: str, error: InputError) -> InputError:
    """The readers name keys of `data`. A source has the same keys in its own entry."""
    message = re.sub(r"\bdata\.(\w+)(?: \(--[\w-]+\)|, or --[\w-]+ for ingest)", rf"sources.{name}.\1", str(error))
    return InputError(f"sources.{name}: {message}")


def _is_absent(written: str | None, workspace: Path, record: Path, key: str) -> bool:
    if written is None or (workspace / Path(written).expanduser()).exists():
        return False
    with suppress(FileNotFoundError, ValueError):
        return bool(read_json(record)["settings"][key]["path"] == written)
    return False


def data_is_absent(params: Params, workspace: Path, folder: Path | None = None) -> bool:
    """The raw dataset is not on this machine, but `folder` has shards that were made from it, as in a fresh clone."""
    return _is_absent(params.data.path, workspace, (folder or workspace) / Job("ingest").record, "data")


def source_is_absent(params: Params, name: str, workspace: Path, folder: Path | None = None) -> bool:
    """The same for one of `sources`."""
    record = (folder or workspace) / Job("source", arm=name).record
    return _is_absent(params.sources[name].path, workspace, record, f"sources.{name}")


def located(name: str, workspace: Path) -> str:
    """A path relative to the workspace, made absolute; any other name, unchanged."""
    path = workspace / Path(name).expanduser()
    return str(path) if path.exists() else name


def _is_script(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"#!"


def command_files(words: Sequence[str], workspace: Path) -> dict[str, Path]:
    """The files that a command names, as `train.py` or as `--config=a.yaml`. An interpreter differs by machine, so it
    is left out."""
    paths = {name: workspace / name for word in words for name in (word, word.partition("=")[2])}
    return {
        name: path for name, path in paths.items() if os.path.isfile(path) and (name != words[0] or _is_script(path))
    }


def _training_files(name: str, settings: CommandSettings, workspace: Path) -> dict[str, Path]:
    watched = {each: workspace / Path(each).expanduser() for each in settings.watch}
    for each, path in watched.items():
        if not path.exists() or workspace.resolve().is_relative_to(path.resolve()):
            raise InputError(f"params.yaml: models.{name}.watch: {each!r} does not exist, or holds the workspace")
    return command_files(settings.train, workspace) | watched


def local_files(params: Params, workspace: Path, section: str) -> dict[str, Path]:
    """By key, the folders and files that a section's model starts from. Hugging Face names are left out."""
    keys = FILE_KEYS.get(section, [])
    if section in params.models:
        if isinstance(settings := params.detector(section), CommandSettings):
            return _training_files(section, settings, workspace)
        keys = [f"models.{section}.{key}" for key in params.kind_of(section).weight_keys]
    found = {}
    for key in keys:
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
    for name in params.sources.keys() & params.arms:
        if not source_is_absent(params, name, workspace):
            source_path(params, name, workspace)
    for section in (*FILE_KEYS, *(params.models.keys() & params.detectors)):
        local_files(params, workspace, section)
