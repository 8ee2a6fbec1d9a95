"""The `stamp` stage: digests of what DVC cannot watch: the installed code, the files outside, and
settings that concern only some arms of one stage."""

from collections.abc import Sequence
from pathlib import Path

from detection.base.files import write_text
from detection.data.formats.folder import dataset_files, root_of
from tasks.engine.digests import code_digest, digest_of, files_under, remembered_digest
from tasks.engine.scratch import STATE
from tasks.engine.sources import WEIGHT_KEYS, data_path, local_weights
from tasks.graph import ARMS, GENERATED, SETTINGS_READ, STAMP
from tasks.params import Params

NAMED = {"code": SETTINGS_READ, "source": ("data", *WEIGHT_KEYS), "mix": ARMS}
ALL = tuple(STAMP / f"{about}-{name}" for about, names in NAMED.items() for name in names)


def mix_settings(params: Params, arm: str) -> dict[str, object]:
    """What decides how an arm's extra images are used. Changing it must not retrain the arms that have none."""
    audit = params.audit.applied if arm in GENERATED else None
    return {"mix": params.at("mix"), "audit": audit} if arm in (*GENERATED, "paste") else {}


def _digest(stamp: Path, params: Params, workspace: Path) -> str:
    about, name = stamp.name.split("-")
    memory = workspace / STATE / "digests"
    if about == "code":
        return code_digest(name)
    if about == "mix":
        return digest_of(mix_settings(params, name))
    if name == "data":
        root = (path := data_path(params, workspace)) and root_of(path)
        return remembered_digest(root, dataset_files(root), memory / "data.json") if root else "none"
    paths = local_weights(params, workspace)[name]
    return digest_of(
        [remembered_digest(path, files_under(path), memory / f"{key}.json") for key, path in paths.items()]
    )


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
