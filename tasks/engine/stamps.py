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
from detection.detectors.command import AT_TEST_TIME, CommandSettings
from tasks.arms import ARMS, arm_named
from tasks.arms.generated import Variant
from tasks.engine.digests import code_digest, digest_of, files_under, remembered_digest
from tasks.engine.scratch import STATE
from tasks.engine.sources import (
    FILE_KEYS,
    command_files,
    data_is_absent,
    data_path,
    local_files,
    source_is_absent,
    source_path,
)
from tasks.graph import CONTENTS, STAGES, STAMP, VERSIONS, Job, declared_as, jobs
from tasks.params import Params

UPGRADES = Path("upgrades.json")
"""What `geodiffusion upgrade` did, and which stages it kept."""
KEYS = {
    "encode": ["generator.base", "generator.released", "generator.size"],
    "audit": ["audit.seen", "audit.sure"],
    "check": ["check.features", "check.objects"],
    "equal": ["equal"],
    "quality": [f"fidelity.{key}" for key in ("images", "inception", "dinov2", "dinov2_side")],
    "report": ["audit", "check.features", "check.least", "verdict.metric", "verdict.classes", "mix.share"],
    **{f"test-{name}": [f"evaluate.{name}"] * bool(kind.inference) for name, kind in DETECTORS.items()},
}
_ALWAYS = {
    "version": VERSIONS,
    "source": ["data", "upgrades", *FILE_KEYS],
    "settings": [*KEYS, *(f"mix-{name}" for name in ARMS)],
}
"""Under plain DVC, `dvc.yaml` may still have the entries of arms that are no longer listed."""


def all_stamps(params: Params) -> list[Path]:
    always = [STAMP / f"{about}-{name}" for about, names in _ALWAYS.items() for name in names]
    firsts = params.model_copy(update={key: getattr(params, key)[:1] for key in ("budgets", "draws", "seeds")})
    return list(dict.fromkeys([*always, *(stamp for job in jobs(firsts).values() for stamp in job.stamps)]))


def read_upgrades(folder: Path) -> list[dict[str, Any]]:
    return list(read_json(folder / UPGRADES)) if (folder / UPGRADES).exists() else []


def kept_stages(folder: Path = Path()) -> list[str]:
    """The stages that an upgrade kept as they were, and that have not run since."""
    kept = {name: about for upgrade in read_upgrades(folder) for name, about in upgrade["kept"].items()}
    records = {name: folder / about["record"] for name, about in kept.items()}
    return [name for name, path in records.items() if path.exists() and read_json(path)["key"] == kept[name]["key"]]


def _model_settings(name: str, params: Params, at_test_time: bool) -> dict[str, Any]:
    whole = params.detector(name).model_dump(mode="json")
    return {f"models.{name}": {key: value for key, value in whole.items() if (key in AT_TEST_TIME) == at_test_time}}


def _stamped_settings(name: str, params: Params) -> dict[str, Any]:
    if name == "encode" and params.generator and params.generator.has_exemplars:  # It has nothing to do then.
        return {"generator.conditioning": params.generator.conditioning}
    if name in KEYS:
        return {key: params.at(key) for key in KEYS[name]}
    about, _, whose = name.partition("-")
    if about == "mix":
        return arm_named(whose).mixing(params)
    if about == "source":
        return {f"sources.{whose}": params.at(f"sources.{whose}")}
    if whose in params.models:
        return _model_settings(whose, params, about == "test")
    if whose in DETECTORS:
        return {whose: params.at(whose)}
    kind, _, arm = whose.partition("-")
    return {key: params.for_arm(arm).at(key) for key in STAGES[kind].sections if key in Variant.SECTIONS}


def settings_read(job: Job, params: Params) -> dict[str, Any]:
    """Every setting that a job's output depends on, by its dotted key."""
    settings = {key: params.at(key) for key in job.sections}
    for about, _, name in (stamp.name.partition("-") for stamp in job.stamps):
        settings |= _stamped_settings(name, params) if about == "settings" else {}
    return settings


def _dataset_digest(path: Path | None, memory: Path) -> str:
    root = path and root_of(path)
    return remembered_digest(root, dataset_files(root), memory) if root else "none"


def _source(name: str, params: Params, workspace: Path, folder: Path) -> str:
    memory = workspace / STATE / "digests"
    about, _, whose = name.partition("-")
    if name == "upgrades":
        return digest_of((folder / UPGRADES).read_text()) if (folder / UPGRADES).exists() else "none"
    if name == "data":
        if data_is_absent(params, workspace, folder) and (as_ingested := folder / CONTENTS / "ingest/source").exists():
            return as_ingested.read_text()
        return _dataset_digest(data_path(params, workspace), memory / "data.json")
    if about == "arm" and whose:
        if source_is_absent(params, whose, workspace, folder):
            return str(read_json(folder / Job("source", arm=whose).record)["stamps"][f"source-{name}"])
        return _dataset_digest(source_path(params, whose, workspace), memory / f"{name}.json")
    if about == "test" and whose:
        settings = params.detector(whose)
        paths = command_files(settings.predict, workspace) if isinstance(settings, CommandSettings) else {}
    else:
        paths = local_files(params, workspace, name)
    files = {path: [each for each in files_under(path) if each.suffix != ".pyc"] for path in paths.values()}
    return digest_of(
        [remembered_digest(path, files[path], memory / f"{digest_of(key)[:16]}.json") for key, path in paths.items()]
    )


def _text(stamp: Path, params: Params, workspace: Path, folder: Path) -> str:
    about, _, name = stamp.name.partition("-")
    if about == "version":
        version = VERSIONS[declared_as(name, params)]
        return f"{version} {code_digest(name)}" if params.watch_source and name in STAGES else str(version)
    if about == "source":
        return _source(name, params, workspace, folder)
    if name.removeprefix("own-") in DETECTORS:  # Without its defaults, a key that a release adds retrains nothing.
        return digest_of(params.detector(name.removeprefix("own-")).model_dump(mode="json", exclude_defaults=True))
    return digest_of(_stamped_settings(name, params))


def fresh_stamps(params: Params, workspace: Path, folder: Path, only: Iterable[Path] | None = None) -> dict[Path, str]:
    """What each stamp should hold now. `folder` holds `artifacts/`, and is a copy under `dvc exp run --temp`."""
    return {stamp: _text(stamp, params, workspace, folder) for stamp in (all_stamps(params) if only is None else only)}


def outdated(stamps: dict[Path, str], folder: Path) -> set[Path]:
    return {
        path for path, text in stamps.items() if not (folder / path).is_file() or (folder / path).read_text() != text
    }


def write_stamps(params: Params, workspace: Path) -> None:
    for path, text in fresh_stamps(params, workspace, Path()).items():
        write_text(path, text)
