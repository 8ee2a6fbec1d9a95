"""Redraw some boxes of a real image, and leave the rest as it was."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from detection.data.record import Box


@dataclass(frozen=True)
class Background:
    pixels: np.ndarray
    """[H, W, 3], uint8, of any size."""
    redraw: np.ndarray
    """[H, W], true where the generator paints."""

    def at(self, size: tuple[int, int]) -> "Background":
        """Stretched to `size`. A pixel that is partly redrawn is redrawn."""
        share = Image.fromarray(self.redraw.astype(np.float32)).resize(size, Image.Resampling.BOX)
        return Background(_stretched(self.pixels, size), np.array(share) > 0)

    def under(self, generated: np.ndarray) -> np.ndarray:
        """The real image with the generated one in the redrawn places. A VAE would blur the rest."""
        height, width = self.redraw.shape
        return np.where(self.redraw[..., None], _stretched(generated, (width, height)), self.pixels)


def _stretched(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    return np.array(Image.fromarray(pixels).resize(size, Image.Resampling.BICUBIC))


def background(pixels: np.ndarray, redraw: Sequence[Box], protect: Sequence[Box] = ()) -> Background:
    """Boxes are in the pixels of `pixels`. Protect every real object that the prompt does not name: it would be
    painted over."""
    mask = np.zeros(pixels.shape[:2], bool)
    for boxes, painted in ((redraw, True), (protect, False)):
        for x1, y1, x2, y2 in (box.xyxy for box in boxes):
            mask[math.floor(y1) : math.ceil(y2), math.floor(x1) : math.ceil(x2)] = painted
    return Background(pixels, mask)
