"""`index.html`: one file that works offline."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from detection.data.overlay import class_colour
from tasks.arms import arm_named
from tasks.inspection.pictures import page
from tasks.report.curves import Mean, chart, share_chart
from tasks.verdict.comparisons import by_cell
from tasks.verdict.results import Results, Run
from tasks.verdict.wording import interval, pixels_sentence, worth


def _by_class(runs: Sequence[Run]) -> dict[str, Any]:
    """For one detector: each class's mean AP, with a column for each budget and arm."""
    cells = dict(sorted(by_cell(runs).items(), key=lambda item: item[0].budget))
    classes = []
    for label, (name, score) in enumerate(runs[0].scores.classes.items()):
        scores = [[run.scores.classes[name].AP or 0 for run in some] for some in cells.values()]
        means = [fmean(each) if score.instances else None for each in scores]
        classes.append({"name": name, "colour": class_colour(label), "instances": score.instances, "AP": means})
    return {"columns": [(cell.budget, cell.arm) for cell in cells], "classes": classes}


def render(results: Results, means: Sequence[Mean], **facts: Any) -> str:
    detectors = []
    for detector, model in {mean.detector: mean.model for mean in means}.items():
        own = [mean for mean in means if mean.detector == detector]
        detectors.append(
            {
                "name": model,
                "chart": chart(own),
                "scores": {(mean.budget, mean.arm): mean for mean in own},
                **_by_class([run for run in results.runs if run.detector == detector]),
            }
        )
    shares = {run.arm: run.share for run in results.runs}
    share_charts = [
        share_chart([row for row in facts["gains"] if (row.detector, row.budget) == cell], shares)
        for cell in dict.fromkeys((row.detector, row.budget) for row in facts["shares"])
    ]
    return page(
        Path(__file__).with_suffix(".html"),
        {
            "points": lambda value: "n/a" if value is None else f"{value:.1f}",
            "percent": "{:.0%}".format,
            "interval": interval,
            "worth": worth,
        },
        detectors=detectors,
        share_charts=share_charts,
        commands=list(dict.fromkeys(run.model for run in results.runs if run.is_command)),
        failed={(row.arm, row.budget, row.draw) for row in results.checks if row.problem},
        pixels_sentence=pixels_sentence,
        arms={mean.arm: arm_named(mean.arm) for mean in means},
        budgets={mean.budget: mean.real_images for mean in means},
        scored=results.runs[0].scores,
        **dict(results) | {"runs": means[0].runs},
        **facts,
    )
