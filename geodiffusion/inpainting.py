"""Redraw some boxes of a real image, and leave the rest as it was."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from detection.data.geometry import covered
from detection.data.record import Box


@dataclass(frozen=True)
class Background:
    pixels: np.ndarray
    """[H, W, 3], uint8, of any size."""
    redraw: np.ndarray
    """[H, W], true where the generator paints."""

    @property
    def real_share(self) -> float:
        """The share of the finished image's pixels that are copied from real ones."""
        return float(1 - self.redraw.mean())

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
    return Background(pixels, covered(pixels.shape, redraw, protect))
