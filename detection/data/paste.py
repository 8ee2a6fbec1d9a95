"""Copy-paste, a cheap rival of the generator: real objects pasted into other real images."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

from PIL import Image

from detection.base.seeds import rng_for
from detection.data.geometry import resized
from detection.data.images import decode, encode_png
from detection.data.placing import Bank
from detection.data.record import Record
from detection.data.settings import Placing
from detection.data.shards import Shards


class Paster:
    def __init__(self, real: Shards, size: tuple[int, int], settings: Placing, draw: int) -> None:
        self._real = real
        self._size = size
        self._draw = draw
        self._bank = Bank(real.records, real.header, size, settings)
        self._picture = lru_cache(maxsize=64)(lambda index: Image.fromarray(decode(real.image(index), size)))

    def copies(self, index: int, count: int) -> Iterator[tuple[Record, bytes]]:
        """`count` versions of one real image, each with its own labels and those of what was pasted."""
        source = resized(self._real.records[index], self._size)
        for copy in range(count):
            image = self._picture(index).copy()
            boxes = list(source.boxes)
            for donor, box in self._bank.additions(source.boxes, rng_for("paste", self._draw, source.id, copy)):
                x1, y1, x2, y2 = map(round, box.xyxy)
                if x2 > x1 and y2 > y1:
                    patch = self._picture(donor.image).resize(
                        (x2 - x1, y2 - y1), Image.Resampling.BICUBIC, donor.box.xyxy
                    )
                    image.paste(patch, (x1, y1))
                    boxes.append(replace(box, xyxy=(x1, y1, x2, y2)))
            id = f"pasted/{source.id}/{copy}"
            made = replace(source, id=id, boxes=tuple(boxes), source_id=None, file_name=None, source_layout=source.id)
            yield replace(made, origin="pasted"), encode_png(image)
