"""The `stamp` stage: digests of what DVC cannot watch, the installed code and the files outside."""

from collections.abc import Sequence
from pathlib import Path

from detection.data.files import write_text
from detection.data.formats.folder import dataset_files
from tasks.digests import code_digest, files_under, remembered_digest
from tasks.jobs import SETTINGS_READ, STAMP
from tasks.params import Params
from tasks.scratch import STATE
from tasks.sources import WEIGHT_KEYS, data_folder, local_weights

ALL = (*(STAMP / f"code-{kind}" for kind in SETTINGS_READ), *(STAMP / f"source-{s}" for s in ("data", *WEIGHT_KEYS)))


def _digest(stamp: Path, params: Params, workspace: Path) -> str:
    about, name = stamp.name.split("-")
    if about == "code":
        return code_digest(name)
    path = data_folder(params, workspace) if name == "data" else local_weights(params, workspace)[name]
    if path is None:
        return "none"
    files = dataset_files(path) if name == "data" else files_under(path)
    return remembered_digest(path, files, workspace / STATE / "digests" / f"{name}.json")


def fresh_stamps(params: Params, workspace: Path, only: Sequence[Path] = ALL) -> dict[Path, str]:
    """What each stamp file should hold now."""
    return {stamp: _digest(stamp, params, workspace) for stamp in only}


def outdated(stamps: dict[Path, str], folder: Path) -> set[Path]:
    return {
        path
        for path, digest in stamps.items()
        if not (folder / path).is_file() or (folder / path).read_text() != digest
    }


def write_stamps(params: Params, workspace: Path) -> None:
    for path, digest in fresh_stamps(params, workspace).items():
        write_text(path, digest)
