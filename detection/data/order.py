"""The order in which training sees its images."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from detection.base.seeds import rng_for
from detection.data.record import Record


@lru_cache(maxsize=4)
def _epoch(count: int, seed: int, epoch: int) -> np.ndarray:
    return rng_for("order", seed, epoch).permutation(count)


def indices(count: int, seed: int, start: int, stop: int) -> list[int]:
    """Places `start` to `stop` of endless shuffled epochs over `count` images."""
    return [int(_epoch(count, seed, at // count)[at % count]) for at in range(start, stop)]


def batch_indices(count: int, batch: int, seed: int, step: int) -> list[int]:
    """The batch of `step` in endless shuffled epochs over `count` images.

    It is a function of the step alone, so a resumed run has no loader state to restore.
    """
    return indices(count, seed, step * batch, (step + 1) * batch)


def images_by_class(records: Sequence[Record]) -> Counter[int]:
    return Counter(label for record in records for label in {box.label for box in record.targets})


def repeat_factors(records: Sequence[Record], threshold: float) -> list[float]:
    """LVIS's rule: an image is seen sqrt(threshold / f) times as often, f being its rarest class's share of images."""
    factor = {label: (threshold * len(records) / count) ** 0.5 for label, count in images_by_class(records).items()}
    return [max([1.0, *(factor[box.label] for box in record.targets)]) for record in records]


@lru_cache(maxsize=4)
def _repeated_epoch(factors: bytes, seed: int, epoch: int) -> np.ndarray:
    """Every epoch has the same length, and holds each image as often as its factor says, rounded up or down."""
    ends = np.frombuffer(factors).cumsum()
    rng = rng_for("repeats", seed, epoch)
    length = round(ends[-1])
    return rng.permutation(np.searchsorted(ends, (np.arange(length) + rng.random()) * ends[-1] / length))


class Stream:
    """Endless epochs over images that are each seen `factors[i]` times as often."""

    def __init__(self, factors: Sequence[float], seed: int) -> None:
        self._seed = seed
        self._length = round(float(np.cumsum(factors)[-1]))
        self._factors = np.array(factors, float).tobytes() if max(factors) > 1 else None

    def __call__(self, start: int, stop: int) -> list[int]:
        if self._factors is None:
            return indices(self._length, self._seed, start, stop)
        places = (divmod(at, self._length) for at in range(start, stop))
        return [int(_repeated_epoch(self._factors, self._seed, epoch)[at]) for epoch, at in places]

    def some(self, count: int, rng: np.random.Generator) -> list[int]:
        """Images at random, each as likely as the epochs make it."""
        return [self(at, at + 1)[0] for at in rng.integers(self._length, size=count).tolist()]
