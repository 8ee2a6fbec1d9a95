"""Does a generator draw objects that can be recognised, where they were asked for? Pretrained features say.

Linear probes learn, from real crops of the training images, to tell objects from the same objects reduced to blobs or
scrambled, from places with no object, and from objects that are half out of their boxes. So the check needs no
detector, and suits any classes.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from detection.base.seeds import rng_for
from detection.data.geometry import clipped, corners, mapped, overlaps
from detection.data.record import Box
from geodiffusion.exemplars import Library

SIDE = 84
DETAIL = 56
BLOB_DETAIL = (3, 6)
SCRAMBLED_DETAIL = (6, 20)
"""Ranges of the pixels a side that a crop keeps."""
TILES = 7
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
    """The share that look like a real object, and more like their own class than like most others."""
    in_place: float
    """The share that look like a real object in its box, and not like one that is half a box away from it."""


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


def _scrambled(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """An object's colours and textures with no shape, which is what a failed generator draws."""
    side = SIDE // TILES
    tiles = rng.permutation(pixels.reshape(TILES, side, TILES, side, 3).swapaxes(1, 2).reshape(-1, side, side, 3))
    mixed = Image.fromarray(tiles.reshape(TILES, TILES, side, side, 3).swapaxes(1, 2).reshape(SIDE, SIDE, 3))
    return crop(mixed, Box(0, (0, 0, SIDE, SIDE)), int(rng.integers(*SCRAMBLED_DETAIL)))


class _Probe:
    """Ridge regression between two sets of features, fitted for each question without the images that it comes from."""

    def __init__(self, yes: np.ndarray, no: np.ndarray, rows: Sequence[int]) -> None:
        self._features = np.concatenate([yes, no])
        self._answers = np.repeat([1.0, -1.0], [len(yes), len(no)])
        self._kernel = self._features @ self._features.T + np.eye(len(rows))
        self._rows = np.array(rows)

    def says_yes(self, features: np.ndarray, rows: frozenset[int]) -> bool:
        kept = ~np.isin(self._rows, list(rows))
        weights = np.linalg.solve(self._kernel[np.ix_(kept, kept)], self._answers[kept])
        return bool(self._features[kept] @ features @ weights > 0)


class Recogniser:
    def __init__(self, library: Library, embed: Embed, objects: int) -> None:
        """It knows up to twice `objects` real objects."""
        self._embed = embed
        self.real = real = _real_sightings(library, 2 * objects)
        self._labels = np.array([each.box.label for each in real])
        self._rows = np.array([min(each.rows) for each in real])
        if not real:
            return
        rng = rng_for("junk")
        some = real[: len(real) * 3 // 8 + 1]
        empty = _empty_places(library, some)
        junk = [crop(each.picture, each.box) for each in empty]
        junk += [crop(each.picture, each.box, int(rng.integers(*BLOB_DETAIL))) for each in some]
        junk += [_scrambled(crop(each.picture, each.box), rng) for each in some]
        astray = [crop(each.picture, _astray(each.box, at)) for at, each in enumerate(real)]
        self._known = self._features([crop(each.picture, each.box) for each in real])
        rows = [min(each.rows) for each in (*real, *empty, *some, *some)]
        self._is_object = _Probe(self._known, self._features(junk), rows)
        self._is_in_place = _Probe(self._known, self._features(astray), [*self._rows] * 2)

    def _features(self, crops: Sequence[np.ndarray]) -> np.ndarray:
        features = self._embed(np.stack(crops))
        return np.asarray(features / np.linalg.norm(features, axis=1, keepdims=True))

    def _suits_its_class(self, features: np.ndarray, sighting: Sighting) -> bool:
        """Small objects of similar classes are hard to tell apart, so the nearer half of the classes will do. A class
        that is known from too few other images is not asked about."""
        kept = ~np.isin(self._rows, list(sighting.rows))
        own = self._labels[kept] == sighting.box.label
        if len(set(self._rows[kept][own])) < MIN_IMAGES:
            return True
        likeness = self._known[kept] @ features
        return len(set(self._labels[kept][likeness > likeness[own].max()])) < len(set(self._labels[kept])) / 2

    def real_like(self, sightings: Sequence[Sighting]) -> list[Sighting]:
        """As many real objects, of the same classes as far as they last. A rare class is harder to recognise, and is
        generated more often."""
        wanted = Counter(each.box.label for each in sightings)
        alike = list[Sighting]()
        others = list[Sighting]()
        for each in self.real:
            wanted[each.box.label] -= 1
            (alike if wanted[each.box.label] >= 0 else others).append(each)
        return [*alike, *others][: len(sightings)]

    def judge(self, sightings: Sequence[Sighting]) -> Recognition | None:
        """None if there is nothing to judge, or if the real objects are from too few images to learn from."""
        if not sightings or len(set(self._rows)) <= MIN_IMAGES:
            return None
        pairs = list(zip(self._features([crop(each.picture, each.box) for each in sightings]), sightings, strict=True))
        recognisable = [
            self._is_object.says_yes(own, each.rows) and self._suits_its_class(own, each) for own, each in pairs
        ]
        in_place = [self._is_in_place.says_yes(own, each.rows) for own, each in pairs]
        return Recognition(len(sightings), float(np.mean(recognisable)), float(np.mean(in_place)))
