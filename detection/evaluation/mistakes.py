"""Where a detector and the labels disagree: for the label audit, and for looking at a detector's errors."""

from dataclasses import dataclass

import numpy as np

from detection.data.geometry import overlaps
from detection.data.record import Box, Record
from detection.evaluation.detections import Detections


@dataclass(frozen=True)
class Mistakes:
    misses: list[Box]
    false_alarms: list[Box]


def mistakes(record: Record, found: Detections, seen: float, sure: float, iou: float = 0.5) -> Mistakes:
    """A box is missed if no detection of its class scores `seen` there. A detection that scores `sure` is a false
    alarm if no box of its class is there, and it is not inside an ignored region."""
    boxes = record.boxes
    overlap, inside = overlaps(found.xyxy.reshape(-1, 4), np.array([box.xyxy for box in boxes], float).reshape(-1, 4))
    agree = (overlap >= iou) & (found.labels[:, None] == np.array([box.label for box in boxes], int))
    excused = agree | (inside >= iou) & np.array([not box.is_target for box in boxes], bool)
    detected = agree[found.scores >= seen].any(0)
    alarms = np.flatnonzero((found.scores >= sure) & ~excused.any(1))
    return Mistakes(
        [box for box, hit in zip(boxes, detected, strict=True) if box.is_target and not hit],
        [Box(int(found.labels[at]), tuple(found.xyxy[at].tolist())) for at in alarms],
    )
