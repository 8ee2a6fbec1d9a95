"""Whether two aligned pictures of one scene show the same objects. A fixed camera's pictures do not."""

import cv2
import numpy as np

from detection.data.geometry import overlaps
from detection.data.leaks.alignment import SIDE, Alignment, warped

MAX_BOXES = 40
"""The largest of each image are compared."""


def _differences(alignment: Alignment) -> np.ndarray:
    """[SIDE, SIDE]: how much each pixel differs, apart from any change of colour or tone over the whole picture.

    It is in units of the local slope, since resampling alone makes errors of that size.
    """
    first, second = alignment.thumbnails
    pair = [cv2.GaussianBlur(each.astype(np.float32), (5, 5), 0.8) for each in (warped(first, alignment.warp), second)]
    greys = [cv2.cvtColor(each, cv2.COLOR_RGB2GRAY) for each in pair]
    fitted = np.flatnonzero(alignment.shared & (greys[0] > 0) & (greys[1] > 0))[::5]
    errors = []
    for colours, grey, other in zip(pair, greys, greys[::-1], strict=True):
        terms = cv2.merge([colours, grey * grey / 255, np.full_like(grey, 128)]).reshape(-1, 5)
        some = terms[fitted].astype(float)
        wanted = other.ravel()[fitted]
        weights = np.linalg.solve(some.T @ some + np.eye(5), some.T @ wanted)
        error = other - (terms @ weights.astype(np.float32)).reshape(SIDE, SIDE)
        errors.append(np.abs(error - cv2.blur(error, (9, 9))))
    slopes = [cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) for grey in greys]
    return np.maximum(*errors) / (2 + 0.15 * np.minimum(*slopes)) * alignment.shared


def _window(xyxy: np.ndarray) -> tuple[slice, slice]:
    x1, y1, x2, y2 = (max(int(value), 0) for value in xyxy + (-0.5, -0.5, 1.5, 1.5))
    return slice(y1, y2), slice(x1, x2)


def _moved(xyxy: np.ndarray, warp: np.ndarray) -> np.ndarray:
    """Boxes [n, 4] of the first thumbnail at their places in the second. A slight rotation leaves a box's size."""
    forwards = cv2.invertAffineTransform(warp)
    centres = ((xyxy[:, :2] + xyxy[:, 2:]) / 2 - 0.5) @ forwards[:, :2].T + forwards[:, 2] + 0.5
    halves = (xyxy[:, 2:] - xyxy[:, :2]) * np.diag(forwards) / 2
    return np.hstack([centres - halves, centres + halves])


def _look_alike(pictures: tuple[np.ndarray, np.ndarray], boxes: np.ndarray) -> bool:
    crops = [picture[_window(box)] for picture, box in zip(pictures, boxes, strict=True)]
    if not all(crop.size for crop in crops):
        return False
    a, b = (
        cv2.resize(cv2.cvtColor(crop, cv2.COLOR_RGB2GRAY), (12, 12), interpolation=cv2.INTER_AREA) for crop in crops
    )
    return bool(cv2.matchTemplate(a, b, cv2.TM_CCOEFF_NORMED)[0, 0] > 0.85)


def lasting_share(alignment: Alignment, first: np.ndarray, second: np.ndarray, min_iou: float) -> float:
    """Of the objects that either picture has in their shared part, the share that is in both; 1 if there are none.

    `first` and `second` are rows of x1, y1, x2, y2 and label, in thumbnail pixels. An object lasts if its pixels are
    the same, whatever the other picture's labels say. It also lasts if the other picture has a box of its class that
    overlaps it by `min_iou` and holds something that looks the same.
    """
    boxes = np.vstack([_moved(first[:, :4], alignment.warp), second[:, :4]])
    labels = np.concatenate([first[:, 4], second[:, 4]])
    sides = np.arange(len(boxes)) >= len(first)
    windows = list(map(_window, boxes))
    seen = [at for at, window in enumerate(windows) if (part := alignment.shared[window]).size and part.mean() > 0.6]
    if not seen:
        return 1.0
    differences = _differences(alignment)
    outside = alignment.shared.copy()
    for window in windows:
        outside[window] = False
    usual = float(np.percentile(differences[outside], 98)) if outside.sum() > SIDE else 0.5
    limit = float(np.clip(2.5 * usual, 0.6, 3))
    counterparts = overlaps(boxes, boxes)[0] * (labels[:, None] == labels) * (sides[:, None] != sides)
    pictures = warped(alignment.thumbnails[0], alignment.warp), alignment.thumbnails[1]

    def lasts(at: int) -> bool:
        part = differences[windows[at]]
        other = int(counterparts[at].argmax())
        if (part > limit).sum() <= part.size // 25:
            return True
        return counterparts[at, other] >= min_iou and _look_alike(pictures, boxes[sorted((at, other))])

    return float(np.mean(list(map(lasts, seen))))
