"""Writes that a crash cannot tear: a file gets its name only once it is whole."""

import json
import os
import re
import shutil
import tempfile
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from detection.base.errors import InputError


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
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
    with atomic_write(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="")


def write_json(path: Path, value: Any, indent: int | None = 2) -> None:
    write_text(path, json.dumps(value, indent=indent, ensure_ascii=False, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def link_or_copy(source: str | Path, target: str | Path) -> None:
    try:
        os.link(source, target)
    except OSError:  # Another file system, or one without hard links.
        shutil.copy2(source, target)


def check_empty(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} exists and is not an empty folder")


@contextmanager
def new_folder(out: Path) -> Iterator[Path]:
    """Yield a folder that becomes `out` if the block ends well. `out` must hold nothing."""
    check_empty(out)
    target = out.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".partial-") as scratch:
        (folder := Path(scratch, "new")).mkdir()
        yield folder
        if not target.exists():
            folder.replace(target)
            return
        for part in list(folder.iterdir()):  # The folder itself stays: it may be a shell's current one.
            part.rename(target / part.name)


class Names:
    """File names that are safe on every system and in every format, made from users' names, and never twice."""

    def __init__(self) -> None:
        self._taken = set[str]()
        self._numbers = dict[str, int]()

    def stem(self, written: str) -> str:
        base = re.sub(r"\.(jpe?g|png|bmp|webp|tiff?)$", "", re.split(r"[/\\]", written)[-1], flags=re.IGNORECASE)
        plain = re.sub(r"[^\w+-]+", "_", unicodedata.normalize("NFC", base)).encode()[:150].decode(errors="ignore")
        stem = plain.lstrip("-+") or "image"
        number = self._numbers.get(stem, 1)
        while (name := stem if number == 1 else f"{stem}_{number}").casefold() in self._taken:
            number += 1
        self._numbers[stem] = number
        self._taken.add(name.casefold())
        return name
