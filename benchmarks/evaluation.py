"""COCO evaluation of 15,000 images and 1.5 million detections, against pycocotools: whole processes, on JSON files."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.measure import show, speed_goal
from detection.base.files import write_json
from detection.data.record import Box, Record
from detection.evaluation.detections import Detections
from tasks.engine.progress import timed

IMAGES, BOXES, DETECTIONS, CLASSES = 15_000, 8, 100, 10
PYCOCOTOOLS = """
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
truth = COCO("truth.json")
evaluation = COCOeval(truth, truth.loadRes("results.json"), "bbox")
evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
print((100 * evaluation.stats).tolist())
"""


def _made_up() -> tuple[list[Record], list[Detections]]:
    rng, records, found = np.random.default_rng(0), [], []
    for id in map(str, range(IMAGES)):
        corner, side, labels = (
            rng.uniform(0, 700, (BOXES, 2)),
            rng.uniform(8, 200, (BOXES, 1)),
            rng.integers(CLASSES, size=BOXES),
        )
        xyxy, picks = np.hstack([corner, corner + side]), rng.integers(BOXES, size=DETECTIONS)
        records.append(
            Record(id, 1600, 900, tuple(Box(int(c), tuple(b.tolist())) for c, b in zip(labels, xyxy, strict=True)))
        )
        guesses = np.where(rng.random(DETECTIONS) < 0.5, labels[picks], rng.integers(CLASSES, size=DETECTIONS))
        near = xyxy[picks] + side[picks] * rng.uniform(-0.25, 0.25, (DETECTIONS, 4))
        found.append(Detections(id, near, rng.random(DETECTIONS), guesses))
    return records, found


def _row(image: str, label: int, xyxy: Any) -> dict[str, Any]:
    x1, y1, x2, y2 = xyxy
    return {"image_id": int(image), "category_id": label, "bbox": [x1, y1, x2 - x1, y2 - y1]}


def write_files(folder: Path) -> None:
    records, found = _made_up()
    boxes = [_row(r.id, box.label, box.xyxy) | {"area": box.area, "iscrowd": 0} for r in records for box in r.boxes]
    truth = {
        "info": {},
        "images": [{"id": at, "file_name": f"{at}.jpg", "width": 1600, "height": 900} for at in range(IMAGES)],
        "categories": [{"id": at, "name": f"class {at}"} for at in range(CLASSES)],
        "annotations": [box | {"id": id} for id, box in enumerate(boxes, 1)],
    }
    columns = ((d.image_id, d.labels.tolist(), d.xyxy.tolist(), d.scores.tolist()) for d in found)
    results = [_row(id, c, b) | {"score": s} for id, *parts in columns for c, b, s in zip(*parts, strict=True)]
    write_json(folder / "truth.json", truth, indent=None)
    write_json(folder / "results.json", results, indent=None)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        write_files(Path(scratch))
        (seconds, scores), (baseline, expected) = (
            timed(lambda words=words: json.loads(subprocess.check_output(words, cwd=scratch).splitlines()[-1]))
            for words in (
                ["geodiffusion", "evaluate", "truth.json", "results.json", "--json"],
                [sys.executable, "-c", PYCOCOTOOLS],
            )
        )
    gap = float(np.abs(np.subtract(list(scores.values())[:12], expected)).max())
    show("evaluate", pycocotools_seconds=baseline, seconds=seconds, ratio=baseline / seconds, largest_difference=gap)
    work = "`evaluate`, on 15,000 images and 1.5M detections in JSON"
    speed_goal(
        work,
        f"pycocotools: {baseline:.0f} s",
        20,
        baseline / seconds,
        ", with the same 12 numbers" * (gap < 1e-6),
        gap < 1e-6,
    )


if __name__ == "__main__":
    main()
