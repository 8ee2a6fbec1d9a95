"""What a reader finds in a dataset, before any image is opened."""

import math
import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any

from detection.data.record import Category, Record

SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "minival"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


@dataclass(frozen=True)
class Entry:
    split: str
    record: Record
    """Its size is what the annotation states, or 0×0. Its boxes are as written."""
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


def split_named_in(path: PurePath) -> str | None:
    """The split that a path such as `annotations/instances_val2017.json` names; the innermost wins."""
    words = re.findall(r"[a-z]+", path.as_posix().lower())
    return next((SPLIT_WORDS[word] for word in reversed(words) if word in SPLIT_WORDS), None)


def number(value: Any) -> float:
    """A finite number, which labelling tools may write as text."""
    if not math.isfinite(result := float(value)):
        raise ValueError(f"{value!r} is not a finite number")
    return result
