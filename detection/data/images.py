"""Encoded images to pixels and back."""

import io
import math

import numpy as np
from PIL import Image

Image.MAX_IMAGE_PIXELS = MAX_PIXELS = 120_000_000
SIXTEEN_BIT_MODES = ("I", "I;16", "I;16L", "I;16B")


def to_rgb(image: Image.Image) -> Image.Image:
    if image.mode in SIXTEEN_BIT_MODES:  # Pillow would clip these at 255, not scale them.
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    return image.convert("RGB")


def decode(data: bytes, size: tuple[int, int], draft: bool = True) -> np.ndarray:
    """RGB pixels [H, W, 3], uint8, stretched to `size` = (width, height)."""
    image = Image.open(io.BytesIO(data))
    if draft:
        # A JPEG decodes at the smallest scale that all but covers `size`: half of 1600×900 will do for 800×456.
        image.draft("RGB", (math.ceil(size[0] * 0.98), math.ceil(size[1] * 0.98)))
    return np.array(to_rgb(image).resize(size, Image.Resampling.BILINEAR))


def encode_png(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "PNG")
    return buffer.getvalue()


def encode_jpeg(image: Image.Image) -> bytes:
    """For an image that is mostly a photo's pixels, which PNG would store at five times the size."""
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=95, subsampling=0)
    return buffer.getvalue()
