"""COCO evaluation of 15,000 images and 1.5 million detections, against pycocotools. Both start from data in memory."""

import contextlib
import io
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from benchmarks.measure import show
from detection.data.record import Box, Category, Record
from detection.evaluation.detections import Detections
from detection.evaluation.metrics import Scorer
from tasks.engine.progress import timed

IMAGES, BOXES, DETECTIONS, CLASSES = 15_000, 8, 100, 10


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


def _reference(truth: dict[str, Any], results: Any) -> list[float]:
    with contextlib.redirect_stdout(io.StringIO()):
        coco: Any = COCO()
        coco.dataset = truth
        coco.createIndex()
        evaluation = COCOeval(coco, coco.loadRes(results), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return [100 * value for value in evaluation.stats]


def main() -> None:
    records, found = _made_up()
    seconds, scores = timed(lambda: Scorer(records, found, [Category(str(at)) for at in range(CLASSES)]).scores())
    boxes = [_row(r.id, box.label, box.xyxy) | {"area": box.area, "iscrowd": 0} for r in records for box in r.boxes]
    truth = {
        "info": {},
        "images": [{"id": at} for at in range(IMAGES)],
        "categories": [{"id": at} for at in range(CLASSES)],
    }
    truth["annotations"] = [box | {"id": id} for id, box in enumerate(boxes, 1)]
    columns = ((d.image_id, d.labels.tolist(), d.xyxy.tolist(), d.scores.tolist()) for d in found)
    results = [_row(id, c, b) | {"score": s} for id, *parts in columns for c, b, s in zip(*parts, strict=True)]
    baseline, expected = timed(lambda: _reference(truth, results))
    gap = float(np.abs(np.subtract(list(scores.values())[:12], expected)).max())
    show(
        "COCO evaluation",
        pycocotools_seconds=baseline,
        our_seconds=seconds,
        ratio=baseline / seconds,
        largest_difference=gap,
    )


if __name__ == "__main__":
    main()
