"""Windows: the parts of an image that the U-Net works on, so that its cost does not grow with the image."""

from collections.abc import Sequence

import cv2
import numpy as np

from detection.data.geometry import Window, corners, cropped, overlaps, resized
from detection.data.record import Box, Record
from geodiffusion.collage import Collage

ROOM = 1.3
"""A window is at least this many times as large as its object."""


def window_around(
    box: Box, frame: tuple[int, int], image: tuple[int, int], scale: float = 1.0, off: Sequence[float] = (0, 0)
) -> Window:
    """`frame` times `scale`, or more if the object needs it. `off`, from −1 to 1, moves it about the box."""
    low, high = np.reshape(box.xyxy, (2, 2))
    sides = np.multiply(frame, max(scale, *(ROOM * (high - low) / frame))).round().clip(1, image)
    start = (low + high - sides + np.multiply(off, np.maximum(sides - high + low, 0))) / 2
    left, top = start.round().clip(0, image - sides).astype(int).tolist()
    return left, top, left + int(sides[0]), top + int(sides[1])


def layout_in(layout: Record, window: Window, frame: tuple[int, int]) -> Record:
    return resized(cropped(layout, window), frame)


def windows_for(collage: Collage, frame: tuple[int, int]) -> list[Window]:
    """One for each changed place, unless an earlier one of about its size holds that place with room to spare."""
    size = (collage.pixels.shape[1], collage.pixels.shape[0])
    windows = np.empty((0, 4), int)
    for box in sorted(collage.changed, key=lambda box: -box.area):
        own = np.array([window_around(box, frame, size)])
        padded = (corners([box]) + [-3, -3, 3, 3]).clip(0, size * 2)
        alike = (windows[:, 2] - windows[:, 0]) <= 1.5 * (own[0, 2] - own[0, 0])
        if not ((overlaps(padded, windows)[1][0] > 0.999) & alike).any():
            windows = np.concatenate([windows, own])
    return [(left, top, right, bottom) for left, top, right, bottom in windows.tolist()]


def merged(
    collage: Collage, windows: Sequence[Window], given: Sequence[Collage], drawn: Sequence[np.ndarray]
) -> np.ndarray:
    """The collage with the changes that were drawn in its windows. Only the changes are rescaled, so an object keeps
    its detail. Where windows overlap, a pixel counts most for the one whose middle it is nearest."""
    changes = np.zeros(collage.pixels.shape, np.float32)
    weights = np.full(collage.redraw.shape, 1e-9, np.float32)
    for (left, top, right, bottom), before, after in zip(windows, given, drawn, strict=True):
        across, down = (np.bartlett(side + 2)[1:-1] for side in (right - left, bottom - top))
        weight = np.outer(down, across)
        change = cv2.resize(after.astype(np.float32) - before.pixels, (right - left, bottom - top))
        changes[top:bottom, left:right] += weight[..., None] * change
        weights[top:bottom, left:right] += weight
    pixels = collage.pixels.copy()
    redraw = collage.redraw
    pixels[redraw] = (pixels[redraw] + changes[redraw] / weights[redraw][:, None]).round().clip(0, 255)
    return pixels
