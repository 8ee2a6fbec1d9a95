"""The `stamp` stage: small files that stand for what DVC cannot watch by itself.

Those are declared versions, files outside the workspace, and settings that concern only some jobs of a stage or that
a file may leave out.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from detection.base.files import read_json, write_text
from detection.data.formats.folder import dataset_files, root_of
from detection.detectors import DETECTORS
from tasks.arms import ARMS
from tasks.engine.digests import code_digest, digest_of, files_under, remembered_digest
from tasks.engine.scratch import STATE
from tasks.engine.sources import FILE_KEYS, data_is_absent, data_path, local_files
from tasks.graph import CONTENTS, STAGES, STAMP, VERSIONS, Job
from tasks.params import Params

UPGRADES = Path("upgrades.json")
"""What `geodiffusion upgrade` did, and which stages it kept."""
KEYS = {
    "encode": ["generator.base", "generator.released", "generator.size"],
    "audit": ["audit.seen", "audit.sure"],
    "check": ["check.features", "check.objects"],
    "equal": ["equal"],
    "report": ["audit", "check.features", "check.least", "verdict.metric", "verdict.classes"],
    **{f"test-{name}": [f"evaluate.{name}"] * bool(kind.inference) for name, kind in DETECTORS.items()},
}
NAMES = {
    "version": VERSIONS,
    "source": ["data", "upgrades", *FILE_KEYS],
    "settings": [*KEYS, *(f"mix-{name}" for name in ARMS)],
}
ALL = tuple(STAMP / f"{about}-{name}" for about, names in NAMES.items() for name in names)


def read_upgrades(folder: Path) -> list[dict[str, Any]]:
    return list(read_json(folder / UPGRADES)) if (folder / UPGRADES).exists() else []


def kept_stages(folder: Path = Path()) -> list[str]:
    """The stages that an upgrade kept as they were, and that have not run since."""
    kept = {name: about for upgrade in read_upgrades(folder) for name, about in upgrade["kept"].items()}
    records = {name: folder / about["record"] for name, about in kept.items()}
    return [name for name, path in records.items() if path.exists() and read_json(path)["key"] == kept[name]["key"]]


def _stamped_settings(name: str, params: Params) -> dict[str, Any]:
    if name == "encode" and params.generator and params.generator.has_exemplars:  # It has nothing to do then.
        return {"generator.conditioning": params.generator.conditioning}
    if name in KEYS:
        return {key: params.at(key) for key in KEYS[name]}
    return ARMS[name.removeprefix("mix-")].mixing(params)


def settings_read(job: Job, params: Params) -> dict[str, Any]:
    """Every setting that a job's output depends on, by its dotted key."""
    settings = {key: params.at(key) for key in job.sections}
    for about, _, name in (stamp.name.partition("-") for stamp in job.stamps):
        settings |= _stamped_settings(name, params) if about == "settings" else {}
    return settings


def _source(name: str, params: Params, workspace: Path, folder: Path) -> str:
    memory = workspace / STATE / "digests"
    if name == "upgrades":
        return digest_of((folder / UPGRADES).read_text()) if (folder / UPGRADES).exists() else "none"
    if name != "data":
        paths = local_files(params, workspace, name).items()
        return digest_of([remembered_digest(path, files_under(path), memory / f"{key}.json") for key, path in paths])
    if data_is_absent(params, workspace, folder) and (as_ingested := folder / CONTENTS / "ingest/source").exists():
        return as_ingested.read_text()
    root = (path := data_path(params, workspace)) and root_of(path)
    return remembered_digest(root, dataset_files(root), memory / "data.json") if root else "none"


def _text(stamp: Path, params: Params, workspace: Path, folder: Path) -> str:
    about, _, name = stamp.name.partition("-")
    if about == "version":
        return (
            f"{VERSIONS[name]} {code_digest(name)}" if params.watch_source and name in STAGES else str(VERSIONS[name])
        )
    if about == "settings":
        return digest_of(_stamped_settings(name, params))
    return _source(name, params, workspace, folder)


def fresh_stamps(params: Params, workspace: Path, folder: Path, only: Iterable[Path] = ALL) -> dict[Path, str]:
    """What each stamp should hold now. `folder` holds `artifacts/`, and is a copy under `dvc exp run --temp`."""
    return {stamp: _text(stamp, params, workspace, folder) for stamp in only}


def outdated(stamps: dict[Path, str], folder: Path) -> set[Path]:
    return {
        path for path, text in stamps.items() if not (folder / path).is_file() or (folder / path).read_text() != text
    }


def write_stamps(params: Params, workspace: Path) -> None:
    for path, text in fresh_stamps(params, workspace, Path()).items():
        write_text(path, text)
