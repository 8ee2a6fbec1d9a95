"""Resize, clip, flip and shift a record's boxes. Layouts and real images share these."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from detection.data.record import Box, Record

Window = tuple[int, int, int, int]
"""A part of an image, as xyxy in whole pixels."""

MIN_VISIBLE = 0.25
"""A shifted box keeps its label while this much of it is still in the frame."""

MIRRORED_VIEWS = {
    "front left": "front right",
    "front right": "front left",
    "back left": "back right",
    "back right": "back left",
}


def mapped(box: Box, sx: float, sy: float, dx: float = 0.0, dy: float = 0.0) -> Box:
    """Apply x → sx·x + dx and y → sy·y + dy. A negative factor mirrors."""
    x1, y1, x2, y2 = box.xyxy
    left, right = sorted((x1 * sx + dx, x2 * sx + dx))
    top, bottom = sorted((y1 * sy + dy, y2 * sy + dy))
    corners_3d = box.corners_3d
    if corners_3d is not None:
        points = np.reshape(corners_3d, (8, 2)) * (sx, sy) + (dx, dy)
        # A mirror swaps the object's own left and right.
        corners_3d = tuple(points[np.arange(8) ^ int(sx < 0)].ravel().tolist())
    area = box.annotated_area
    area = None if area is None else area * abs(sx * sy)
    return Box(box.label, (left, top, right, bottom), area, box.crowd, box.ignore, corners_3d)


def clipped(box: Box, width: float, height: float) -> Box:
    """The part of `box` in the frame; its area is 0 if there is none."""
    x1, y1, x2, y2 = box.xyxy
    if 0 <= x1 <= x2 <= width and 0 <= y1 <= y2 <= height:
        return box
    x1, x2 = (float(min(max(x, 0), width)) for x in (x1, x2))
    y1, y2 = (float(min(max(y, 0), height)) for y in (y1, y2))
    return replace(box, xyxy=(x1, y1, x2, y2))


def fitted(image: tuple[int, int], size: tuple[int, int], keep_aspect: bool = True) -> tuple[int, int]:
    """The size that an image is scaled to. With its aspect ratio kept, it just fits `size`, upright or on its side."""
    if not keep_aspect:
        return size
    scale = min(max(size) / max(image), min(size) / min(image))
    return max(round(image[0] * scale), 1), max(round(image[1] * scale), 1)


def resized(record: Record, size: tuple[int, int]) -> Record:
    """Stretch to `size` = (width, height)."""
    sx, sy = size[0] / record.width, size[1] / record.height
    boxes = tuple(clipped(mapped(box, sx, sy), *size) for box in record.boxes)
    return replace(record, width=size[0], height=size[1], boxes=boxes)


def flipped(record: Record) -> Record:
    """Mirror left and right. The view follows: a mirrored `front left` is a `front right`."""
    boxes = tuple(mapped(box, -1, 1, record.width) for box in record.boxes)
    return replace(record, boxes=boxes, view=MIRRORED_VIEWS.get(record.view or "", record.view))


def cropped(record: Record, window: Window) -> Record:
    """What `window`, as xyxy, shows. Boxes are kept by the rule of `shifted`."""
    x1, y1, x2, y2 = window
    return shifted(replace(record, width=x2 - x1, height=y2 - y1), -x1, -y1)


def shifted(record: Record, dx: int, dy: int) -> Record:
    """Move every box by the same pixels, clip it, and drop it if it has mostly left the frame."""
    kept = []
    for box in record.boxes:
        moved = clipped(mapped(box, 1, 1, dx, dy), record.width, record.height)
        if moved.area > 0 and moved.area >= MIN_VISIBLE * box.area:
            if moved.annotated_area is not None:
                moved = replace(moved, annotated_area=moved.annotated_area * moved.area / box.area)
            kept.append(moved)
    return record.with_boxes(kept)


@dataclass(frozen=True)
class Move:
    """A flip and then a shift in whole pixels."""

    flip: bool
    dx: int
    dy: int

    @classmethod
    def random(cls, rng: np.random.Generator, size: tuple[int, int], flip: float, shift: tuple[float, float]) -> "Move":
        """`flip` is a probability; `shift` is the furthest move, as fractions of `size`."""
        dx, dy = (round(rng.uniform(-1, 1) * most * side) for most, side in zip(shift, size, strict=True))
        return cls(rng.random() < flip, dx, dy)

    def labels(self, record: Record) -> Record:
        return shifted(flipped(record) if self.flip else record, self.dx, self.dy)


def covered(shape: Sequence[int], boxes: Sequence[Box], spared: Sequence[Box]) -> np.ndarray:
    """[H, W], true for the pixels that one of `boxes` touches and none of `spared` does."""
    mask = np.zeros(shape[:2], bool)
    for some, inside in ((boxes, True), (spared, False)):
        for x1, y1, x2, y2 in (box.xyxy for box in some):
            mask[max(math.floor(y1), 0) : math.ceil(y2), max(math.floor(x1), 0) : math.ceil(x2)] = inside
    return mask


def corners(boxes: Sequence[Box]) -> np.ndarray:
    """[n, 4], as xyxy."""
    return np.array([box.xyxy for box in boxes], float).reshape(-1, 4)


def overlaps(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For xyxy [n, 4] and [m, 4]: their IoU [n, m], and the share of each of `a` that lies in each of `b`."""
    shared = (np.minimum(a[:, None, 2:], b[:, 2:]) - np.maximum(a[:, None, :2], b[:, :2])).clip(0).prod(2)
    area_a, area_b = ((boxes[:, 2:] - boxes[:, :2]).prod(1) for boxes in (a, b))
    return shared / np.maximum(area_a[:, None] + area_b - shared, 1e-9), shared / np.maximum(area_a[:, None], 1e-9)
