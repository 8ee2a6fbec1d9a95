"""The report's verdict, for detections that were made elsewhere."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from detection.base.errors import InputError
from detection.data.leaks.names import clips, matches
from detection.data.record import Record
from detection.evaluation.bootstrap import Reweighted, block_count, scores_by_class
from tasks.inspection.rescore import Found
from tasks.sections import Verdict
from tasks.verdict.comparisons import ALPHA, NO_VERDICT, Cell, Difference, by_cell, compared, where_it_differs
from tasks.verdict.measure import measured
from tasks.verdict.results import Run, Scores
from tasks.verdict.wording import about_classes, about_repeats, verdict_sentence

UNCHECKED = "We could not check that the two sides trained alike, or that neither saw these images."


@dataclass(frozen=True)
class Compared:
    """Scores are in points. With one pair of files there is no interval."""

    gain: float
    low: float | None
    high: float | None
    verdict: str
    reason: str
    sentence: str
    metric: str
    baseline: float
    candidate: float
    detectable: float | None
    pairs: int
    images: int
    classes: list[str]
    caveats: list[str]
    breakdown: list[Difference]
    dropped: dict[str, int]


def _grouped(records: Sequence[Record], pattern: str | None, are_shards: bool) -> list[Record]:
    """A COCO file's images are resampled by their names, as ingest would know them."""
    if are_shards and not pattern:
        return list(records)
    names = [record.file_name or record.id for record in records]
    groups = matches(names, pattern) if pattern else clips(names)
    if pattern and not any(groups):
        raise InputError(f"--group: {pattern!r} matches no image's name, such as {names[0]}")
    return [replace(record, group=group or name) for record, group, name in zip(records, groups, names, strict=True)]


def _run(found: Found, arm: str, seed: int, records: Sequence[Record], settings: Verdict) -> Run:
    scorer = found.truth.scorer(found.detections)
    scores = Scores(split=found.split, conditions={}, **scorer.scores())
    by_class = scores_by_class(Reweighted(scorer), records)
    return Run.model_validate(
        {
            **{"detector": "", "model": "", "arm": arm, "seed": seed, "scores": scores, "settings": {}, "conduct": {}},
            **dict.fromkeys(("budget", "draw", "real_images", "synthetic_images", "steps", "batch"), 0),
            "generator_seconds": 0,
            "measured": measured(by_class, scores.classes, block_count(records), settings),
        }
    )


def compare_found(
    baseline: Sequence[Found], candidate: Sequence[Found], settings: Verdict, group: str | None, blind: float
) -> Compared:
    """The two sides are paired in their order. `blind` is the score of boxes that ignore the image, if it is known."""
    first = baseline[0]
    if len({each.split for each in (*baseline, *candidate)}) > 1:
        raise InputError("these detections are of different splits")
    if not any(record.targets for record in first.truth.records):
        raise InputError("the ground truth has no boxes")
    records = _grouped(first.truth.records, group, bool(first.split))
    pairs, runs = (
        [_run(found, arm, seed, records, settings) for seed, found in enumerate(side)]
        for arm, side in (("real", baseline), ("candidate", candidate))
    )
    row = compared(runs, pairs, ALPHA, settings, blind)
    covered = [len(found.detections) for found in (*baseline, *candidate)]
    caveats = [UNCHECKED, *about_repeats(row, pairs), *about_classes(pairs[0])]
    if min(covered) < 0.9 * max(covered):
        caveats.append(
            f"One file has detections in {min(covered)} images, and another in {max(covered)}. Check that all were run "
            "on the same images, with the same lowest score."
        )
    return Compared(
        *(row.gain, row.low, row.high, row.verdict, row.reason),
        sentence=verdict_sentence(row, "the candidate", "the detector"),
        metric=row.metric,
        baseline=fmean(run.measured.score for run in pairs),
        candidate=fmean(run.measured.score for run in runs),
        detectable=row.detectable,
        pairs=len(pairs),
        images=len(records),
        classes=pairs[0].measured.classes,
        caveats=[] if row.verdict == NO_VERDICT else caveats,
        breakdown=where_it_differs(by_cell([*pairs, *runs]), Cell("", "candidate", 0)),
        dropped=dict(sum((Counter(found.dropped) for found in (*baseline, *candidate)), Counter()))
        | first.truth.dropped,
    )
