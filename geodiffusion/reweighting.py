"""Foreground prior re-weighting: the loss counts more inside boxes, and most inside small ones."""

import math
from collections.abc import Sequence

import numpy as np

from detection.data.geometry import covered, mapped
from detection.data.record import Box, Record
from geodiffusion.settings import Reweighting


def loss_weights(
    layout: Record,
    rows: int,
    columns: int,
    settings: Reweighting,
    unnamed: Sequence[Box] = (),
    class_names: Sequence[str] = (),
) -> np.ndarray:
    """[rows, columns] on the latent grid: w / c^p in a box of c cells, and 1 / (rows·columns)^p outside."""
    weights = np.full((rows, columns), (rows * columns) ** -settings.p, dtype=np.float32)
    sx, sy = columns / layout.width, rows / layout.height
    for box in sorted(layout.boxes, key=lambda box: -box.area):  # Where boxes overlap, the smaller owns the cell.
        x1, y1, x2, y2 = box.xyxy
        cells = weights[math.floor(y1 * sy) : math.ceil(y2 * sy), math.floor(x1 * sx) : math.ceil(x2 * sx)]
        factor = settings.classes.get(class_names[box.label], 1) if settings.classes else 1
        cells[:] = factor * settings.w / max(cells.size, 1) ** settings.p
    if settings.normalize:
        weights /= weights.mean()
    on_grid = ([mapped(box, sx, sy) for box in boxes] for boxes in (unnamed, layout.boxes))
    weights[covered(weights.shape, *on_grid)] *= settings.unnamed
    return weights
