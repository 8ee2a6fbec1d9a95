"""Batches for a detector: real images, and a share of synthetic ones."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image

from detection.base.seeds import rng_for
from detection.data.geometry import Move, Window, covered, cropped, fitted, resized
from detection.data.images import decode
from detection.data.order import Stream, repeat_factors
from detection.data.record import Box, Corners, Record
from detection.data.settings import Augment, Blend, Jitter, Rule, Strong
from detection.data.shards import Shards
from detection.data.views import Example, mean_colour, mosaic, painted_out, view

KEEP_DECODED_BELOW = 256 * 2**20
"""A pool whose pixels take fewer bytes than this is decoded only once."""
SMALLEST_CROP = 0.6
MOSAIC_UNTIL = 0.85

Doubts = Mapping[str, Sequence[Corners]]
"""By synthetic image, the regions that an audit found wrong. A box among them loses its label."""


def without_doubts(record: Record, pixels: np.ndarray, regions: Sequence[Corners]) -> tuple[Record, np.ndarray]:
    """Doubted regions are painted out, so that any detector learns them neither as object nor as background."""
    doubted = {tuple(region) for region in regions}
    record = record.with_boxes([box for box in record.boxes if box.xyxy not in doubted])
    size = (pixels.shape[1], pixels.shape[0])
    doubtful = record.with_boxes([Box(0, region) for region in regions])
    mask = covered(pixels.shape, resized(doubtful, size).boxes, resized(record, size).boxes)
    return record, np.where(mask[..., None], pixels.mean(axis=(0, 1)).astype(np.uint8), pixels)


def _window(size: tuple[int, int], crop: float, rng: np.random.Generator) -> Window:
    """All of an image of this size or, with the chance `crop`, a random part of it."""
    if rng.random() >= crop:
        return (0, 0, *size)
    width, height = (round(side * rng.uniform(SMALLEST_CROP, 1)) for side in size)
    left = int(rng.integers(size[0] - width + 1))
    top = int(rng.integers(size[1] - height + 1))
    return left, top, left + width, top + height


def _jittered(example: Example, window: Window, size: tuple[int, int]) -> Example:
    if window == (0, 0, *size) == (0, 0, example.record.width, example.record.height):
        return example
    pixels = Image.fromarray(example.pixels).resize(size, Image.Resampling.BILINEAR, window)
    return Example(resized(cropped(example.record, window), size), np.array(pixels))


class Mix:
    """`mix(step)` is that step's batch: images scaled to `size`, and seen through a frame of `crop_size`.

    Under `equal` every arm has the same batch size, and every image gets the layouts' moves and all of `strong`.
    Under `paper` the batch grows by the synthetic images in it, and images are only flipped.
    """

    def __init__(
        self,
        real: Shards,
        synthetic: Shards | None,
        *,
        size: tuple[int, int],
        batch: int,
        rule: Rule,
        augment: Augment,
        seed: int,
        steps: float = math.inf,
        keep_aspect: bool = False,
        crop_size: tuple[int, int] | None = None,
        strong: Strong | None = None,
        blend: Blend | None = None,
        jitter: Jitter | None = None,
        repeat_threshold: float = 0.0,
        doubts: Doubts | None = None,
    ) -> None:
        blend = blend or Blend()
        extra = len(synthetic or ())
        self._parts = [part for part in (real, synthetic) if part]
        self._streams = [
            Stream(repeat_factors([part.header.only_things(r) for r in part.records], repeat_threshold), seed + at)
            for at, part in enumerate(self._parts)
        ]
        self._images = len(real) + extra
        self._share = blend.share_of(len(real), extra)
        self.batch = batch if rule == "equal" else round(batch / (1 - self._share))
        self._mixed_steps = steps * (1 - blend.real_finish)
        self._shift = augment.shift if rule == "equal" else (0.0, 0.0)
        self._flip = augment.flip
        self._strong = strong if strong and rule == "equal" else Strong()
        self._mosaic_steps = steps * MOSAIC_UNTIL
        self._size = size
        self._keep_aspect = keep_aspect
        self._frame = (min(crop_size[0], max(size)), min(crop_size[1], max(size))) if crop_size else size
        self._seed = seed
        self._jitter = jitter or Jitter()
        self._doubts = doubts or {}
        self._decoded: dict[tuple[int, int], Example] = {}

    def _example(self, which: int, row: int) -> Example:
        if (which, row) in self._decoded:
            return self._decoded[which, row]
        part = self._parts[which]
        record = part.header.only_things(part.records[row])
        size = fitted((record.width, record.height), self._size, self._keep_aspect)
        pixels = decode(part.image(row), size)
        if self._strong.hide_unlabelled and len(record.targets) < len(record.boxes):
            scaled = resized(record, size)
            regions = [box for box in scaled.boxes if not box.is_target]
            pixels = painted_out(pixels, regions, scaled.targets, mean_colour(pixels))
        record = record.with_boxes(record.targets)
        if which and record.id in self._doubts:
            record, pixels = without_doubts(record, pixels, self._doubts[record.id])
        example = Example(resized(record, size), pixels)
        if self._images * pixels.nbytes < KEEP_DECODED_BELOW:
            self._decoded[which, row] = example
        return example

    def _view(self, which: int, row: int, move: Move, step: int, place: int) -> Example:
        """A mosaic's other images are from the same pool, so that the synthetic share stays as it is set."""
        rng = rng_for("view", self._seed, step, place)
        if rng.random() >= self._strong.mosaic or step >= self._mosaic_steps:
            return view(self._example(which, row), self._frame, move, self._strong, rng)
        rows = [row, *self._streams[which].some(3, rng)]
        return mosaic([self._example(which, row) for row in rows], self._frame, self._flip, self._strong, rng)

    def _seen_before(self, step: int) -> tuple[int, int]:
        """How many real and synthetic images the earlier steps held."""
        synthetic = math.floor(min(step, self._mixed_steps) * self.batch * self._share + 1e-9)
        return step * self.batch - synthetic, synthetic

    def __call__(self, step: int, wanted: range | None = None) -> list[Example]:
        """Only the `wanted` places of the batch are loaded. Each image's moves are the same whichever those are."""
        rng = rng_for("moves", self._seed, step)
        scale = rng.uniform(min(self._jitter.scale), max(self._jitter.scale))
        size = (round(self._frame[0] * scale), round(self._frame[1] * scale))
        spans = zip(self._streams, self._seen_before(step), self._seen_before(step + 1), strict=False)
        rows = [(which, row) for which, (stream, start, stop) in enumerate(spans) for row in stream(start, stop)]
        batch = []
        for place, (which, row) in enumerate(rows):
            move = Move.random(rng, self._frame, self._flip, self._shift)
            window = _window(self._frame, self._jitter.crop, rng)
            if wanted is None or place in wanted:
                batch.append(_jittered(self._view(which, row, move, step, place), window, size))
        return batch
