"""Anchors that suit a dataset's boxes."""

import numpy as np

SHAPES = np.array([[2**0.5, 2**-0.5], [1, 1], [2**-0.5, 2**0.5]])
SIDES = range(32, 7, -1)
"""From the published side down. One under twice its level's stride would miss objects that lie between its places."""
MAX_BOXES = 2000


def best_anchor(boxes: np.ndarray, levels: int) -> tuple[int, float]:
    """For widths and heights [n, 2]: the first level's side with the best mean overlap, and the share of the boxes
    that then overlap an anchor by half. Of sides that are nearly as good, it is the largest."""
    boxes = boxes[:: len(boxes) // MAX_BOXES + 1, None]

    def overlaps(side: int) -> np.ndarray:
        anchors = np.concatenate([SHAPES * side * 2**level for level in range(levels)])
        shared = np.minimum(boxes, anchors).prod(2)
        return np.asarray((shared / (boxes.prod(2) + anchors.prod(1) - shared)).max(1))

    side = max(SIDES, key=lambda side: round(overlaps(side).mean(), 2))
    return side, float((overlaps(side) >= 0.5).mean())
