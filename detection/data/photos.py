"""Open an image file as a user's tool saved it, within the limits that `docs/data.md` states."""

import hashlib
import io
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, JpegImagePlugin

from detection.data.depth import Levels, Range, decode_deep, deep_size, levels_of, to_eight_bits
from detection.data.images import MAX_PIXELS, encode_png

FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF")
THUMBNAIL_SIDE = 96

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # Such an image is refused here.


class BrokenImage(Exception):
    """Its message is the file and the cause."""

    def __init__(self, path: Path, cause: object) -> None:
        super().__init__(f"{path} ({cause})")
        self.cause = str(cause)


@dataclass(frozen=True)
class Survey:
    """What one quick look at an image file shows."""

    size: tuple[int, int]
    digest: str
    thumbnail: np.ndarray
    """RGB, stretched to a square."""
    levels: Levels | None
    """For a deep image."""
    as_is: bool
    """It is stored as its own bytes."""


@dataclass(frozen=True)
class Photo:
    data: bytes
    """The file's own bytes, unless it had to be turned upright or brought to 8 bits."""
    size: tuple[int, int]


def bytes_digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


@contextmanager
def _opening(path: Path) -> Iterator[None]:
    try:
        yield
    except Image.UnidentifiedImageError:
        raise BrokenImage(path, "not an image") from None
    except Image.DecompressionBombError:
        raise BrokenImage(path, f"over the limit of {MAX_PIXELS:,} pixels") from None
    except (OSError, ValueError, SyntaxError, struct.error) as error:
        raise BrokenImage(path, getattr(error, "strerror", None) or error) from None


def _opened(data: bytes, pixel_range: Range | None) -> tuple[Image.Image, Levels | None]:
    """A deep image comes as 8-bit: by `pixel_range`, or else by its own."""
    if not (size := deep_size(data)):
        image = Image.open(io.BytesIO(data), formats=FORMATS)
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        return image, None
    if size[0] * size[1] > MAX_PIXELS:
        raise Image.DecompressionBombError
    levels = levels_of(pixels := decode_deep(data))
    return to_eight_bits(pixels, pixel_range or (levels.low, levels.high)), levels


def _orientation(image: Image.Image) -> int:
    return turn if (turn := image.getexif().get(ExifTags.Base.Orientation, 1)) in range(2, 9) else 1


def _labelled_size(image: Image.Image, stated: tuple[int, int]) -> tuple[tuple[int, int], bool]:
    """Its size as it was labelled, and whether it must be turned for that.

    Labels are on the upright photo, unless the stated size says that the tool ignored the rotation.
    """
    turn = _orientation(image)
    upright = (image.height, image.width) if turn > 4 else image.size
    return (image.size, False) if turn == 1 or stated == image.size != upright else (upright, True)


def size_of(path: Path) -> tuple[int, int]:
    """From the file's header; 0×0 if that cannot be read."""
    try:
        with _opening(path), Image.open(path, formats=FORMATS) as image:
            return _labelled_size(image, (0, 0))[0]
    except BrokenImage:
        return 0, 0


def thumbnail_of(image: Image.Image, turn: bool = False) -> np.ndarray:
    image.draft("RGB", (THUMBNAIL_SIDE, THUMBNAIL_SIDE * 2 // 3))
    image = (ImageOps.exif_transpose(image) if turn else image).convert("RGB")
    return np.asarray(image.resize((THUMBNAIL_SIDE, THUMBNAIL_SIDE), Image.Resampling.BILINEAR, reducing_gap=2.0))


def survey(path: Path, stated: tuple[int, int] = (0, 0)) -> Survey:
    """Raises unless the image decodes, and has the size that its labels state, if they state one."""
    with _opening(path):
        image, levels = _opened(data := path.read_bytes(), None)
        (size, turn) = _labelled_size(image, stated)
        as_is = levels is None and _orientation(image) == 1
        if all(stated) and stated != size:
            raise ValueError(f"it is {size[0]}×{size[1]}, but its labels say {stated[0]}×{stated[1]}")
        return Survey(size, bytes_digest(data), thumbnail_of(image, turn), levels, as_is)


def read_photo(path: Path, stated: tuple[int, int] = (0, 0), pixel_range: Range | None = None) -> Photo:
    """The image as shards store it: upright, with no rotation left to apply, and in 8 bits."""
    with _opening(path):
        image, levels = _opened(data := path.read_bytes(), pixel_range)
        size, turn = _labelled_size(image, stated)
        if levels:
            return Photo(encode_png(image), size)
        if _orientation(image) == 1:
            return Photo(data, size)
        upright = (ImageOps.exif_transpose(image) if turn else image).convert("RGB")
        upright.info.clear()
        if not isinstance(image, JpegImagePlugin.JpegImageFile) or image.mode != "RGB":
            return Photo(encode_png(upright), size)
        # With its own tables, a JPEG loses next to nothing by being saved again, and keeps about its size.
        sampling = JpegImagePlugin.get_sampling(image)
        file = io.BytesIO()
        upright.save(file, "JPEG", qtables=image.quantization, subsampling=sampling)
        return Photo(file.getvalue(), size)
