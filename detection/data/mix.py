"""Batches for a detector, drawn from real images pooled with synthetic ones."""

from dataclasses import dataclass

import numpy as np

from detection.data.geometry import Move, resized
from detection.data.images import decode
from detection.data.order import batch_indices
from detection.data.record import Record
from detection.data.seeds import rng_for
from detection.data.settings import Augment, Rule
from detection.data.shards import Shards

KEEP_DECODED_BELOW = 256 * 2**20
"""A pool whose pixels take fewer bytes than this is decoded only once."""


@dataclass(frozen=True)
class Example:
    record: Record
    pixels: np.ndarray
    """[H, W, 3], uint8."""

    @property
    def id(self) -> str:
        return self.record.id


class Mix:
    """`mix(step)` is that step's batch: stretched to `size`, flipped and shifted.

    Under `equal` every arm has the same batch size, and every image gets the layouts' moves.
    Under `paper` the batch grows with the pool, and images are only flipped.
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
    ) -> None:
        self._pool = [(part, index) for part in (real, synthetic) if part for index in range(len(part))]
        self.batch = batch if rule == "equal" else round(batch * len(self._pool) / len(real))
        self._shift = augment.shift if rule == "equal" else (0.0, 0.0)
        self._flip, self._size, self._seed = augment.flip, size, seed
        self._decoded: dict[int, Example] = {}

    def _example(self, index: int) -> Example:
        if index in self._decoded:
            return self._decoded[index]
        part, row = self._pool[index]
        record = part.records[row]
        example = Example(resized(record.with_boxes(record.targets), self._size), decode(part.image(row), self._size))
        if len(self._pool) * example.pixels.nbytes < KEEP_DECODED_BELOW:
            self._decoded[index] = example
        return example

    def __call__(self, step: int) -> list[Example]:
        rng = rng_for("moves", self._seed, step)
        batch = []
        for index in batch_indices(len(self._pool), self.batch, self._seed, step):
            example, move = self._example(index), Move.random(rng, self._size, self._flip, self._shift)
            batch.append(Example(move.labels(example.record), move.pixels(example.pixels)))
        return batch
