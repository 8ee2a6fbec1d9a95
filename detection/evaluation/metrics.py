"""COCO's and LVIS's box metrics, in points from 0 to 100."""

import contextlib
import io
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import hotcoco
import numpy as np

from detection.data.record import Category, Record
from detection.data.shards import Header
from detection.evaluation.detections import Detections

SIZES = {"small": 1, "medium": 2, "large": 3}
FREQUENCIES = ("rare", "common", "frequent")


def _xywh(xyxy: Any) -> np.ndarray:
    corners = np.array(xyxy, float).reshape(-1, 4)
    return np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])


def _points(values: np.ndarray) -> float | None:
    """The mean over the entries that have ground truth, which COCO marks by not being −1."""
    defined = values[values > -1]
    return 100 * float(defined.mean()) if defined.size else None


class Scorer:
    """Detections against ground truth. With `lvis`, a class counts only in the images that were checked for it.

    Ids given to the evaluator are places from 1, since COCO takes 0 for "no match".
    """

    def __init__(
        self,
        records: Sequence[Record],
        detections: Sequence[Detections],
        categories: Sequence[Category],
        lvis: bool = False,
    ) -> None:
        self.records = records
        self.categories = categories
        self._lvis = lvis
        number = {record.id: index + 1 for index, record in enumerate(records)}
        boxes = [(number[record.id], box) for record in records for box in record.boxes if box.label < len(categories)]
        images = [
            {
                **{"id": number[record.id], "width": record.width, "height": record.height},
                "neg_category_ids": [label + 1 for label in record.negative_labels],
                "not_exhaustive_category_ids": [label + 1 for label in record.non_exhaustive_labels],
            }
            for record in records
        ]
        self._truth = hotcoco.COCO.from_arrays(
            images=images,
            categories=[{"id": label + 1, "name": category.name} for label, category in enumerate(categories)],
            image_ids=np.array([image for image, _ in boxes], int),
            category_ids=np.array([box.label + 1 for _, box in boxes], int),
            boxes=_xywh([box.xyxy for _, box in boxes]),
            area=np.array([box.area if box.annotated_area is None else box.annotated_area for _, box in boxes], float),
            iscrowd=np.array([not box.is_target for _, box in boxes], bool),  # COCO's only kind of ignored region.
        )
        rows = np.empty((sum(counts := [len(each.scores) for each in detections]), 7))
        if len(rows):
            rows[:, 0] = np.repeat([number[each.image_id] for each in detections], counts)
            rows[:, 1:5] = np.concatenate([np.reshape(each.xyxy, (-1, 4)) for each in detections])
            rows[:, 3:5] -= rows[:, 1:3]
            rows[:, 5] = np.concatenate([each.scores for each in detections])
            rows[:, 6] = np.concatenate([each.labels for each in detections]) + 1
        self._found = self._truth.load_res(rows)

    def _evaluation(self) -> Any:
        return hotcoco.COCOeval(self._truth, self._found, "bbox", lvis_style=self._lvis)

    def scores(self) -> dict[str, Any]:
        """The protocol's numbers, and AP by class. What has no ground truth is None, and is in no mean."""
        evaluation = self._evaluation()
        with contextlib.redirect_stdout(io.StringIO()):
            evaluation.evaluate()
            evaluation.accumulate()
        result = evaluation.eval
        precision = np.asarray(result["precision"])[..., -1]  # [IoU, recall, class, size], at the most detections
        recall = np.asarray(result["recall"])  # [IoU, class, size, detections]
        instances = Counter(box.label for record in self.records for box in record.targets)
        frequencies = np.array([str(category.frequency) for category in self.categories])
        by_frequency = {f"AP_{name}": _points(precision[:, :, frequencies == name, 0]) for name in FREQUENCIES}
        return {
            "mAP": _points(precision[..., 0]),
            "AP50": _points(precision[0, ..., 0]),
            "AP75": _points(precision[5, ..., 0]),
            **{f"AP_{name}": _points(precision[..., index]) for name, index in SIZES.items()},
            **{f"AR{most}": _points(recall[:, :, 0, at]) for at, most in enumerate(evaluation.params.max_dets)},
            **{f"AR_{name}": _points(recall[:, :, index, -1]) for name, index in SIZES.items()},
            **(by_frequency if self._lvis else {}),
            "protocol": "lvis" if self._lvis else "coco",
            "images": len(self.records),
            "classes_scored": sum(label < len(self.categories) for label in instances),
            **({"notes": notes} if (notes := self._notes(max(evaluation.params.max_dets))) else {}),
            "classes": {
                category.name: {"AP": _points(precision[:, :, label, 0]), "instances": instances[label]}
                for label, category in enumerate(self.categories)
            },
        }

    def _notes(self, cap: int) -> dict[str, int]:
        """The protocol's cap stands, since people compare its number. Where it holds the score down, say so."""
        crowded = 0
        for record in (record for record in self.records if len(record.boxes) > cap):
            counts = Counter(0 if self._lvis else box.label for box in record.targets)
            crowded += max(counts.values(), default=0) > cap
        what = "objects" if self._lvis else "objects of one class"
        return (
            {f"images with more than {cap} {what}, in which only the best {cap} detections count": crowded}
            if crowded
            else {}
        )

    def matches(self) -> Iterator[dict[str, Any]]:
        """The evaluator's record for each class and image, over all sizes, a few hundred images at a time."""
        for start in range(0, len(self.records), 500):
            evaluation = self._evaluation()
            params = evaluation.params
            params.img_ids = list(range(start + 1, min(start + 500, len(self.records)) + 1))
            params.area_rng = params.area_rng[:1]
            params.area_rng_lbl = params.area_rng_lbl[:1]
            evaluation.params = params
            with contextlib.redirect_stdout(io.StringIO()):
                evaluation.evaluate()
            yield from filter(None, evaluation.eval_imgs)


def scorer_for(header: Header, truth: Sequence[Record], found: Sequence[Detections]) -> Scorer:
    """By the protocol of the dataset that `header` is from."""
    return Scorer(truth, found, header.things, lvis=header.source == "lvis")
