"""`index.html`: one file that works offline."""

from pathlib import Path
from statistics import fmean
from typing import Any

from detection.data.overlay import class_colour
from tasks.inspection.pictures import page
from tasks.report.curves import ARM_NAMES, Row, chart
from tasks.verdict.wording import DETECTOR_NAMES, interval


def _by_class(results: list[Row], detector: str) -> dict[str, Any]:
    """Each class's mean AP, with a column for each budget and arm."""
    rows = [row for row in results if row["detector"] == detector]
    columns = sorted(dict.fromkeys((row["budget"], row["arm"]) for row in rows), key=lambda column: column[0])
    classes = []
    for label, (name, scores) in enumerate(rows[0]["classes"].items()):
        cells = [[row["classes"][name]["AP"] for row in rows if (row["budget"], row["arm"]) == at] for at in columns]
        means = [fmean(cell) if scores["instances"] else None for cell in cells]
        classes.append({"name": name, "colour": class_colour(label), "instances": scores["instances"], "AP": means})
    return {"columns": columns, "classes": classes}


def render(*, means: list[Row], results: list[Row], **facts: Any) -> str:
    detectors = [
        {
            "name": DETECTOR_NAMES[detector],
            "key": detector,
            "chart": chart(means, detector),
            "scores": {(row["budget"], row["arm"]): row for row in means if row["detector"] == detector},
            **_by_class(results, detector),
        }
        for detector in dict.fromkeys(row["detector"] for row in means)
    ]
    return page(
        Path(__file__).with_suffix(".html"),
        {"points": lambda value: "n/a" if value is None else f"{value:.1f}", "interval": interval},
        detector_names=DETECTOR_NAMES,
        detectors=detectors,
        arms={row["arm"]: ARM_NAMES[row["arm"]] for row in means},
        budgets={row["budget"]: row["real_images"] for row in means},
        runs=means[0]["runs"],
        scored=results[0],
        **facts,
    )
