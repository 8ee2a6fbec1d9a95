"""Exemplars: the real objects that a generator may be shown, and the real scenes that it may draw into."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from detection.base.seeds import seed_for
from detection.data.geometry import corners, fitted, overlaps, resized
from detection.data.images import decode, encode_jpeg
from detection.data.record import Box, Record
from detection.data.shards import Shards, shard_path, write_shard
from geodiffusion.masks import object_mask

MAX_HIDDEN = 0.3
"""An object is clear if other boxes cover no more than this share of its box."""
CANDIDATES = 8
THUMBNAIL = 48
KEEP_DECODED_PIXELS = 64e6
MAX_STORED = 200
"""The most images that a checkpoint carries."""


@dataclass(frozen=True)
class Exemplar:
    image: int
    box: Box


def hidden_shares(boxes: Sequence[Box]) -> np.ndarray:
    """For each box, about how much of it the others cover."""
    _, shares = overlaps(corners(boxes), corners(boxes))
    return np.asarray(shares.sum(1) - shares.diagonal())


class Library:
    """Real images, scaled to fit `size`. All the real pixels that a generator's images hold come from here."""

    def __init__(self, images: Shards, size: tuple[int, int]) -> None:
        self.images = images
        self.records = [resized(each, fitted((each.width, each.height), size)) for each in images.records]
        self.rows = {record.id: row for row, record in enumerate(self.records)}
        self.picture = lru_cache(max(int(KEEP_DECODED_PIXELS / (size[0] * size[1])), 8))(self._picture)
        self.mask = lru_cache(100_000)(self._mask)
        self.around = lru_cache(100_000)(self._around)
        self.colour = lru_cache(100_000)(self._colour)
        self._sums = cache(self._thumbnail_sums)

    def _picture(self, row: int) -> Image.Image:
        return Image.fromarray(decode(self.images.image(row), (self.records[row].width, self.records[row].height)))

    def _mask(self, exemplar: Exemplar) -> np.ndarray:
        return object_mask(self.picture(exemplar.image), exemplar.box)

    def _colour(self, exemplar: Exemplar) -> np.ndarray:
        """The mean of the middle of its box, in Lab."""
        small = np.array(self.picture(exemplar.image).resize((8, 8), Image.Resampling.BOX, exemplar.box.xyxy))
        return np.asarray(cv2.cvtColor(small[1:-1, 1:-1] / np.float32(255), cv2.COLOR_RGB2Lab).mean((0, 1)))

    def _thumbnail_sums(self, row: int) -> np.ndarray:
        return np.asarray(cv2.integral(np.array(self.picture(row).resize((THUMBNAIL,) * 2, Image.Resampling.BOX))))

    def _around(self, exemplar: Exemplar) -> np.ndarray:
        return self.surroundings(exemplar.image, corners([exemplar.box]))[0]

    def surroundings(self, row: int, xyxy: np.ndarray) -> np.ndarray:
        """For boxes [n, 4]: the mean colours [n, 3, 3], from 0 to 1, of the strips above, beside and below each."""
        record = self.records[row]
        x1, y1, x2, y2 = (xyxy * THUMBNAIL / ([record.width, record.height] * 2)).T
        dx, dy = (x2 - x1) / 2, (y2 - y1) / 2
        strips = np.array([[x1, y1 - dy, x2, y1], [x1 - dx, y1, x1, y2], [x2, y1, x2 + dx, y2], [x1, y2, x2, y2 + dy]])
        left, top = strips[:, :2].round().clip(0, THUMBNAIL - 1).astype(int).transpose(1, 0, 2)
        right, bottom = strips[:, 2:].round().astype(int).transpose(1, 0, 2).clip([left + 1, top + 1], THUMBNAIL)
        sums = self._sums(row)
        totals = sums[bottom, right] - sums[top, right] - sums[bottom, left] + sums[top, left]
        above, before, after, below = totals / (255 * (right - left) * (bottom - top))[..., None]
        return np.stack([above, (before + after) / 2, below], 1)

    def _is_cut(self, exemplar: Exemplar) -> bool:
        x1, y1, x2, y2 = exemplar.box.xyxy
        record = self.records[exemplar.image]
        return min(x1, y1, record.width - x2, record.height - y2) <= 0.5

    @cached_property
    def _sorted(self) -> dict[int, dict[tuple[bool, bool], list[Exemplar]]]:
        """By class, and then by whether the frame cuts them and whether other objects hide them."""
        found: dict[int, dict[tuple[bool, bool], list[Exemplar]]] = defaultdict(lambda: defaultdict(list))
        for row, record in enumerate(map(self.images.header.only_things, self.records)):
            for box, hidden in zip(record.boxes, hidden_shares(record.boxes), strict=True):
                if box.is_target and np.subtract(box.xyxy[2:], box.xyxy[:2]).min() >= 2:
                    exemplar = Exemplar(row, box)
                    found[box.label][self._is_cut(exemplar), bool(hidden > MAX_HIDDEN)].append(exemplar)
        return dict(sorted(found.items()))

    @cached_property
    def objects(self) -> dict[int, list[Exemplar]]:
        """By class: those that are whole and clear or, of a class that has none, the best that there are."""
        return {label: kinds[min(kinds)] for label, kinds in self._sorted.items()}

    def candidates(self, label: int, rng: np.random.Generator, replaced: Exemplar | None = None) -> list[Exemplar]:
        """A few of a class. A rare class gets fewer, so that the best fit is not always the same object.

        An object that the frame cuts may be `replaced` by another that it cuts.
        """
        pool = self.objects.get(label, [])
        if pool and replaced and self._is_cut(replaced):
            pool = pool + self._sorted[label].get((True, False), [])
        count = min(CANDIDATES, len(pool) // 3 + 1) if pool else 0
        return [pool[at] for at in rng.integers(max(len(pool), 1), size=count) if pool[at] != replaced]

    def misfit(self, exemplars: Sequence[Exemplar], xyxy: np.ndarray, row: int | None) -> np.ndarray:
        """How ill each exemplar suits its box of [n, 4]: by the stretch, the change of size and, in a scene of the
        library, the colours around it. Those tell road from sky, and night from day."""
        own = corners([each.box for each in exemplars])
        scales = np.log((xyxy[:, 2:] - xyxy[:, :2]) / (own[:, 2:] - own[:, :2]))
        costs = 2 * np.abs(scales[:, 0] - scales[:, 1]) + np.maximum(
            1.5 * scales.mean(1), -0.7 * scales.mean(1) - 0.2
        ).clip(0)
        if row is None:
            return np.asarray(costs)
        differences = np.abs(self.surroundings(row, xyxy) - [self.around(each) for each in exemplars]).mean(2)
        return np.asarray(costs + differences @ [1.0, 2.0, 4.0])

    def best_for(self, box: Box, row: int | None, rng: np.random.Generator) -> Exemplar | None:
        """Another object of the box's class. None if there is none."""
        if not (some := self.candidates(box.label, rng, None if row is None else Exemplar(row, box))):
            return None
        return some[int(self.misfit(some, corners([box] * len(some)), row).argmin())]

    def scene_for(self, layout: Record, rng: np.random.Generator) -> int:
        """For a layout that comes with no image: of a few scenes like it, the one with the least to erase."""

        def differences(row: int) -> int:
            record = self.records[row]
            unlike = [getattr(layout, key) not in (None, getattr(record, key)) for key in ("view", "time", "weather")]
            return sum(unlike) + ((record.width < record.height) != (layout.width < layout.height))

        alike = sorted(rng.permutation(len(self.records))[:MAX_STORED].tolist(), key=differences)[: CANDIDATES // 2]
        return int(min(alike, key=lambda row: (differences(row), sum(box.area for box in self.records[row].boxes))))

    def write(self, folder: Path) -> None:
        """Store some of the images, with some objects of every class, for drawing outside a workspace."""
        needed = {each.image for objects in self.objects.values() for each in objects[:2]}
        order = sorted(range(len(self.records)), key=lambda row: (row not in needed, seed_for(self.records[row].id)))
        rows = sorted(order[: max(MAX_STORED, len(needed))])
        images = ((self.records[row], encode_jpeg(self.picture(row))) for row in rows)
        write_shard(shard_path(folder, "train", 0), self.images.header, images)
