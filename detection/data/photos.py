"""Open an image file as a user's tool saved it, within the limits that `docs/data.md` states."""

import hashlib
import io
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from detection.data.images import MOST_PIXELS, encode_png, to_rgb
from detection.data.likeness import SMALLEST_DECODE, signature

FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF")


class BrokenImage(Exception):
    """Its message is the file and the cause."""


@dataclass(frozen=True)
class Photo:
    data: bytes
    """The file's own bytes, unless it had to be turned upright."""
    size: tuple[int, int]
    digest: bytes
    signature: np.ndarray


def _read(path: Path, stated: tuple[int, int]) -> Photo:
    data = path.read_bytes()
    image: Image.Image = Image.open(io.BytesIO(data), formats=FORMATS)
    if image.width * image.height > MOST_PIXELS:
        raise Image.DecompressionBombError
    if image.getexif().get(ExifTags.Base.Orientation, 1) in range(2, 9):
        # Labels are on the upright photo, unless the stated size says that the tool ignored the rotation.
        upright = ImageOps.exif_transpose(image)
        image = to_rgb(image if stated == image.size != upright.size else upright)
        data = encode_png(image)
    size = image.size
    if all(stated) and stated != size:
        raise ValueError(f"it is {size[0]}×{size[1]}, but its labels say {stated[0]}×{stated[1]}")
    image.draft(None, SMALLEST_DECODE)
    return Photo(data, size, hashlib.sha256(data).digest(), signature(image))


def read_photo(path: Path, stated: tuple[int, int] = (0, 0)) -> Photo:
    """A photo that is known to decode, and to have the size that its labels state, if they state one."""
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            return _read(path, stated)
    except Image.UnidentifiedImageError:
        raise BrokenImage(f"{path} (not an image)") from None
    except Image.DecompressionBombError:
        raise BrokenImage(f"{path} (over the limit of {MOST_PIXELS:,} pixels)") from None
    except (OSError, ValueError, SyntaxError) as error:
        raise BrokenImage(f"{path} ({error})") from None
