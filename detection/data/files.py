"""Writes that a crash cannot tear: a file gets its name only once it is whole."""

import json
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from detection.data.errors import InputError


@contextmanager
def by_rename(path: Path) -> Iterator[Path]:
    """Yield a temporary path that becomes `path` if the block ends without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        yield partial
        with partial.open("rb") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with by_rename(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="")


def write_json(path: Path, value: Any, indent: int | None = 2) -> None:
    write_text(path, json.dumps(value, indent=indent, ensure_ascii=False, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


@contextmanager
def new_folder(out: Path, replaceable: Callable[[Path], bool] = lambda _: False) -> Iterator[Path]:
    """Yield a folder that becomes `out` if the block ends well. `out` may hold nothing, unless it is `replaceable`."""
    if out.exists() and (not out.is_dir() or any(out.iterdir()) and not replaceable(out)):
        raise InputError(f"{out} exists and is not an empty folder")
    target = out.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".partial-") as scratch:
        (folder := Path(scratch, "new")).mkdir()
        yield folder
        if not target.exists():
            folder.replace(target)
            return
        # The folder itself stays: it may be a shell's current one.
        for old in list(target.iterdir()) if replaceable(target) else ():
            old.replace(Path(scratch, f"old-{old.name}"))
        for part in list(folder.iterdir()):
            part.rename(target / part.name)
