"""mAP against budget."""

import base64
import io
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from tasks.verdict.wording import DETECTOR_NAMES

Row = dict[str, Any]
ARM_NAMES = {
    "real": "real only",
    "subset": "subset",
    "full": "full (generator saw all the data)",
    "paste": "copy-paste",
    "repeat": "repeat-factor",
}
STYLES = {
    "real": ("#333333", "o", "-"),
    "subset": ("#0072b2", "s", "-"),
    "full": ("#d55e00", "^", "--"),
    "paste": ("#009e73", "D", ":"),
    "repeat": ("#cc79a7", "v", ":"),
}


def mean_scores(results: Sequence[Row]) -> list[Row]:
    """One row for each detector, arm and budget: the mean and range over draws and seeds."""
    groups = defaultdict(list)
    for row in results:
        groups[row["detector"], row["arm"], row["budget"]].append(row)
    means = []
    for (detector, arm, budget), rows in groups.items():
        scores = [row["mAP"] for row in rows]
        means.append(
            {
                **{"detector": detector, "arm": arm, "budget": budget, "runs": len(rows)},
                **{"mAP": fmean(scores), "lowest": min(scores), "highest": max(scores)},
                **{"AP50": fmean(row["AP50"] for row in rows), "real_images": rows[0]["real_images"]},
            }
        )
    return means


def chart(means: Sequence[Row], detector: str) -> str:
    """One detector's curves, as SVG in base64."""
    figure = Figure(figsize=(5.2, 3.5), layout="constrained")
    axes = figure.subplots()
    for arm, (colour, marker, line) in STYLES.items():
        if rows := [row for row in means if (row["detector"], row["arm"]) == (detector, arm)]:
            budgets, scores, lowest, highest = (
                [row[key] for row in rows] for key in ("budget", "mAP", "lowest", "highest")
            )
            axes.plot(budgets, scores, color=colour, marker=marker, linestyle=line, label=ARM_NAMES[arm])
            axes.vlines(budgets, lowest, highest, color=colour, alpha=0.5)
    axes.set(title=DETECTOR_NAMES[detector], xlabel="Real images (% of the training set)", ylabel="mAP")
    axes.set_xticks(sorted({row["budget"] for row in means}))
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
