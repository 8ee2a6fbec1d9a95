"""A zip of a dataset, unpacked within limits."""

import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath, PureWindowsPath

from detection.base.errors import InputError
from detection.data.formats.folder import is_dataset_file

MAX_FILES = 2_000_000
MAX_BYTES = 500 * 2**30
FEW_BYTES = 256 * 2**20
MAX_RATIO = 100
"""Images hardly compress, and labels about tenfold."""


@contextmanager
def _opened(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        RuntimeError,
        UnicodeError,
    ) as error:  # zipfile raises RuntimeError for a password.
        raise InputError(f"{path} is not a readable zip: {error}") from None


def members(path: Path) -> dict[PurePosixPath, zipfile.ZipInfo]:
    """The files that a reader may open, by their place in the dataset. This refuses a zip that is past a limit."""
    with _opened(path) as archive:
        listed = archive.infolist()
    size = sum(each.file_size for each in listed)
    limit = max(FEW_BYTES, MAX_RATIO * path.stat().st_size)
    if len(listed) > MAX_FILES or size > min(limit, MAX_BYTES):
        raise InputError(
            f"{path} unpacks to {size // 2**20:,} MB in {len(listed):,} files: the limit is {MAX_RATIO} times a zip's "
            f"size, {MAX_BYTES // 2**30} GB and {MAX_FILES:,} files. If you trust it, unzip it and name the folder"
        )
    found = dict[PurePosixPath, zipfile.ZipInfo]()
    for each in listed:
        place = PurePosixPath(each.filename.replace("\\", "/"))
        if place.is_absolute() or ".." in place.parts or PureWindowsPath(each.filename).drive:
            raise InputError(f"{path} holds {each.filename!r}, whose path leads outside the dataset")
        hidden = any(part.startswith(".") or part == "__MACOSX" for part in place.parts)
        if hidden or each.is_dir() or not is_dataset_file(place.name):
            continue
        if found.setdefault(place, each).CRC != each.CRC:
            raise InputError(f"{path} holds two different files named {place}")
    return found


def unpack(path: Path, folder: Path) -> Path:
    """Returns the dataset's root: `folder`, or the one folder that holds everything in it."""
    wanted = members(path)
    if (size := sum(each.file_size for each in wanted.values())) > shutil.disk_usage(folder).free:
        raise InputError(f"{path} unpacks to {size // 2**20:,} MB, and the disk of {folder} has less free")
    with _opened(path) as archive:
        for place, each in wanted.items():
            (folder / place).parent.mkdir(parents=True, exist_ok=True)
            with archive.open(each) as packed, (folder / place).open("wb") as file:  # It stops at the stated size.
                shutil.copyfileobj(packed, file)
    inside = list(folder.iterdir())
    return inside[0] if len(inside) == 1 and inside[0].is_dir() else folder
