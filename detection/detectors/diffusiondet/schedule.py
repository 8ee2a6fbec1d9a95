"""The cosine noise schedule and the DDIM update, in float64."""

import math

import numpy as np

TIMESTEPS = 1000


def _alpha_bar() -> np.ndarray:
    f = np.cos((np.arange(TIMESTEPS + 1) / TIMESTEPS + 0.008) / 1.008 * np.pi / 2) ** 2
    return np.cumprod(1 - np.minimum(1 - f[1:] / f[:-1], 0.999))


ALPHA_BAR = _alpha_bar()


def sampling_times(steps: int) -> list[int]:
    """The times at which the head runs: 999, 749, 499 and 249 for four steps."""
    return [int(time) for time in np.linspace(TIMESTEPS - 1, -1, steps + 1)[:-1]]


def ddim_weights(time: int, next_time: int) -> tuple[float, float, float]:
    """With eta = 1, the weights of the clean box, the implied noise and fresh noise at `next_time`."""
    now = float(ALPHA_BAR[time])
    then = float(ALPHA_BAR[next_time])
    sigma = math.sqrt((1 - now / then) * (1 - then) / (1 - now))
    return math.sqrt(then), math.sqrt(max(1 - then - sigma**2, 0.0)), sigma
