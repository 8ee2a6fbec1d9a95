"""What a reader returns: a dataset's labels, and where its images are."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from detection.base.errors import InputError
from detection.data.record import Box, Category, Record

SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "minival"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


@dataclass(frozen=True)
class Entry:
    split: str
    record: Record
    """Its size is what the annotation states, or 0×0. Its boxes are corners, not yet clipped."""
    path: Path | None
    """None if the image is missing."""
    relative: bool = False
    """The boxes are in fractions of the image, not in pixels."""


@dataclass
class Source:
    format: str
    categories: list[Category]
    entries: list[Entry] = field(default_factory=list)
    dropped: Counter[str] = field(default_factory=Counter)
    notes: Counter[str] = field(default_factory=Counter)
    skipped: list[str] = field(default_factory=list)
    """The names of missing and broken images, if the user asked to go on without them."""
    unpacked: Any = field(default=None, compare=False)
    """The temporary folder that holds the images of a zip or of Parquet files, for as long as this source lives."""


@lru_cache(maxsize=4096)
def split_named_in(path: str) -> str | None:
    """The split that a path such as `annotations/instances_val2017.json` names; the innermost wins."""
    words = re.findall(r"[a-z]+", path.lower())
    return next((SPLIT_WORDS[word] for word in reversed(words) if word in SPLIT_WORDS), None)


def number(value: Any) -> float:
    """A finite number, which labelling tools may write as text."""
    if not math.isfinite(result := float(value)):
        raise ValueError(f"{value!r} is not a finite number")
    return result


def class_name(written: Any) -> str:
    return unicodedata.normalize("NFC", str(written).strip())


def labels_for(names: Iterable[str]) -> dict[str, int]:
    """For a format that does not number its classes."""
    return {name: label for label, name in enumerate(sorted(set(names)))}


def ignored_region(xyxy: tuple[float, float, float, float], labels: Iterable[int]) -> list[Box]:
    """A place where no detection of these classes counts. Scores know only regions of one class, so each gets one."""
    return [Box(label, xyxy, crowd=True, ignore=True) for label in labels]


def placed_at(record: Record, path: Path | None, root: Path) -> Record:
    """A found image's id is its path in the dataset."""
    return replace(record, id="/".join(path.parts[len(root.parts) :])) if path else record


@contextmanager
def reading(path: object, form: str) -> Iterator[None]:
    """Turn whatever a malformed file raises into one line that names it."""
    try:
        yield
    except KeyError as error:
        raise InputError(f"{path} is not a whole {form} file: {error} is missing") from None
    except (ValueError, TypeError, AttributeError, IndexError, OverflowError) as error:
        raise InputError(f"{path} is not valid {form}: {error}") from None
