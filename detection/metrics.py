"""COCO's box metrics, in points from 0 to 100."""

import contextlib
import io
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import hotcoco
import numpy as np

from detection.data.record import Record


@dataclass(frozen=True)
class Detections:
    image_id: str
    xyxy: np.ndarray
    """[n, 4], in source pixels."""
    scores: np.ndarray
    labels: np.ndarray


def _xywh(xyxy: Sequence[float]) -> list[float]:
    x1, y1, x2, y2 = xyxy
    return [x1, y1, x2 - x1, y2 - y1]


def as_coco(
    records: Sequence[Record], detections: Sequence[Detections], class_names: Sequence[str]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Ground truth and detections as COCO datasets. Ids start at 1: COCO takes 0 for "no match"."""
    number = {record.id: index + 1 for index, record in enumerate(records)}
    truth = [
        {
            "image_id": number[record.id],
            "category_id": box.label + 1,
            "bbox": _xywh(box.xyxy),
            "area": box.area if box.annotated_area is None else box.annotated_area,
            "iscrowd": int(not box.is_target),  # COCO's only kind of ignored region.
        }
        for record in records
        for box in record.boxes
    ]
    found = [
        {
            "image_id": number[image.image_id],
            "category_id": label + 1,
            "bbox": _xywh(xyxy),
            "area": (xyxy[2] - xyxy[0]) * (xyxy[3] - xyxy[1]),
            "iscrowd": 0,
            "score": score,
        }
        for image in detections
        for xyxy, score, label in zip(image.xyxy.tolist(), image.scores.tolist(), image.labels.tolist(), strict=True)
    ]

    def dataset(annotations: list[dict[str, Any]]) -> dict[str, Any]:
        return {
            "info": {},
            "images": [{"id": number[record.id], "width": record.width, "height": record.height} for record in records],
            "categories": [{"id": index + 1, "name": name} for index, name in enumerate(class_names)],
            "annotations": [{**annotation, "id": index + 1} for index, annotation in enumerate(annotations)],
        }

    return dataset(truth), dataset(found)


def _points(values: np.ndarray) -> float | None:
    """The mean over the entries that have ground truth, which COCO marks by not being −1."""
    defined = values[values > -1]
    return 100 * float(defined.mean()) if defined.size else None


def coco_scores(
    records: Sequence[Record], detections: Sequence[Detections], class_names: Sequence[str]
) -> dict[str, Any]:
    """The 12 COCO numbers, and AP by class. What has no ground truth is None, and is in no mean."""
    truth, found = as_coco(records, detections, class_names)
    with contextlib.redirect_stdout(io.StringIO()):
        evaluation = hotcoco.COCOeval(hotcoco.COCO(truth), hotcoco.COCO(found), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
    result: Any = evaluation.eval
    precision = np.asarray(result["precision"])[..., -1]  # [IoU, recall, class, size], at 100 detections
    recall = np.asarray(result["recall"])  # [IoU, class, size, detections]
    instances = Counter(box.label for record in records for box in record.targets)
    sizes = {"small": 1, "medium": 2, "large": 3}
    return {
        "mAP": _points(precision[..., 0]),
        "AP50": _points(precision[0, ..., 0]),
        "AP75": _points(precision[5, ..., 0]),
        **{f"AP_{name}": _points(precision[..., index]) for name, index in sizes.items()},
        **{f"AR{most}": _points(recall[:, :, 0, index]) for index, most in enumerate((1, 10, 100))},
        **{f"AR_{name}": _points(recall[:, :, index, -1]) for name, index in sizes.items()},
        "images": len(records),
        "classes_scored": len(instances),
        "classes": {
            name: {"AP": _points(precision[:, :, label, 0]), "instances": instances[label]}
            for label, name in enumerate(class_names)
        },
    }
