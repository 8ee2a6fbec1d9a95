"""New arrangements that keep plausible places and sizes, for synthetic layouts and for copy-paste."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from detection.base.errors import InputError
from detection.data.geometry import mapped, resized
from detection.data.record import Box, Record
from detection.data.settings import Placing
from detection.data.shards import Header

MAX_OVERLAP = 0.25
TRIES = 12
SIZE_JITTER = 0.15
HEIGHT_JITTER = 0.25


@dataclass(frozen=True)
class Donor:
    """A real object: the index of its image, and its box and that image's height at the bank's size."""

    image: int
    box: Box
    image_height: int


def overlap(a: Box, b: Box) -> float:
    """The share of the smaller box that lies in the other."""
    (ax1, ay1, ax2, ay2) = a.xyxy
    (bx1, by1, bx2, by2) = b.xyxy
    shared = max(min(ax2, bx2) - max(ax1, bx1), 0) * max(min(ay2, by2) - max(ay1, by1), 0)
    return shared / max(min(a.area, b.area), 1e-9)


def class_odds(counts: Mapping[int, int], header: Header, settings: Placing, aim: Mapping[str, float]) -> np.ndarray:
    """How often each class of `counts` is added, up to a factor. `aim` has more factors, as `favour` does."""
    if unknown := settings.favour.keys() - set(header.class_names):
        raise InputError(f"favour names {min(unknown)!r}, which is no class of this dataset")
    names = [header.categories[label].name for label in counts]
    factors = [settings.favour.get(name, 1.0) * aim.get(name, 1.0) for name in names]
    return np.asarray(np.array(list(counts.values())) ** (1.0 - settings.rarity) * factors)


class Bank:
    """The whole objects of some real images. A placed one keeps about its size and its height in the frame,
    which perspective ties together, and slides sideways to where there is room."""

    def __init__(
        self,
        records: Sequence[Record],
        header: Header,
        size: tuple[int, int] | None,
        settings: Placing,
        min_area: float = 0,
        size_jitter: float = SIZE_JITTER,
        aim: Mapping[str, float] | None = None,
    ) -> None:
        """With no `size`, each record keeps its own, and `place` is told the frame."""
        self._size = size
        self._size_jitter = size_jitter
        self._added = settings.added
        self._header = header
        self._donors: dict[int, list[Donor]] = defaultdict(list)
        for image, record in enumerate(records):
            width, height = size or (record.width, record.height)
            for box in resized(header.only_things(record), (width, height)).targets:
                x1, y1, x2, y2 = box.xyxy
                whole = min(x1, y1, width - x2, height - y2) > 0.5
                if whole and box.area >= max(min_area * width * height, 4):
                    self._donors[box.label].append(Donor(image, box, height))
        self._labels = sorted(self._donors)
        wanted = {name for name, factor in settings.favour.items() if factor > 1}
        self.unmet_favours = len(wanted - {header.class_names[label] for label in self._labels})
        """Favoured classes of which these images hold no whole object."""
        self._odds = class_odds(
            {label: len(self._donors[label]) for label in self._labels}, header, settings, aim or {}
        )

    def place(
        self, label: int, among: Sequence[Box], rng: np.random.Generator, frame: tuple[int, int] | None = None
    ) -> tuple[Donor, Box] | None:
        """An object of the class and its new box, clear of the things `among`; None if there is no room."""
        width, height = frame or self._size or (0, 0)
        things = [box for box in among if self._header.categories[box.label].kind == "thing"]
        for _ in range(TRIES if label in self._donors else 0):
            donor = self._donors[label][rng.integers(len(self._donors[label]))]
            x1, y1, x2, y2 = donor.box.xyxy
            scale = 1 + rng.uniform(-self._size_jitter, self._size_jitter)
            across, down = (x2 - x1) * scale, (y2 - y1) * scale
            left = rng.uniform(0, 1) * (width - across)
            top = y2 * (height / donor.image_height) - down + rng.uniform(-HEIGHT_JITTER, HEIGHT_JITTER) * down
            box = mapped(donor.box, scale, scale, left - x1 * scale, top - y1 * scale)
            if across <= width and 0 <= top <= height - down and all(overlap(box, b) <= MAX_OVERLAP for b in things):
                return donor, Box(label, box.xyxy, corners_3d=box.corners_3d)
        return None

    def additions(
        self,
        among: Sequence[Box],
        rng: np.random.Generator,
        frame: tuple[int, int] | None = None,
        first: int | None = None,
    ) -> list[tuple[Donor, Box]]:
        """One of the class `first` is placed before the others."""
        placed = [found] if first is not None and (found := self.place(first, among, rng, frame)) else []
        for _ in range(self._added if self._odds.sum() else 0):
            label = int(rng.choice(self._labels, p=self._odds / self._odds.sum()))
            if found := self.place(label, [*among, *(box for _, box in placed)], rng, frame):
                placed.append(found)
        return placed
