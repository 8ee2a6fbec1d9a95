"""Choosing among arms: which is best, and how much of it to add."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from tasks.arms import BASELINE, arm_named
from tasks.sections import Verdict
from tasks.verdict.comparisons import ALPHA, NO_VERDICT, Cell, Comparison, by_cell, compared
from tasks.verdict.results import Run


@dataclass(frozen=True)
class Ranked:
    """An arm's place among those of one detector and budget, by its gain over the baseline."""

    detector: str
    model: str
    budget: int
    rank: int
    arm: str
    gain: float
    behind: float
    """Its score less the leader's, with the interval of that difference."""
    low: float | None
    high: float | None
    standing: str


@dataclass(frozen=True)
class ShareAdvice:
    """The share that scored best on some images, and its gain over the baseline on others."""

    detector: str
    model: str
    arm: str
    budget: int
    share: float
    chosen_on: str
    reported_on: str
    metric: str
    gain: float
    low: float | None
    high: float | None
    confidence: float
    verdict: str
    reason: str


def ranking(runs: Sequence[Run], gains: Sequence[Comparison], settings: Verdict, blind: float) -> list[Ranked]:
    """Where there are several candidates. The leader is known only from the scores, so the intervals are widened for
    every pair of arms."""
    cells = by_cell(runs)
    fields = defaultdict(list)
    for row in gains:
        if row.verdict != NO_VERDICT and arm_named(row.arm).percent is None:
            fields[row.detector, row.budget].append(row)
    ranked = []
    for (detector, budget), rows in fields.items():
        if sum(arm_named(row.arm).role == "candidate" for row in rows) < 2:
            continue
        rows.sort(key=lambda row: -row.gain)
        leader = cells[Cell(detector, rows[0].arm, budget)]
        for rank, row in enumerate(rows, 1):
            gap = compared(
                cells[Cell(detector, row.arm, budget)], leader, ALPHA / math.comb(len(rows), 2), settings, blind
            )
            standing = (
                "leads" if rank == 1 else "behind" if gap.verdict == "hurts" else "cannot be told from the leader"
            )
            span = (None, None) if rank == 1 else (gap.low, gap.high)
            ranked.append(Ranked(detector, row.model, budget, rank, row.arm, row.gain, gap.gain, *span, standing))
    return ranked


def _confirming(runs: Sequence[Run]) -> list[Run]:
    return [run.model_copy(update={"measured": run.confirming or run.measured}) for run in runs]


def share_advice(
    runs: Sequence[Run], gains: Sequence[Comparison], settings: Verdict, blind: float
) -> list[ShareAdvice]:
    """For each arm that ran at several shares, the headline's first."""
    cells = by_cell(runs)
    options = defaultdict(list)
    for row in gains:
        if (some := cells[Cell(row.detector, row.arm, row.budget)])[0].choosing:
            options[Cell(row.detector, arm_named(row.arm).home, row.budget)].append(some)
    advice = []
    for at, (cell, shares) in enumerate(options.items()):
        best = max(shares, key=lambda some: fmean(run.choosing.score for run in some if run.choosing))
        baseline = cells[cell._replace(arm=BASELINE.name)]
        row = compared(
            _confirming(best), _confirming(baseline), ALPHA / (len(options) - 1 if at else 1), settings, blind
        )
        chosen_on, reported_on = ("val", "test") if row.split == "test" else ("one half of val", "the other half")
        figures = (row.metric, row.gain, row.low, row.high, row.confidence, row.verdict, row.reason)
        advice.append(
            ShareAdvice(
                cell.detector, row.model, cell.arm, cell.budget, best[0].share or 0, chosen_on, reported_on, *figures
            )
        )
    return advice
