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
EXEMPLARS_TRIED = 2
"""With more, the few exemplars that fit anywhere would be in most images."""
SIZE_JITTER = 0.15
GROUND_JITTER = 0.1
"""How far, in its own heights, an added object may stand from its neighbour's ground line."""
REACH = 3.0
"""And how far to the side, in their widths."""
SWAP_REACH = 0.2
MIN_COVER = 0.4
"""An object is not swapped for one that covers less of its box, as the rest would be a smear."""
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

    def _places(
        self, label: int, neighbours: Sequence[Box], some: Sequence[Exemplar], reach: float, rng: np.random.Generator
    ) -> np.ndarray:
        """For each exemplar, a box [n, 4] on a neighbour's ground line, of the size that the class has there."""
        chosen = [neighbours[at] for at in rng.integers(len(neighbours), size=len(some))]
        x1, y1, x2, y2 = corners(chosen).T
        left, top, right, bottom = corners([each.box for each in some]).T
        ratios = self._heights[label] - self._heights[[box.label for box in chosen]]
        heights = (y2 - y1) * np.exp(ratios + rng.uniform(-SIZE_JITTER, SIZE_JITTER, len(some)))
        widths = heights * (right - left) / (bottom - top)
        middles = (x1 + x2) / 2 + rng.uniform(-reach, reach, len(some)) * (x2 - x1 + widths) / 2
        ground = y2 + rng.uniform(-GROUND_JITTER, GROUND_JITTER, len(some)) * heights
        return np.stack([middles - widths / 2, ground - heights, middles + widths / 2, ground], 1).round()

    def _placed(
        self, label: int, row: int, among: Sequence[Box], rng: np.random.Generator, replaces: Box | None = None
    ) -> Edit | None:
        """At the best of several places: where the object that it `replaces` stood, or else beside any. In an image
        with no object, the exemplars' own places are the guide."""
        record = self._header.only_things(self._library.records[row])
        if not (pool := self._library.candidates(label, rng)[:EXEMPLARS_TRIED]):
            return None
        some = [pool[at % len(pool)] for at in range(TRIES)]
        neighbours = [replaces] if replaces else record.targets or [each.box for each in pool]
        xyxy = self._places(label, neighbours, some, SWAP_REACH if replaces else REACH, rng)
        others = corners([box for box in among if box is not replaces])
        inside = (xyxy[:, :2] >= 0).all(1) & (xyxy[:, 2:] <= [record.width, record.height]).all(1)
        hides = np.maximum(overlaps(xyxy, others)[1], overlaps(others, xyxy)[1].T).max(1, initial=0)
        if replaces:
            inside &= overlaps(corners([replaces]), xyxy)[1][0] >= MIN_COVER
        fits = np.flatnonzero(inside & (hides <= MAX_OVERLAP) & (xyxy[:, 2:] - xyxy[:, :2] >= 4).all(1))
        if not len(fits):
            return None
        misfit = self._library.misfit([some[at] for at in fits], xyxy[fits], row)
        best = fits[misfit.argmin()]
        edit = Edit(Box(label, tuple(xyxy[best].tolist())), some[best], replaces)
        return edit if misfit.min() <= MAX_MISFIT else None

    def _in_its_box(self, box: Box, row: int, rng: np.random.Generator) -> Edit | None:
        exemplar = self._library.best_for(box, row, rng)
        if exemplar is None or self._library.misfit([exemplar], corners([box]), row)[0] > MAX_MISFIT:
            return None
        return Edit(Box(box.label, box.xyxy, corners_3d=box.corners_3d), exemplar, box)

    def _label(self, rng: np.random.Generator) -> int:
        return int(rng.choice(self._labels, p=self._odds / self._odds.sum()))

    def edits(self, row: int, swapped: float, rng: np.random.Generator, first: int | None = None) -> list[Edit]:
        """`swapped` is the share of the clear objects that give way to another: half of them, if objects are added at
        all, to one of a class that is chosen as theirs are. An object of the class `first` comes before any other."""
        record = self._header.only_things(self._library.records[row])
        edits = list[Edit]()
        shares = zip(record.boxes, hidden_shares(record.boxes), strict=True)
        clear = [box for box, hidden in shares if hidden <= MAX_HIDDEN and box.is_target and box.area >= 16]
        clear = [clear[at] for at in rng.permutation(len(clear))]
        adds = self._added if self._odds.sum() else 0

        def place(label: int, replaces: Box | None = None) -> Edit | None:
            return self._placed(label, row, [*record.boxes, *(each.box for each in edits)], rng, replaces)

        if first is not None:
            edits += filter(None, [place(first) or (place(first, clear.pop()) if clear else None)])
        for _ in range(adds):
            edits += filter(None, [place(self._label(rng))])
        chosen = [box for box in clear if rng.random() < swapped][:MAX_SWAPS]
        for box in chosen + [box for box in clear if box not in chosen] * bool(swapped):
            if box in chosen or not edits:  # An image with no edit would be lost, so others are tried.
                other = place(self._label(rng), box) if adds and rng.random() < 0.5 else None
                edits += filter(None, [other or self._in_its_box(box, row, rng)])
        return edits
