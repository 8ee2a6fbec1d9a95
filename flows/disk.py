"""Tell a full disk from the many errors that it causes in SQLite, Prefect, DVC and torch."""

import errno
import os
import tempfile
from pathlib import Path

from detection.base.errors import InputError

PROBE_BYTES = 4 * 2**20
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def full_disk(folder: Path, cause: object) -> InputError:
    return InputError(f"the disk of {folder} is full, or over a quota ({cause}): make room, and run the same command")


def check_room(folder: Path) -> None:
    """Free space says nothing of quotas and limits, so this writes a file."""
    try:
        with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
            block = os.urandom(2**16)
            for _ in range(PROBE_BYTES // len(block)):
                file.write(block)
    except OSError as error:
        if error.errno in NO_ROOM:
            raise full_disk(folder, error.strerror) from None


def explain(error: BaseException, folder: Path) -> str | None:
    """One line for an error of the system, or for any error while the disk is full. None for a fault of our own."""
    folder = next(up for up in (folder.absolute(), *folder.absolute().parents) if up.is_dir())
    if isinstance(error, OSError) and error.errno in NO_ROOM:
        return str(full_disk(folder, error.strerror))
    if cause := next((os.strerror(code) for code in NO_ROOM if os.strerror(code) in str(error)), None):
        return str(full_disk(folder, cause))  # safetensors and SQLite raise types of their own.
    try:
        check_room(folder)
    except InputError as full:
        return str(full)
    return str(error) if isinstance(error, OSError) else None
