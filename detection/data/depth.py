"""Images with more than 8 bits: 10-bit and 12-bit cameras, thermal sensors, and floating point."""

import io
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, TiffImagePlugin

Range = tuple[float, float]
TAIL = 0.001
"""This share of an image's pixels is passed over at each end, so that a few dead or hot ones cannot set the range."""
WIDTH = 256
HEIGHT = 257
BITS_PER_SAMPLE = 258


@dataclass(frozen=True)
class Levels:
    """What one deep image spans."""

    low: float
    high: float
    is_float: bool


def deep_size(data: bytes) -> tuple[int, int] | None:
    """The width and height of an encoded image if it is deep. Pillow opens deep colour as 8-bit, or not at all."""
    if data.startswith(b"\x89PNG") and data[24:25] == b"\x10":
        return int.from_bytes(data[16:20]), int.from_bytes(data[20:24])
    if data[:4] not in (b"II*\0", b"MM\0*"):
        return None
    tags = TiffImagePlugin.ImageFileDirectory_v2(data[:8])
    file = io.BytesIO(data)
    file.seek(tags.next or 0)
    tags.load(file)
    return (tags.get(WIDTH, 0), tags.get(HEIGHT, 0)) if max(tags.get(BITS_PER_SAMPLE, (1,))) > 8 else None


def decode_deep(data: bytes) -> np.ndarray:
    """[H, W] or RGB [H, W, 3], in the file's own type."""
    import cv2  # Imported here because it is slow, and only deep images need it.

    cv2.setLogLevel(0)  # It would warn of every TIFF tag that it does not know.
    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None:
        raise ValueError("its pixels cannot be decoded")
    return pixels if pixels.ndim == 2 else pixels[..., 2::-1]


def levels_of(pixels: np.ndarray) -> Levels:
    step = max(int(np.sqrt(pixels.shape[0] * pixels.shape[1]) // 256), 1)
    some = pixels[::step, ::step].astype(float)
    some = some[np.isfinite(some) & (np.abs(some) < 1e30)]  # Rasters mark a missing value with the lowest float.
    low, high = np.quantile(some, [TAIL, 1 - TAIL]) if some.size else (0, 0)
    if (
        some.size and high - low < np.ptp(some) / 50
    ):  # The image is flat apart from those few pixels, so they are its content.
        low, high = some.min(), some.max()
    return Levels(float(low), float(high), pixels.dtype.kind == "f")


def common_range(levels: Sequence[Levels]) -> Range:
    """One range for all, so that a value means the same in every image. The most extreme 1% of images may clip."""
    low = np.quantile([each.low for each in levels], 0.01, method="lower")
    return float(low), float(np.quantile([each.high for each in levels], 0.99, method="higher"))


def to_eight_bits(pixels: np.ndarray, pixel_range: Range) -> Image.Image:
    low, high = pixel_range
    with np.errstate(over="ignore", invalid="ignore"):
        scaled = (pixels.astype(np.float32) - low) * (255 / (high - low) if high > low else 0)
    return Image.fromarray(np.nan_to_num(scaled).clip(0, 255).round().astype(np.uint8))
