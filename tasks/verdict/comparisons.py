"""Every arm against the baseline, and the generators against their cheap rivals."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from statistics import fmean
from typing import NamedTuple

import numpy as np

from detection.base.errors import counted
from tasks.arms import BASELINE, arm_named
from tasks.engine.digests import differences
from tasks.sections import Verdict
from tasks.verdict.interval import Gain, paired_gain
from tasks.verdict.measure import MIN_BOXES, common_ap, incompetence
from tasks.verdict.results import Run

ALPHA = 0.05
NO_VERDICT = "no verdict"
NO_USEFUL_GAIN = "no useful gain"
TOO_NOISY = "too noisy"


class Cell(NamedTuple):
    """The runs of a cell differ only in their draw and seed."""

    detector: str
    arm: str
    budget: int


@dataclass(frozen=True)
class Comparison:
    detector: str
    model: str
    arm: str
    budget: int
    against: str
    split: str
    gain: float
    low: float | None
    high: float | None
    detectable: float | None
    noise_is_assumed: bool
    """Every repeat gave the very same gain, so the noise of training could not be measured."""
    verdict: str
    reason: str
    """Why there is no verdict, or why it can't tell."""
    is_fair: bool
    """The arms were treated alike, so `gain` is at least a true difference of scores."""
    metric: str
    confidence: float
    draws: int
    seeds: int
    groups: int
    equal_compute: bool
    generator_hours: float
    doubt: str = ""
    headline: bool = False
    worth_images: int | None = None
    """With `worth_most`, the range of more labelled images that the interval is worth."""
    worth_most: int | None = None
    """None if the real-only curve ends first."""

    @property
    def at_least(self) -> bool:
        return self.worth_images is not None


@dataclass(frozen=True)
class Difference:
    """One comparison's mean scores on one class, size or condition. It describes, and is not tested."""

    detector: str
    arm: str
    budget: int
    by: str
    name: str
    count: str
    real: float
    with_arm: float
    gain: float


def by_cell(runs: Sequence[Run]) -> dict[Cell, list[Run]]:
    """Cells come in the order of the runs, and each one's runs by draw and then seed."""
    cells = defaultdict(list)
    for run in runs:
        cells[Cell(run.detector, run.arm, run.budget)].append(run)
    return {cell: sorted(some, key=lambda run: (run.draw, run.seed)) for cell, some in cells.items()}


def _unfairness(runs: Sequence[Run], pairs: Sequence[Run]) -> str:
    for run, pair in zip(runs, pairs, strict=True):
        for key, own, other in differences(run.conduct, pair.conduct):
            return f"the arms were not treated alike: {key} was {own} for {run.arm} and {other} for {pair.arm}"
    return ""


def _objection(runs: Sequence[Run], pairs: Sequence[Run], blind: float) -> str:
    """Why a fair comparison still says nothing, if there is a reason."""
    if objection := next(filter(None, (run.objection for run in runs)), ""):
        return objection
    best = max(fmean(common_ap(run.scores.classes) for run in some) for some in (runs, pairs))
    measured = runs[0].measured
    if problem := incompetence(best, blind):
        return f"the detector is incompetent in both arms, the better of which scores {problem}"
    if not measured.by_choice and set(measured.classes) <= set(measured.scarce):
        return f"no class has {MIN_BOXES} held-out boxes"
    if not any(run.measured.score for run in (*runs, *pairs)):
        return "every detector of both arms scored 0 on this measure"
    return ""


def _doubt(gain: Gain, smallest: float) -> str:
    """The two meanings of an interval that includes zero."""
    if gain.verdict != "can't tell":
        return ""
    if gain.high is None:
        return f"{TOO_NOISY}: there is no interval"
    if gain.high < smallest:
        return f"{NO_USEFUL_GAIN}: the interval ends below {smallest:+g}"
    return f"{TOO_NOISY}: the interval includes both 0 and {smallest:+g}"


def compared(runs: Sequence[Run], pairs: Sequence[Run], alpha: float, settings: Verdict, blind: float) -> Comparison:
    first = runs[0]
    draws = len({run.draw for run in runs})
    gains = np.array([run.measured.score - pair.measured.score for run, pair in zip(runs, pairs, strict=True)])
    own, others = (np.array([run.measured.resampled for run in some], float) for some in (runs, pairs))
    gain = paired_gain(gains.reshape(draws, -1), (own - others).mean(0), first.measured.groups, alpha)
    unfairness = _unfairness(runs, pairs)
    objection = unfairness or _objection(runs, pairs, blind)
    return Comparison(
        **first.model_dump(include={"detector", "model", "arm", "budget"}),
        **asdict(Gain(gain.gain) if objection else gain),
        against=pairs[0].arm,
        split=first.scores.split,
        verdict=NO_VERDICT if objection else gain.verdict,
        reason=objection or _doubt(gain, settings.smallest_gain),
        is_fair=not unfairness,
        metric=first.measured.metric,
        confidence=100 * (1 - alpha),
        draws=draws,
        seeds=len(runs) // draws,
        groups=first.measured.groups,
        equal_compute=first.batch == pairs[0].batch,
        generator_hours=fmean(run.generator_seconds for run in runs) / 3600,
        doubt=max(run.doubt for run in runs),
    )


def worth_in_images(curve: Mapping[int, float], images: int, gain: float) -> tuple[int | None, bool]:
    """How many more real images would give this gain, and whether the curve ended first, making that a floor.

    `curve` has the real-only mAP by number of images. It is followed from `images` up to where it first reaches the
    score, straight in the logarithm of the images. None where nothing can be read: no gain, or no rise beyond here.
    """
    counts = sorted(count for count in curve if count >= images)
    wanted = curve[images] + gain
    if gain <= 0 or max(curve[count] for count in counts) <= curve[images]:
        return None, False
    for below, above in zip(counts, counts[1:], strict=False):
        if curve[above] >= wanted:
            place = np.interp(wanted, [curve[below], curve[above]], np.log([below, above]))
            return round(float(np.exp(place))) - images, False
    return counts[-1] - images, True


def _with_worth(row: Comparison, cells: Mapping[Cell, Sequence[Run]]) -> Comparison:
    """Only a gain that is shown has a worth. Both ends of its interval are read off the real-only curve."""
    if row.verdict != "helps" or row.low is None or row.high is None:
        return row
    real = [some for cell, some in cells.items() if cell[:2] == (row.detector, BASELINE.name)]
    curve = {some[0].real_images: fmean(run.measured.score for run in some) for some in real}
    images = cells[Cell(row.detector, BASELINE.name, row.budget)][0].real_images
    least, _ = worth_in_images(curve, images, row.low)
    most, ended = worth_in_images(curve, images, row.high)
    return replace(row, worth_images=least, worth_most=None if ended else most)


def headline_cell(runs: Sequence[Run], settings: Verdict) -> Cell:
    budget = min(run.budget for run in runs) if settings.budget == "smallest" else settings.budget
    return Cell(settings.detector, settings.arm, budget)


def _family(
    pairs: Sequence[tuple[Cell, Cell]], runs: Sequence[Run], settings: Verdict, blind: float
) -> list[Comparison]:
    """The headline's comparisons come first. The others have wider intervals, so that the chance of any false verdict
    among them is at most 5%."""
    cells = by_cell(runs)
    headline = headline_cell(runs, settings)
    others = sum(cell != headline for cell, _ in pairs)
    rows = []
    for cell, other in sorted(pairs, key=lambda pair: pair[0] != headline):
        row = compared(cells[cell], cells[other], ALPHA if cell == headline else ALPHA / others, settings, blind)
        rows.append(replace(row, headline=cell == headline))
    return rows


def verdicts(runs: Sequence[Run], settings: Verdict, blind: float = 0.0) -> list[Comparison]:
    """Each arm against the baseline. `blind` is the score of boxes that ignore the image."""
    cells = by_cell(runs)
    pairs = [(cell, real) for cell in cells if (real := cell._replace(arm=BASELINE.name)) in cells and real != cell]
    return [_with_worth(row, cells) for row in _family(pairs, runs, settings, blind)]


def against_rivals(runs: Sequence[Run], settings: Verdict, blind: float = 0.0) -> list[Comparison]:
    """Each candidate against each rival, at the first share. A claim to beat every rival needs no correction for their
    number."""
    roles = {cell: arm.role for cell in by_cell(runs) if (arm := arm_named(cell.arm)).percent is None}
    pairs = [
        (cell, rival)
        for cell in roles
        for rival in roles
        if (roles[cell], roles[rival]) == ("candidate", "rival") and rival._replace(arm=cell.arm) == cell
    ]
    return _family(pairs, runs, settings, blind)


def _parts(run: Run) -> dict[tuple[str, str], tuple[float | None, str]]:
    """By what it is split and the part's name: the part's score, and how much of it was held out."""
    scores = run.scores
    parts = {
        ("class", name): (each.AP, counted(each.instances, "box", "boxes")) for name, each in scores.classes.items()
    }
    for by, names in (("size", ("small", "medium", "large")), ("frequency", ("rare", "common", "frequent"))):
        parts |= {(by, name): (getattr(scores, f"AP_{name}"), "") for name in names}
    for condition, each in scores.conditions.items():
        by, _, name = condition.partition(": ")
        parts[by, name] = (each.mAP, counted(each.images, "image", "images"))
    return parts


def where_it_differs(cells: Mapping[Cell, Sequence[Run]], cell: Cell) -> list[Difference]:
    real, arm = (list(map(_parts, cells[each])) for each in (cell._replace(arm=BASELINE.name), cell))
    rows = []
    for part, (score, count) in real[0].items():
        if score is not None:
            before, after = (fmean(run.get(part, (0, ""))[0] or 0 for run in runs) for runs in (real, arm))
            rows.append(Difference(*cell, *part, count, before, after, after - before))
    return rows
