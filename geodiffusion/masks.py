"""Which pixels of a box belong to its object, so that a cut-out does not bring its old background."""

import math

import cv2
import numpy as np
from PIL import Image
from scipy import ndimage

from detection.data.record import Box

SIDE = 32
"""A mask covers its box with this many cells a side."""
MARGIN = 6
"""Cells around the box, which are known to be background."""
LEAST_SPAN = 0.88
"""A tight box touches its object on all sides, so a mask that spans less of it has missed a part."""

_ALONG = np.abs((np.arange(SIDE) + 0.5) / SIDE * 2 - 1)
_RADIUS = np.hypot(_ALONG[:, None], _ALONG)
_ROUNDED = _ALONG[:, None] ** 3 + _ALONG**3 <= 1


def object_mask(picture: Image.Image, box: Box) -> np.ndarray:
    """[SIDE, SIDE] over the box, true on the object. It is found by GrabCut, from the colours around the box.

    Where colours do not tell the object from its surroundings, it takes in the ellipse that fills the box.
    """
    x1, y1, x2, y2 = box.xyxy
    dx, dy = ((x2 - x1) * MARGIN / SIDE, (y2 - y1) * MARGIN / SIDE)
    left, top, right, bottom = (math.floor(x1 - dx), math.floor(y1 - dy), math.ceil(x2 + dx), math.ceil(y2 + dy))
    window = (x1 - dx - left, y1 - dy - top, x2 + dx - left, y2 + dy - top)
    side = SIDE + 2 * MARGIN
    crop = picture.crop((left, top, right + 1, bottom + 1)).resize((side, side), Image.Resampling.BILINEAR, window)

    labels = np.full((side, side), cv2.GC_BGD, np.uint8)
    inside = labels[MARGIN:-MARGIN, MARGIN:-MARGIN]
    inside[:] = np.select([_RADIUS < 0.3, _ROUNDED], [cv2.GC_FGD, cv2.GC_PR_FGD], cv2.GC_PR_BGD)
    cv2.setRNGSeed(0)
    cv2.grabCut(np.array(crop), labels, None, None, None, 2, cv2.GC_INIT_WITH_MASK)
    parts, _ = ndimage.label(np.isin(inside, (cv2.GC_FGD, cv2.GC_PR_FGD)))
    mask = np.pad(parts == parts[SIDE // 2, SIDE // 2], 3)
    mask = ndimage.binary_fill_holes(ndimage.binary_closing(mask, iterations=3))[3:-3, 3:-3]
    return mask if min(mask.any(0).mean(), mask.any(1).mean()) >= LEAST_SPAN else mask | (_RADIUS <= 1)
