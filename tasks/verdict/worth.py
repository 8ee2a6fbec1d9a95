"""A gain in labelled images, read off the real-only curve and never beyond it."""

from collections.abc import Mapping

import numpy as np


def worth_in_images(curve: Mapping[int, float], images: int, gain: float) -> tuple[int | None, bool]:
    """How many more real images would give this gain, and whether the curve ended first, making that a floor.

    `curve` has the real-only mAP by number of images. It is followed from `images` up to where it first reaches the
    score, straight in the logarithm of the images. None where nothing can be read: no gain, or no rise beyond here.
    """
    counts = sorted(count for count in curve if count >= images)
    wanted = curve[images] + gain
    if gain <= 0 or max(curve[count] for count in counts) <= curve[images]:
        return None, False
    for below, above in zip(counts, counts[1:], strict=False):
        if curve[above] >= wanted:
            place = np.interp(wanted, [curve[below], curve[above]], np.log([below, above]))
            return round(float(np.exp(place))) - images, False
    return counts[-1] - images, True
