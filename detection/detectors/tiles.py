"""Detecting in a large image tile by tile."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torchvision.ops import batched_nms

from detection.data.geometry import Window

OVERLAP = 0.25
"""Neighbours share at least this much of a side, so an object up to that size is whole in some tile."""
EDGE = 2
"""A box within this many pixels of a tile's inner edge may be cut by it."""
SAME_OBJECT = 0.5

Prediction = tuple[Tensor, Tensor, Tensor]
"""Boxes [n, 4] as xyxy in input pixels, scores [n] in falling order, and labels [n] from 0."""


def _spans(side: int, tile: int) -> list[tuple[int, int]]:
    if side <= tile:
        return [(0, side)]
    count = math.ceil((side - tile) / (tile * (1 - OVERLAP))) + 1
    return [(start, start + tile) for start in np.linspace(0, side - tile, count).round().astype(int).tolist()]


def tiles(size: tuple[int, int], tile: tuple[int, int] | None) -> list[Window]:
    """Equal windows that cover an image of `size`."""
    across, down = map(_spans, size, tile or size)
    return [(left, top, right, bottom) for top, bottom in down for left, right in across]


def merged(windows: Sequence[Window], found: Sequence[Prediction]) -> Prediction:
    """The tiles' detections in the whole image. A cut box counts only in the tile whose centre is nearest."""
    if len(windows) == 1:
        return found[0]
    bounds = found[0][0].new_tensor(windows)
    inner = bounds != torch.cat([bounds[:, :2].amin(0), bounds[:, 2:].amax(0)])
    centres = (bounds[:, :2] + bounds[:, 2:]) / 2
    parts = []
    for at, (boxes, scores, labels) in enumerate(found):
        boxes = boxes + bounds[at, :2].repeat(2)
        inward = (boxes - bounds[at]) * boxes.new_tensor([1, 1, -1, -1])
        cut = ((inward < EDGE) & inner[at]).any(1)
        keep = ~cut | (torch.cdist((boxes[:, :2] + boxes[:, 2:]) / 2, centres).argmin(1) == at)
        parts.append((boxes[keep], scores[keep], labels[keep], cut[keep]))
    boxes, scores, labels, cut = map(torch.cat, zip(*parts, strict=True))
    keep = batched_nms(boxes, scores * torch.where(cut, 0.5, 1), labels, SAME_OBJECT)  # A whole box beats a cut one.
    keep = keep[scores[keep].argsort(descending=True, stable=True)]
    return boxes[keep], scores[keep], labels[keep]
