"""Does a generator draw objects that can be recognised, where they were asked for? Pretrained features say.

A crop is compared with real crops of the training images: of objects, of the same objects reduced to blobs or
half out of their boxes, and of places with no object. So the check needs no detector, and suits any classes.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import cycle

import numpy as np
from PIL import Image

from detection.base.seeds import rng_for
from detection.data.geometry import clipped, corners, mapped, overlaps
from detection.data.record import Box
from geodiffusion.exemplars import Library

SIDE = 56
DETAIL = 28
"""No crop keeps more pixels a side than this, so that sharpness alone does not tell real from generated."""
BLOB = 3
MIN_SIDE = 12
"""A smaller object is little more than a blob itself. Such ones are judged only if there are few others."""
MARGIN = 0.1
MAX_PER_IMAGE = 8
MIN_IMAGES = 3
NO_OBJECT = -1

Embed = Callable[[np.ndarray], np.ndarray]
"""uint8 [n, SIDE, SIDE, 3] to features [n, D]."""


@dataclass(frozen=True)
class Sighting:
    """An object, real or asked for."""

    picture: Image.Image
    box: Box
    rows: frozenset[int]
    """The library's images that it has pixels of. It is not compared with those."""


@dataclass(frozen=True)
class Recognition:
    objects: int
    recognisable: float
    """The share that look most like a real object of their class."""
    in_place: float
    """The share that look more like a real object in its box than like one that is half a box away from it."""


def crop(picture: Image.Image, box: Box, detail: int = DETAIL) -> np.ndarray:
    x1, y1, x2, y2 = box.xyxy
    dx, dy = (MARGIN * (x2 - x1), MARGIN * (y2 - y1))
    window = clipped(Box(0, (x1 - dx, y1 - dy, x2 + dx, y2 + dy)), *picture.size).xyxy
    coarse = picture.resize((detail, detail), Image.Resampling.BILINEAR, window)
    return np.array(coarse.resize((SIDE, SIDE), Image.Resampling.BICUBIC))


def largest_first(sightings: Sequence[Sighting], count: int) -> list[Sighting]:
    """In their order, but with those that are too small to judge after the others."""
    sides = np.diff(corners([each.box for each in sightings]).reshape(-1, 2, 2), axis=1).min((1, 2), initial=np.inf)
    large = [each for each, side in zip(sightings, sides, strict=True) if side >= MIN_SIDE]
    return (large if len(large) >= count / 4 else [each for each in sightings if each.box.area > 0])[:count]


def _real_sightings(library: Library, count: int) -> list[Sighting]:
    rng = rng_for("recognition")
    found = []
    for row in rng.permutation(len(library.records)).tolist():
        boxes = library.images.header.only_things(library.records[row]).targets
        most = max(MAX_PER_IMAGE, 2 * count // len(library.records))
        found += [
            Sighting(library.picture(row), boxes[at], frozenset([row])) for at in rng.permutation(len(boxes))[:most]
        ]
        if len(found) >= 2 * count:
            break
    return largest_first([found[at] for at in rng.permutation(len(found))], count)


def _empty_places(library: Library, sightings: Iterable[Sighting]) -> list[Sighting]:
    """For each object, if it can be found, a box of its size that holds no object."""
    rng = rng_for("empty places")
    found = []
    for each in sightings:
        sides = np.subtract(each.box.xyxy[2:], each.box.xyxy[:2])
        starts = rng.random((8, 2)) * (each.picture.size - sides)
        places = np.concatenate([starts, starts + sides], 1)
        taken = overlaps(places, corners(library.records[min(each.rows)].boxes))[1].sum(1)
        if taken.min() < 0.25:
            found.append(Sighting(each.picture, Box(NO_OBJECT, tuple(places[taken.argmin()].tolist())), each.rows))
    return found


def _astray(box: Box, turn: int) -> Box:
    """Half its size away, in one of eight directions."""
    x1, y1, x2, y2 = box.xyxy
    across, down = np.round([np.cos(turn * np.pi / 4), np.sin(turn * np.pi / 4)])
    return mapped(box, 1, 1, across * (x2 - x1) / 2, down * (y2 - y1) / 2)


class Recogniser:
    def __init__(self, library: Library, embed: Embed, objects: int) -> None:
        """It knows twice `objects` real objects."""
        self._embed = embed
        self.real = _real_sightings(library, 2 * objects)
        blobs = self.real[:objects]
        empty = _empty_places(library, blobs)
        crops = [crop(each.picture, each.box) for each in (*self.real, *empty)]
        self._known = self._features([*crops, *(crop(each.picture, each.box, BLOB) for each in blobs)])
        self._astray = self._features([crop(each.picture, _astray(each.box, at)) for at, each in enumerate(self.real)])
        self._labels = np.array([each.box.label for each in self.real] + [NO_OBJECT] * (len(empty) + len(blobs)))
        self._rows = np.array([min(each.rows) for each in (*self.real, *empty, *blobs)])

    def _features(self, crops: Sequence[np.ndarray]) -> np.ndarray:
        features = self._embed(np.stack(crops))
        return np.asarray(features / np.linalg.norm(features, axis=1, keepdims=True))

    def _comparable(self, sighting: Sighting) -> np.ndarray:
        return ~np.isin(self._rows, list(sighting.rows))

    def _images_of(self, label: int) -> set[int]:
        return set(self._rows[self._labels == label].tolist())

    def real_like(self, sightings: Sequence[Sighting]) -> list[Sighting]:
        """Real objects of the same classes. A rare class is harder to recognise, and is generated more often."""
        pools = {label: cycle([each for each in self.real if each.box.label == label]) for label in set(self._labels)}
        return [next(pools[each.box.label]) for each in sightings if each.box.label in pools]

    def judge(self, sightings: Sequence[Sighting]) -> Recognition | None:
        """An object is judged only if its class is known from several other images. None if no object is."""
        sightings = [each for each in sightings if len(self._images_of(each.box.label) - each.rows) >= MIN_IMAGES]
        if not sightings:
            return None
        features = self._features([crop(each.picture, each.box) for each in sightings])
        comparable = np.stack(list(map(self._comparable, sightings)))
        likeness = np.where(comparable, features @ self._known.T, -1)
        to_astray = np.where(comparable[:, : len(self.real)], features @ self._astray.T, -1)
        recognisable = self._labels[likeness.argmax(1)] == [each.box.label for each in sightings]
        in_place = likeness[:, : len(self.real)].max(1) > to_astray.max(1)
        return Recognition(len(sightings), float(recognisable.mean()), float(in_place.mean()))
