"""mAP against budget, and gain against share."""

import base64
import io
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle
from statistics import fmean
from typing import Any

from tasks.arms import arm_named
from tasks.verdict.comparisons import Cell, Comparison
from tasks.verdict.results import Run

SPARE_COLOURS = ("#e69f00", "#56b4e9", "#882255", "#999933", "#332288", "#aa4499")


@dataclass(frozen=True)
class Mean:
    """One cell's mean and range over its draws and seeds."""

    detector: str
    arm: str
    budget: int
    model: str
    real_images: int
    runs: int
    mAP: float
    lowest: float
    highest: float
    AP50: float


def mean_scores(cells: Mapping[Cell, Sequence[Run]]) -> list[Mean]:
    means = []
    for cell, runs in cells.items():
        scores = [run.scores.mAP for run in runs]
        first = runs[0]
        ap50 = fmean(run.scores.AP50 for run in runs)
        means.append(
            Mean(*cell, first.model, first.real_images, len(runs), fmean(scores), min(scores), max(scores), ap50)
        )
    return means


def _styles(arms: Iterable[str]) -> dict[str, dict[str, str]]:
    """By name, for those at their first share."""
    spare = cycle(SPARE_COLOURS)
    return {
        arm.name: {
            "color": arm.style[0] or next(spare),
            "marker": arm.style[1],
            "linestyle": arm.style[2],
            "label": arm.title,
        }
        for arm in map(arm_named, dict.fromkeys(arms))
        if arm.percent is None
    }


def _svg(axes: Any) -> str:
    """In base64."""
    import matplotlib

    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.25)
    axes.legend(frameon=False)
    buffer = io.BytesIO()
    with matplotlib.rc_context({"svg.hashsalt": "geodiffusion"}):
        axes.figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    return base64.b64encode(buffer.getvalue()).decode()


def _axes() -> Any:
    from matplotlib.figure import Figure  # Imported here because it is slow, and reading a report needs no chart.

    return Figure(figsize=(5.2, 3.5), layout="constrained").subplots()


def chart(means: Sequence[Mean]) -> str:
    """One detector's mAP against budget."""
    axes = _axes()
    for arm, style in _styles(mean.arm for mean in means).items():
        rows = [mean for mean in means if mean.arm == arm]
        budgets = [row.budget for row in rows]
        axes.plot(budgets, [row.mAP for row in rows], **style)
        axes.vlines(budgets, [row.lowest for row in rows], [row.highest for row in rows], style["color"], alpha=0.5)
    axes.set(title=means[0].model, xlabel="Real images (% of the training set)", ylabel="mAP")
    axes.set_xticks(sorted({row.budget for row in means}))
    # A tight axis would make a cliff of a difference that is only noise.
    low, high = axes.get_ylim()
    bottom = max(min(low, (low + high) / 2 - 5), 0)
    axes.set_ylim(bottom, max(high, bottom + 10))
    return _svg(axes)


def share_chart(gains: Sequence[Comparison], shares: Mapping[str, float | None]) -> str:
    """For one detector and budget, each arm's gain and its interval against its share, which `shares` has by arm."""
    axes = _axes()
    styles = _styles(shares)
    drawn = [arm for arm in styles if shares[arm]]
    for at, arm in enumerate(drawn):
        rows = sorted((row for row in gains if arm_named(row.arm).home == arm), key=lambda row: shares[row.arm] or 0)
        percents = [100 * (shares[row.arm] or 0) + 0.8 * (at - (len(drawn) - 1) / 2) for row in rows]
        axes.plot([0, *percents], [0, *(row.gain for row in rows)], markevery=slice(1, None), **styles[arm])
        for percent, row in zip(percents, rows, strict=True):
            if row.low is not None:
                axes.vlines(percent, row.low, row.high, styles[arm]["color"], alpha=0.5)
    axes.axhline(0, color="#333333", linewidth=0.8)
    axes.set_xticks([0, *sorted({round(100 * share) for share in shares.values() if share})])
    title = f"{gains[0].model}, {gains[0].budget}% budget"
    axes.set(title=title, xlabel="Extra images (% of what the detector sees)", ylabel=f"Gain in {gains[0].metric}")
    return _svg(axes)


def dvc_template() -> dict[str, Any]:
    """The same curves for `dvc plots`, whose own templates draw one line for each file."""
    return {
        "$schema": "https://vega.github.io/schema/vega-lite/v5.json",
        "data": {"values": "<DVC_METRIC_DATA>"},
        "title": "<DVC_METRIC_TITLE>",
        "mark": {"type": "line", "point": True},
        "encoding": {
            "x": {"field": "<DVC_METRIC_X>", "type": "quantitative"},
            "y": {"field": "<DVC_METRIC_Y>", "type": "quantitative", "scale": {"zero": False}},
            "color": {"field": "arm", "type": "nominal"},
            "strokeDash": {"field": "rev", "type": "nominal"},
            "column": {"field": "detector", "type": "nominal"},
        },
    }
