"""Every arm against the baseline, and the generators against their cheap rivals."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from statistics import fmean
from typing import NamedTuple

import numpy as np

from tasks.arms import ARMS, BASELINE
from tasks.engine.digests import differences
from tasks.params import Verdict
from tasks.verdict.interval import Gain, paired_gain
from tasks.verdict.results import Run

ALPHA = 0.05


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
    verdict: str
    reason: str
    """Why there is no verdict; empty if there is one."""
    confidence: float
    draws: int
    seeds: int
    groups: int
    equal_compute: bool
    generator_hours: float
    headline: bool = False
    worth_images: int | None = None
    at_least: bool = False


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


def _objection(runs: Sequence[Run], pairs: Sequence[Run]) -> str:
    """Why an arm's runs cannot be compared with their pairs, if there is a reason."""
    for run, pair in zip(runs, pairs, strict=True):
        for key, own, other in differences(run.conduct, pair.conduct):
            return f"the arms were not treated alike: {key} was {own} for {run.arm} and {other} for {pair.arm}"
    if len(runs) > 1 and not any(run.scores.mAP for run in (*runs, *pairs)):
        return "every detector of both arms scored 0, so none of them learned anything"
    return ""


def _compared(runs: Sequence[Run], pairs: Sequence[Run], alpha: float) -> Comparison:
    first = runs[0]
    draws = len({run.draw for run in runs})
    gains = np.array([run.scores.mAP - pair.scores.mAP for run, pair in zip(runs, pairs, strict=True)])
    own, others = (np.array([run.resampled.mAP for run in some], float) for some in (runs, pairs))
    gain = paired_gain(gains.reshape(draws, -1), (own - others).mean(0), first.resampled.groups, alpha)
    reason = _objection(runs, pairs)
    return Comparison(
        **first.model_dump(include={"detector", "model", "arm", "budget"}),
        **asdict(Gain(gain.gain) if reason else gain),
        against=pairs[0].arm,
        split=first.scores.split,
        verdict="no verdict" if reason else gain.verdict,
        reason=reason,
        confidence=100 * (1 - alpha),
        draws=draws,
        seeds=len(runs) // draws,
        groups=first.resampled.groups,
        equal_compute=first.batch == pairs[0].batch,
        generator_hours=fmean(run.generator_seconds for run in runs) / 3600,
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


def verdicts(runs: Sequence[Run], settings: Verdict) -> list[Comparison]:
    """The headline comes first. The others have wider intervals, so that the chance of any false verdict among them
    is at most 5%."""
    cells = by_cell(runs)
    budget = min(run.budget for run in runs) if settings.budget == "smallest" else settings.budget
    headline = Cell(settings.detector, settings.arm, budget)
    compared = [cell for cell in cells if cell.arm != BASELINE.name and cell._replace(arm=BASELINE.name) in cells]
    others = sum(cell != headline for cell in compared)
    rows = []
    for cell in sorted(compared, key=lambda cell: cell != headline):
        row = _compared(
            cells[cell], cells[cell._replace(arm=BASELINE.name)], ALPHA if cell == headline else ALPHA / others
        )
        real = [some for other, some in cells.items() if other[:2] == (cell.detector, BASELINE.name)]
        curve = {some[0].real_images: fmean(run.scores.mAP for run in some) for some in real}
        images = cells[cell._replace(arm=BASELINE.name)][0].real_images
        worth, at_least = worth_in_images(curve, images, 0 if row.reason else row.gain)
        rows.append(replace(row, headline=cell == headline, worth_images=worth, at_least=at_least))
    return rows


def against_rivals(runs: Sequence[Run]) -> list[Comparison]:
    """A family of their own, whose intervals are widened in the same way."""
    cells = by_cell(runs)
    pairs = [
        (cell, rival)
        for cell in cells
        for rival in cells
        if (ARMS[cell.arm].role, ARMS[rival.arm].role) == ("candidate", "rival")
        and rival._replace(arm=cell.arm) == cell
    ]
    return [_compared(cells[cell], cells[rival], ALPHA / len(pairs)) for cell, rival in pairs]


def _parts(run: Run) -> dict[tuple[str, str], tuple[float | None, str]]:
    """By what it is split and the part's name: the part's score, and how much of it was held out."""
    scores = run.scores
    parts = {("class", name): (each.AP, f"{each.instances} boxes") for name, each in scores.classes.items()}
    for by, names in (("size", ("small", "medium", "large")), ("frequency", ("rare", "common", "frequent"))):
        parts |= {(by, name): (getattr(scores, f"AP_{name}"), "") for name in names}
    for condition, each in scores.conditions.items():
        by, _, name = condition.partition(": ")
        parts[by, name] = (each.mAP, f"{each.images} images")
    return parts


def where_it_differs(cells: Mapping[Cell, Sequence[Run]], cell: Cell) -> list[Difference]:
    real, arm = (list(map(_parts, cells[each])) for each in (cell._replace(arm=BASELINE.name), cell))
    rows = []
    for part, (score, count) in real[0].items():
        if score is not None:
            before, after = (fmean(run.get(part, (0, ""))[0] or 0 for run in runs) for runs in (real, arm))
            rows.append(Difference(*cell, *part, count, before, after, after - before))
    return rows
