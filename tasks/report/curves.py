"""mAP against budget."""

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from tasks.arms import ARMS
from tasks.verdict.comparisons import Cell
from tasks.verdict.results import Run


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


def chart(means: Sequence[Mean]) -> str:
    """One detector's curves, as SVG in base64."""
    figure = Figure(figsize=(5.2, 3.5), layout="constrained")
    axes = figure.subplots()
    for arm in ARMS.values():
        if rows := [mean for mean in means if mean.arm == arm.name]:
            colour, marker, line = arm.style
            budgets = [row.budget for row in rows]
            axes.plot(budgets, [row.mAP for row in rows], color=colour, marker=marker, linestyle=line, label=arm.title)
            axes.vlines(budgets, [row.lowest for row in rows], [row.highest for row in rows], color=colour, alpha=0.5)
    axes.set(title=means[0].model, xlabel="Real images (% of the training set)", ylabel="mAP")
    axes.set_xticks(sorted({row.budget for row in means}))
    # A tight axis would make a cliff of a difference that is only noise.
    low, high = axes.get_ylim()
    bottom = max(min(low, (low + high) / 2 - 5), 0)
    axes.set_ylim(bottom, max(high, bottom + 10))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.25)
    axes.legend(frameon=False)
    buffer = io.BytesIO()
    with matplotlib.rc_context({"svg.hashsalt": "geodiffusion"}):
        figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    return base64.b64encode(buffer.getvalue()).decode()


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
