"""The interval of a paired gain, over training noise and the noise of a finite held-out set."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

POWER = 0.8


@dataclass(frozen=True)
class Gain:
    gain: float
    low: float | None = None
    high: float | None = None
    detectable: float | None = None
    """The true gain that an experiment of this size finds four times in five."""

    @property
    def verdict(self) -> str:
        if self.low is None or self.high is None or self.low <= 0 <= self.high:
            return "can't tell"
        return "helps" if self.low > 0 else "hurts"


def paired_gain(differences: np.ndarray, resampled: np.ndarray, groups: int, alpha: float) -> Gain:
    """`differences` [draws, seeds] are an arm's scores less their pairs'. `resampled` [B] is their mean on each
    bootstrap sample of the held-out set's `groups`.

    With several draws, the draws' means are the independent repeats; with one, its seeds are. The two variances
    add, and Welch's rule gives the degrees of freedom. Both hold the part that depends on run and image together,
    so the interval errs on the wide side.
    """
    repeats = differences.mean(1) if len(differences) > 1 else differences[0]
    gain = float(repeats.mean())
    if len(repeats) < 2 or groups < 2:
        return Gain(gain)
    training = repeats.var(ddof=1) / len(repeats)
    held_out = np.nanvar(resampled, ddof=1) * groups / (groups - 1)
    if not training + held_out:
        return Gain(gain, gain, gain, 0.0) if gain == 0 else Gain(gain)
    # Few repeats often agree by chance, and Welch's rule would then trust the held-out set's many degrees.
    welch = (training + held_out) ** 2 / (training**2 / (len(repeats) - 1) + held_out**2 / (groups - 1))
    freedom, error = min(welch, 4 * (len(repeats) - 1)), float(np.sqrt(training + held_out))
    reach = float(stdtrit(freedom, 1 - alpha / 2)) * error
    return Gain(gain, gain - reach, gain + reach, reach + float(stdtrit(freedom, POWER)) * error)
