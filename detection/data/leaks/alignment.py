"""Lay one thumbnail over another, and measure how much of their detail then agrees."""

import cv2
import numpy as np

from detection.data.photos import THUMBNAIL_SIDE as SIDE

MIN_COARSE_CORRELATION = 0.8
MIN_OVERLAP = 0.5
TILES = 12
BACKWARDS = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP


def warped(pixels: np.ndarray, warp: np.ndarray) -> np.ndarray:
    """`warp` [2, 3] leads from a pixel of the result to the same point in `pixels`."""
    return cv2.warpAffine(pixels, warp, pixels.shape[:2], flags=BACKWARDS, borderMode=cv2.BORDER_REPLICATE)


def relief(grey: np.ndarray) -> np.ndarray:
    """A grey image less its blur, over its local contrast. Light and colour change it little."""
    detail = grey.astype(np.float32)
    detail -= cv2.GaussianBlur(detail, (15, 15), 3)
    return detail / (np.sqrt(cv2.GaussianBlur(detail * detail, (15, 15), 3)) + 3)


def _ecc(first: np.ndarray, second: np.ndarray, warp: np.ndarray, blur: int, steps: int) -> tuple[float, np.ndarray]:
    """The correlation and the affine warp that OpenCV's ECC reaches from `warp`.

    The second image's rim is left out, since a rotation fills it with a flat colour.
    """
    rim = len(second) // 10
    start = warp.astype(np.float32)
    start[:, 2] += start[:, :2].sum(1) * rim
    stop = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, steps, 3e-3)
    try:
        correlation, found = cv2.findTransformECC(
            second[rim:-rim, rim:-rim], first, start, cv2.MOTION_AFFINE, stop, None, blur
        )
    except cv2.error:  # It raises when the two drift apart.
        return 0.0, warp
    found[:, 2] -= found[:, :2].sum(1) * rim
    return correlation, found


def coarse_warp(first: np.ndarray, second: np.ndarray, panned: bool = False) -> np.ndarray | None:
    """From the reliefs of two small images, the warp between their thumbnails, or None if they do not match.

    With `panned`, it first looks for a large shift.
    """
    start = np.eye(2, 3)
    if panned:
        start[:, 2], strength = cv2.phaseCorrelate(second, first)
        if strength < 0.4:
            return None
    correlation, warp = _ecc(first, second, start, 5, 20)
    if correlation < MIN_COARSE_CORRELATION or not 0.5 < np.linalg.det(warp[:, :2]) < 2:
        return None
    scale = SIDE / len(first)
    warp[:, 2] = warp[:, 2] * scale + (1 - warp[:, :2].sum(1)) * (scale - 1) / 2
    return warp


def _fine_detail(grey: np.ndarray) -> np.ndarray:
    return cv2.GaussianBlur(grey, (5, 5), 0.7) - cv2.GaussianBlur(grey, (9, 9), 1.5)


class Alignment:
    """The first of two RGB thumbnails, laid over the second."""

    def __init__(self, first: np.ndarray, second: np.ndarray, coarse: np.ndarray) -> None:
        self.thumbnails = first, second
        greys = [cv2.cvtColor(thumbnail, cv2.COLOR_RGB2GRAY).astype(np.float32) for thumbnail in self.thumbnails]
        _, self.warp = _ecc(relief(greys[0]), relief(greys[1]), coarse, 3, 4)
        inside = cv2.warpAffine(np.ones((SIDE, SIDE), np.float32), self.warp, (SIDE, SIDE), flags=BACKWARDS)
        self.shared = cv2.erode(inside, np.ones((5, 5), np.uint8)) > 0.99
        """True for the pixels of the second thumbnail that the first one shows too."""
        a, b = (_fine_detail(grey) * self.shared for grey in (warped(greys[0], self.warp), greys[1]))
        ab, aa, bb = (cv2.resize(each, (TILES, TILES), interpolation=cv2.INTER_AREA) for each in (a * b, a * a, b * b))
        textured = (np.minimum(aa, bb) > 0.3) | (np.maximum(aa, bb) > 4)
        agreeing = textured & (ab > 0.7 * np.sqrt(aa * bb))
        enough = self.shared.mean() >= MIN_OVERLAP
        self.agreement = float(enough * agreeing.sum() / max(textured.sum(), 1))
        """Of the tiles that have any detail, the share in which it is the same."""
        self.support = float(agreeing.mean())
        """Of all tiles, the share in which the detail is the same."""

    @property
    def movement(self) -> float:
        """How far the warp moves the thumbnail's corners, at most, in pixels."""
        corners = np.array([[0, 0, SIDE, SIDE], [0, SIDE, 0, SIDE], [1, 1, 1, 1]])
        return float(np.abs((self.warp - np.eye(2, 3)) @ corners).max())
