"""The score of boxes that ignore the image. Where objects keep to one place, it can be high."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from detection.base.seeds import seed_for
from detection.data.geometry import overlaps
from detection.data.record import Record
from detection.evaluation.detections import Detections

MAX_IMAGES = 500
MAX_CANDIDATES = 500
BOXES_PER_CLASS = 10
IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)


def _usual_boxes(boxes: np.ndarray) -> list[tuple[np.ndarray, float]]:
    """Greedily, the boxes that would match most of the others, each with how many it would."""
    boxes_iou = overlaps(boxes[:MAX_CANDIDATES], boxes)[0]
    hits = np.searchsorted(IOU_THRESHOLDS, boxes_iou, "right") / len(IOU_THRESHOLDS)
    chosen = list[tuple[np.ndarray, float]]()
    while len(chosen) < BOXES_PER_CLASS and hits.any():
        best = int(hits.sum(1).argmax())
        chosen.append((boxes[best], float(hits[best].sum())))
        hits[:, hits[best] > 0] = 0
    return chosen


def blind_detections(training: Sequence[Record], scored: Sequence[Record], classes: int) -> list[Detections]:
    """The same boxes in every scored image, as fractions of its size: those where the training labels mostly lie."""
    by_class = defaultdict(list)
    for record in sorted(training, key=lambda record: seed_for("blind", record.id))[:MAX_IMAGES]:
        for box in record.targets:
            by_class[box.label].append(np.divide(box.xyxy, [record.width, record.height] * 2))
    usual = [(*each, label) for label in range(classes) for each in _usual_boxes(np.reshape(by_class[label], (-1, 4)))]
    fractions = np.reshape([box for box, _, _ in usual], (-1, 4))
    scores = np.array([hits / (1 + hits) for _, hits, _ in usual])
    labels = np.array([label for _, _, label in usual], int)
    return [Detections(each.id, fractions * ([each.width, each.height] * 2), scores, labels) for each in scored]
