"""Edits of a real image with exemplars: objects swapped for others, and objects added where such objects stand."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from detection.data.geometry import corners, overlaps
from detection.data.placing import MAX_OVERLAP, class_odds
from detection.data.record import Box, Record
from detection.data.settings import Placing
from geodiffusion.exemplars import MAX_HIDDEN, Exemplar, Library, hidden_shares

TRIES = 24
SIZE_JITTER = 0.15
GROUND_JITTER = 0.1
"""How far, in its own heights, an added object may stand from its neighbour's ground line."""
REACH = 3.0
"""And how far to the side, in their widths."""
MAX_MISFIT = 2.0
MAX_SWAPS = 8
MAX_PAIRED_IMAGES = 2000


@dataclass(frozen=True)
class Edit:
    box: Box
    exemplar: Exemplar
    replaces: Box | None = None


def _height(box: Box) -> float:
    return max(box.xyxy[3] - box.xyxy[1], 1.0)


def class_heights(records: Sequence[Record], classes: int) -> np.ndarray:
    """Each class's height beside the others', as a logarithm.

    Two objects that stand on one line of an image are about equally far away, so their heights compare as the objects'
    own do. With few such pairs, a class's median height counts for more.
    """
    heights: list[list[float]] = [[] for _ in range(classes)]
    links = np.eye(classes)
    sums = np.zeros(classes)
    for record in records[:MAX_PAIRED_IMAGES]:
        for box in record.targets:
            heights[box.label].append(np.log(_height(box)))
        for a, b in combinations(record.targets[:64], 2):
            if a.label != b.label and abs(a.xyxy[3] - b.xyxy[3]) < 0.25 * min(_height(a), _height(b)):
                links[np.ix_([a.label, b.label], [a.label, b.label])] += [[1, -1], [-1, 1]]
                sums[[a.label, b.label]] += np.log(_height(a) / _height(b)) * np.array([1, -1])
    return np.linalg.solve(links, sums + [np.median(each or [0.0]) for each in heights])


class Editor:
    def __init__(self, library: Library, settings: Placing, aim: Mapping[str, float]) -> None:
        self._library = library
        self._header = header = library.images.header
        self._added = settings.added
        self._labels = list(library.objects)
        self._odds = class_odds({label: len(some) for label, some in library.objects.items()}, header, settings, aim)
        self._heights = class_heights(list(map(header.only_things, library.records)), len(header.things))

    def _beside(
        self, label: int, neighbours: Sequence[Box], some: Sequence[Exemplar], rng: np.random.Generator
    ) -> np.ndarray:
        """For each exemplar, a box [n, 4] on a neighbour's ground line, of the size that the class has there."""
        chosen = [neighbours[at] for at in rng.integers(len(neighbours), size=len(some))]
        x1, y1, x2, y2 = corners(chosen).T
        left, top, right, bottom = corners([each.box for each in some]).T
        ratios = self._heights[label] - self._heights[[box.label for box in chosen]]
        heights = (y2 - y1) * np.exp(ratios + rng.uniform(-SIZE_JITTER, SIZE_JITTER, len(some)))
        widths = heights * (right - left) / (bottom - top)
        middles = (x1 + x2) / 2 + rng.uniform(-REACH, REACH, len(some)) * (x2 - x1 + widths) / 2
        ground = y2 + rng.uniform(-GROUND_JITTER, GROUND_JITTER, len(some)) * heights
        return np.stack([middles - widths / 2, ground - heights, middles + widths / 2, ground], 1).round()

    def _addition(self, label: int, row: int, among: Sequence[Box], rng: np.random.Generator) -> Edit | None:
        """The best of several places. In an image with no object, the exemplars' own places are the guide."""
        record = self._header.only_things(self._library.records[row])
        if not (pool := self._library.candidates(label, rng)):
            return None
        some = [pool[at % len(pool)] for at in range(TRIES)]
        xyxy = self._beside(label, record.targets or [each.box for each in pool], some, rng)
        inside = (xyxy[:, :2] >= 0).all(1) & (xyxy[:, 2:] <= [record.width, record.height]).all(1)
        hides = np.maximum(overlaps(xyxy, corners(among))[1], overlaps(corners(among), xyxy)[1].T).max(1, initial=0)
        fits = np.flatnonzero(inside & (hides <= MAX_OVERLAP) & (xyxy[:, 2:] - xyxy[:, :2] >= 4).all(1))
        if not len(fits):
            return None
        misfit = self._library.misfit([some[at] for at in fits], xyxy[fits], row)
        best = fits[misfit.argmin()]
        return Edit(Box(label, tuple(xyxy[best].tolist())), some[best]) if misfit.min() <= MAX_MISFIT else None

    def _swap(self, box: Box, row: int, rng: np.random.Generator) -> Edit | None:
        exemplar = self._library.best_for(box, row, rng)
        if exemplar is None or self._library.misfit([exemplar], corners([box]), row)[0] > MAX_MISFIT:
            return None
        return Edit(Box(box.label, box.xyxy, corners_3d=box.corners_3d), exemplar, box)

    def edits(self, row: int, swapped: float, rng: np.random.Generator, first: int | None = None) -> list[Edit]:
        """`swapped` is the share of the clear objects that give way to another of their class. One of the class
        `first` is added before any other or, where there is no room, swapped in."""
        record = self._header.only_things(self._library.records[row])
        edits = list[Edit]()
        count = self._added if self._odds.sum() else 0
        labels = rng.choice(self._labels, count, p=self._odds / self._odds.sum()).tolist() if count else []
        for label in labels if first is None else [first, *labels[1:]]:
            edit = self._addition(label, row, [*record.boxes, *(each.box for each in edits)], rng)
            edits += [edit] if edit else []
        clear = [
            box for box, hidden in zip(record.boxes, hidden_shares(record.boxes), strict=True) if hidden <= MAX_HIDDEN
        ]
        order = [clear[at] for at in rng.permutation(len(clear)) if clear[at].is_target and clear[at].area >= 16]
        chosen = [box for box in order if rng.random() < swapped]
        if first is not None and all(edit.box.label != first for edit in edits):
            chosen = list(dict.fromkeys([box for box in order if box.label == first][:1] + chosen))
        swaps = (self._swap(box, row, rng) for box in (chosen or order[: bool(swapped and not edits)])[:MAX_SWAPS])
        return [*edits, *filter(None, swaps)]
