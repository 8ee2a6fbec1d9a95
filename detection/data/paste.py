"""Copy-paste, a cheap rival of the generator: real objects pasted into other real images."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

import numpy as np
from PIL import Image

from detection.base.seeds import rng_for
from detection.data.geometry import MIN_VISIBLE, clipped, fitted, mapped, resized
from detection.data.images import decode, encode_jpeg
from detection.data.placing import Bank, Donor
from detection.data.record import Box, Record
from detection.data.settings import Placing
from detection.data.shards import Shards

SIZE_JITTER = 0.3
FEATHER = 0.1
"""A patch fades out over this share of its shorter side, half of it inside the box and half outside."""


def _feathered(width: int, height: int, ramp: int) -> Image.Image:
    across, down = (np.minimum(np.arange(side), np.arange(side)[::-1]) + 0.5 for side in (width, height))
    return Image.fromarray((np.minimum.outer(down, across) / ramp * 255).clip(0, 255).astype(np.uint8))


class Paster:
    def __init__(
        self, real: Shards, size: tuple[int, int], settings: Placing, draw: int, keep_aspect: bool = False
    ) -> None:
        self._draw = draw
        self._records = [resized(each, fitted((each.width, each.height), size, keep_aspect)) for each in real.records]
        self._things = len(real.header.things)
        self._bank = Bank(self._records, real.header, None, settings, size_jitter=SIZE_JITTER)

        @lru_cache(maxsize=32)
        def picture(index: int) -> Image.Image:
            return Image.fromarray(decode(real.image(index), (self._records[index].width, self._records[index].height)))

        self._picture = picture

    def _paste(self, image: Image.Image, donor: Donor, place: Box, mirror: bool) -> list[Box]:
        """Returns the labels of the object, and of any neighbours that come along inside its box."""
        x1, y1, x2, y2 = map(round, place.xyxy)
        if x2 <= x1 or y2 <= y1:
            return []
        left, top, right, bottom = donor.box.xyxy
        sx = (x2 - x1) / (right - left) * (-1 if mirror else 1)
        sy = (y2 - y1) / (bottom - top)
        dx = -sx * (right if mirror else left)
        dy = -sy * top
        source = self._picture(donor.image)
        room = min(left, top, source.width - right, source.height - bottom) * min(abs(sx), sy)
        margin = int(min(FEATHER / 2 * min(x2 - x1, y2 - y1) + 0.5, room * 0.999))
        window = (left - margin / abs(sx), top - margin / sy, right + margin / abs(sx), bottom + margin / sy)
        patch = source.resize((x2 - x1 + 2 * margin, y2 - y1 + 2 * margin), Image.Resampling.BICUBIC, window)
        if mirror:
            patch = patch.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        image.paste(patch, (x1 - margin, y1 - margin), _feathered(*patch.size, max(2 * margin, 1)))
        boxes = []
        for box in (mapped(box, sx, sy, dx, dy) for box in self._records[donor.image].boxes):
            inside = clipped(box, x2 - x1, y2 - y1)
            if box.label < self._things and inside.area > 0 and inside.area >= MIN_VISIBLE * box.area:
                boxes.append(mapped(replace(inside, annotated_area=None), 1, 1, x1, y1))
        return boxes

    def copies(self, index: int, count: int) -> Iterator[tuple[Record, bytes]]:
        """`count` versions of one real image, each with its own labels and those of what was pasted."""
        source = self._records[index]
        for copy in range(count):
            rng = rng_for("paste", self._draw, source.id, copy)
            image = self._picture(index).copy()
            boxes = list(source.boxes)
            sources = [source.id]
            for donor, box in self._bank.additions(source.boxes, rng, image.size):
                boxes += self._paste(image, donor, box, rng.random() < 0.5)
                sources.append(self._records[donor.image].id)
            id = f"pasted/{source.id}/{copy}"
            made = replace(source, id=id, boxes=tuple(boxes), source_id=None, file_name=None, source_layout=source.id)
            made = replace(made, origin="pasted", sources=tuple(dict.fromkeys(sources)), real_share=1.0)
            yield made, encode_jpeg(image)
