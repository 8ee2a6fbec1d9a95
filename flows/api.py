"""For notebooks and scripts: ingest a dataset, score or compare detections, and load a finished report.

The commands of the same names call these. Bad input raises `InputError`.
"""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from detection.base.errors import InputError
from detection.base.files import new_folder, write_json
from detection.data.settings import Data
from flows.commands.options import with_options

if TYPE_CHECKING:  # Each function imports what it needs, so that a command starts quickly.
    from detection.evaluation.results import Options, Truth
    from tasks.inspection.artifact import Artifact
    from tasks.report.rows import Report
    from tasks.verdict.elsewhere import Compared

__all__ = ["InputError", "compare", "evaluate", "ingest", "load_report"]
Place = str | os.PathLike[str]


def ingest(source: Place, out: Place, **settings: Any) -> dict[str, Any]:
    """Write a dataset as shards in the new folder `out`, and return their summary. `settings` are keys of `data`."""
    from detection.data.formats.detect import read_source
    from detection.data.ingest import ingest as write_shards
    from tasks.engine.progress import Progress

    data = with_options(Data(), **settings)
    with new_folder(Path(out)) as shards:
        dataset = read_source(Path(source).expanduser().resolve(), data, shards.parent)
        summary = write_shards(dataset, shards, data, Progress("images", len(dataset.entries)))
        write_json(shards / "summary.json", summary)
    return summary


def _truth(path: Path, options: dict[str, Any]) -> tuple["Truth | Artifact", "Options"]:
    from detection.evaluation.results import Options, read_truth

    own = {key.removeprefix("truth_"): value for key, value in options.items() if key.startswith("truth_")}
    results = Options(**{key: value for key, value in options.items() if not key.startswith("truth_")})
    if path.is_file() and path.suffix != ".parquet":
        return read_truth(path, with_options(Data(), **own)), results
    from flows.workspace.artifacts import resolve

    return resolve(path), results


def _existing(path: Path) -> Path:
    """In a workspace, a stage's name stands for its output."""
    if path.exists():
        return path
    from flows.workspace.artifacts import resolve

    return resolve(path).path


def _stale_notice(truth: "Truth | Artifact", found: Sequence[Path]) -> dict[str, str]:
    if not hasattr(truth, "path"):
        return {}
    from flows.workspace.artifacts import stale_notice

    return stale_notice([truth.path, *found])


def evaluate(truth: Place, detections: Place, split: str | None = None, **options: Any) -> dict[str, Any]:
    """COCO's or LVIS's numbers. `options` are the command's, such as `box_format` or `truth_crowds`."""
    from tasks.inspection.rescore import read_against

    known, reading = _truth(Path(truth), options)
    found = read_against(known, path := _existing(Path(detections)), split, reading)
    scores = found.truth.scorer(found.detections).scores() | {"dropped": found.dropped}
    return ({"split": found.split} if found.split else {}) | scores | _stale_notice(known, [path])


def compare(
    truth: Place,
    baseline: Sequence[Place],
    candidate: Sequence[Place],
    *,
    metric: str | None = None,
    classes: Sequence[str] | None = None,
    smallest_gain: float | None = None,
    group: str | None = None,
    split: str | None = None,
    **options: Any,
) -> "Compared":
    """The gain of `candidate` over `baseline`, with its 95% interval. Each has one file of COCO results for each seed,
    in the same order. `truth` is a COCO or LVIS file, or shards."""
    from tasks.inspection.artifact import Artifact
    from tasks.inspection.rescore import read_against
    from tasks.sections import Verdict
    from tasks.verdict.elsewhere import compare_found
    from tasks.verdict.measure import blind_ap

    sides = [
        [_existing(Path(each)) for each in ([side] if isinstance(side, str | os.PathLike) else side)]
        for side in (baseline, candidate)
    ]
    if not len(sides[0]) == len(sides[1]) > 0:
        raise InputError(
            f"there are {len(sides[0])} baseline files and {len(sides[1])} candidate files: give one of each for "
            "every seed, in the same order"
        )
    for side in ([path.resolve() for path in side] for side in sides):
        if twice := [path for path in side if side.count(path) > 1]:
            raise InputError(f"{twice[0]} is given twice, which would make the interval too narrow")
    settings = with_options(Verdict(), metric=metric, classes=classes, smallest_gain=smallest_gain)
    with_options(Data(), group=group)
    known, reading = _truth(Path(truth), options)
    if notice := _stale_notice(known, [*sides[0], *sides[1]]):
        raise InputError(f"{notice['stale']}. Bring it up to date with `geodiffusion run`")
    pairs, runs = ([read_against(known, path, split, reading) for path in side] for side in sides)
    blind = 0.0
    if isinstance(known, Artifact) and "train" in known.images:
        scored = known.images[pairs[0].split].where(lambda record: record.duplicate_of is None)
        blind = blind_ap(known.images["train"], scored)
    try:
        return compare_found(pairs, runs, settings, group, blind)
    except InputError as error:
        raise InputError(str(error).replace("params.yaml: verdict.", "--")) from None


def load_report(path: Place = ".", stale: bool = False) -> "Report":
    """Of a workspace, or from a copy of its `artifacts/report`. One that is out of date is refused, unless `stale`."""
    from flows.workspace.artifacts import stale_notice
    from tasks.graph import Job
    from tasks.report.rows import FILE, Report

    folder = Path(path) if Path(path, FILE).is_file() else Path(path, Job("report").output)
    if not (folder / FILE).is_file():
        raise InputError(f"{path} has no finished report: make one there with `geodiffusion run`")
    if not stale and (notice := stale_notice([folder])):
        raise InputError(f"{notice['stale']}. Bring it up to date with `geodiffusion run`, or give stale=True")
    return Report.model_validate_json((folder / FILE).read_bytes())
