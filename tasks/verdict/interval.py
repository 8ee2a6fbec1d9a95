"""The interval of a paired gain, over training noise and the noise of a finite held-out set."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

POWER = 0.8
UNSEEN_NOISE = 2.5
"""In points: the deviation of one run's gain that is allowed for when the repeats show none. It is well above the
planner's `ASSUMED_NOISE`, as a user's trainer may be noisier than ours."""


@dataclass(frozen=True)
class Gain:
    gain: float
    low: float | None = None
    high: float | None = None
    detectable: float | None = None
    """The true gain that an experiment of this size finds four times in five."""
    noise_is_assumed: bool = False

    @property
    def verdict(self) -> str:
        if self.low is None or self.high is None or self.low <= 0 <= self.high:
            return "can't tell"
        return "helps" if self.low > 0 else "hurts"


def reaches(training: float, repeats: float, held_out: float, groups: int, alpha: float) -> tuple[float, float]:
    """From the two variances of a mean gain: half of its interval, and the gain that could be detected."""
    half, more = (
        float(np.sqrt(stdtrit([repeats - 1, groups - 1], level) ** 2 @ [training, held_out]))
        for level in (1 - alpha / 2, POWER)
    )
    return half, half + more


def paired_gain(differences: np.ndarray, resampled: np.ndarray, groups: int, alpha: float) -> Gain:
    """`differences` [draws, seeds] are an arm's scores less their pairs'. `resampled` [B] is their mean on each
    bootstrap sample of the held-out set's `groups`.

    With several draws, the draws' means are the independent repeats; with one, its seeds are. Each of the two
    errors gets its own Student's t before they add in quadrature (Banerjee's rule). Welch's pooled rule is wrong
    one time in ten with two seeds, which often agree by chance.

    A trainer that ignores its seed repeats one run exactly, and that run's luck would pass for a sure gain.
    """
    repeats = differences.mean(1) if len(differences) > 1 else differences[0]
    gain = float(repeats.mean())
    if len(repeats) < 2 or groups < 2:
        return Gain(gain)
    held_out = np.nanvar(resampled, ddof=1) * groups / (groups - 1)
    is_one_run = bool(gain and not np.ptp(repeats))
    if is_one_run:
        half, detectable = reaches(UNSEEN_NOISE**2, np.inf, held_out, groups, alpha)
    else:
        training = repeats.var(ddof=1) / len(repeats)
        half, detectable = reaches(training, len(repeats), held_out, groups, alpha)
    return Gain(gain, gain - half, gain + half, detectable, is_one_run)
