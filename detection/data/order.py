"""The order in which training sees its images."""

from functools import lru_cache

import numpy as np

from detection.data.seeds import rng_for


@lru_cache(maxsize=4)
def _epoch(count: int, seed: int, epoch: int) -> np.ndarray:
    return rng_for("order", seed, epoch).permutation(count)


def batch_indices(count: int, batch: int, seed: int, step: int) -> list[int]:
    """The batch of `step` in endless shuffled epochs over `count` images.

    It is a function of the step alone, so a resumed run has no loader state to restore.
    """
    return [int(_epoch(count, seed, at // count)[at % count]) for at in range(step * batch, (step + 1) * batch)]
