"""What a box's four numbers mean. Converters often write another convention than their format's own."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from detection.base.errors import InputError, setting
from detection.data.record import Corners
from detection.data.settings import Data

Item = TypeVar("Item")
LAYOUTS = {"xywh": "a corner and a size", "xyxy": "two corners", "cxcywh": "a centre and a size"}
MAX_CLUES = 5000


@dataclass(frozen=True)
class Convention:
    layout: str
    units: str = "pixels"

    def __str__(self) -> str:
        return f"{LAYOUTS[self.layout]} ({self.layout}), in {self.units}"

    @property
    def relative(self) -> bool:
        return self.units != "pixels"

    def corners(self, numbers: Any) -> Any:
        """Four numbers, or four arrays, to x1, y1, x2, y2: in fractions of the image if `relative`, else in pixels."""
        a, b, c, d = [value / 100 for value in numbers] if self.units == "percent" else numbers
        if self.layout == "cxcywh":
            return a - c / 2, b - d / 2, a + c / 2, b + d / 2
        return (a, b, a + c, b + d) if self.layout == "xywh" else (a, b, c, d)

    def in_pixels(self, numbers: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """[n, 4] as written, and their images' sizes [n, 2], to xyxy [n, 4]."""
        return np.column_stack(self.corners(numbers.T)) * (np.tile(sizes, 2) if self.relative else 1)


@dataclass(frozen=True)
class Clue:
    """One box as written, with all that its file says which could tell how to read it."""

    numbers: Sequence[float]
    size: tuple[float, float]
    """Of its image; 0×0 if unknown."""
    area: float | None = None
    outline: Corners | None = None
    """The bounds of its polygon."""


def spread(items: Sequence[Item]) -> Sequence[Item]:
    """As many as are worth examining, from all over the file."""
    return items[:: len(items) // MAX_CLUES + 1]


class _Evidence:
    def __init__(self, clues: Sequence[Clue]) -> None:
        self.numbers = np.array([clue.numbers for clue in clues], float)
        self.sizes = np.array([clue.size if all(clue.size) else (np.nan, np.nan) for clue in clues], float)
        self.areas = np.array([clue.area or np.nan for clue in clues], float)
        self.outlines = np.array([clue.outline or [np.nan] * 4 for clue in clues], float)

    def misfits(self, convention: Convention) -> np.ndarray:
        """True for each box that would be inside out, or stick out of its image."""
        xyxy = np.column_stack(convention.corners(self.numbers.T))
        frame = np.ones_like(self.sizes) if convention.relative else self.sizes
        sticks_out = (xyxy[:, :2] < -0.02 * frame) | (xyxy[:, 2:] > 1.02 * frame)
        return ((xyxy[:, 2:] < xyxy[:, :2]) | sticks_out).any(1)

    def fits_outlines(self, convention: Convention) -> bool:
        xyxy = convention.in_pixels(self.numbers, self.sizes)
        known = ~np.isnan(self.outlines[:, 0])
        slack = np.tile(self.outlines[:, 2:] - self.outlines[:, :2], 2) * 0.05 + 1
        return bool(known.any() and (np.abs(xyxy - self.outlines) <= slack).all(1)[known].mean() >= 0.8)

    def fits_areas(self, convention: Convention) -> bool:
        xyxy = convention.in_pixels(self.numbers, self.sizes)
        known = ~np.isnan(self.areas)
        errors = np.abs((xyxy[:, 2:] - xyxy[:, :2]).clip(0).prod(1) / self.areas - 1)
        return bool(known.any() and (errors[known] <= 0.02).mean() >= 0.8)

    def confirms(self, units: str) -> bool:
        readings = [Convention(layout, units) for layout in LAYOUTS]
        return any(self.fits_outlines(reading) or self.fits_areas(reading) for reading in readings)


def _units(evidence: _Evidence, name: object) -> str:
    numbers = evidence.numbers
    largest = np.abs(numbers).max(1)
    fractional = (largest <= 1) & (numbers % 1 != 0).any(1)
    if fractional.any() and largest.max() <= 2:
        return "fractions"
    if fractional.sum() > 1 or fractional.mean() > 0.1:
        raise InputError(
            f"{name} has some boxes in fractions of the image (normalised) and others in pixels: "
            f"write them all alike, or set {setting('box_units')}"
        )
    if largest.max() <= 101:
        if evidence.confirms("percent") and not evidence.confirms("pixels"):
            return "percent"
        if len(numbers) >= 20 and (evidence.sizes.max(1) >= 250).all() and largest.max() > 50:
            raise InputError(
                f"{name}: no coordinate is above 100, so the boxes may be in percent of the image: "
                f"set {setting('box_units')} to percent or pixels"
            )
    return "pixels"


def _ambiguous(name: object, why: str, readings: Sequence[Convention]) -> InputError:
    options = " or ".join(f"{reading.layout} for {LAYOUTS[reading.layout]}" for reading in readings)
    return InputError(f"{name}: {why}. Set {setting('box_format')} to {options}")


def _layout(evidence: _Evidence, usual: Convention | None, units: str, name: object) -> Convention:
    readings = [Convention(layout, units) for layout in LAYOUTS]
    by_outline = [reading for reading in readings if evidence.fits_outlines(reading)]
    if by_outline:
        return usual if usual in by_outline else by_outline[0]
    misfits = {reading: float(evidence.misfits(reading).mean()) for reading in readings}
    by_area = [reading for reading in readings if evidence.fits_areas(reading)]
    if usual is None or (by_area and usual not in by_area):
        options = by_area or readings
        fitting = [each for each in options if misfits[each] <= min(map(misfits.__getitem__, options)) + 0.02]
        if units == "pixels" and readings[0] in fitting:  # Centres in pixels are too rare to count as a rival reading.
            fitting = [each for each in fitting if each.layout != "cxcywh"]
        if len(fitting) == 1:
            return fitting[0]
        raise _ambiguous(name, "nothing in it tells what a box's four numbers mean", fitting)

    count = round(misfits[usual] * len(evidence.numbers))
    others = [each for each in readings if misfits[each] <= misfits[usual] / 10]
    if not others or count < 2 or misfits[usual] < (0.02 if count >= 5 else 0.15):
        return usual
    # By chance, boxes seldom all read as two corners. So that alone can be taken from their ranges.
    if [each.layout for each in others] == ["xyxy"] and count >= 10 and misfits[usual] >= 0.25 and not by_area:
        return others[0]
    why = f"{misfits[usual]:.0%} of its boxes lie outside their image or inside out if they are {LAYOUTS[usual.layout]}"
    raise _ambiguous(name, why, [*others, usual])


def settle(clues: Sequence[Clue], usual: Convention | None, data: Data, name: object) -> Convention:
    """How to read a file's boxes: as the settings say, or else as its polygons, areas and ranges show.

    `usual` is the format's own convention, if it has one. Where the evidence points two ways, this raises.
    """
    clues = [clue for clue in clues if clue.numbers[2] and clue.numbers[3]]
    units = usual.units if usual and usual.relative and data.box_units == "auto" else data.box_units
    if not clues:
        layout = data.box_format if data.box_format in LAYOUTS else usual.layout if usual else "xywh"
        return Convention(layout, "pixels" if units == "auto" else units)
    evidence = _Evidence(clues)
    units = _units(evidence, name) if units == "auto" else units
    if data.box_format in LAYOUTS:
        return Convention(data.box_format, units)
    return _layout(evidence, usual and Convention(usual.layout, units), units, name)


def bounds(values: Sequence[float]) -> Corners:
    """Of a polygon's x, y, x, y, ..."""
    xs, ys = values[::2], values[1::2]
    return min(xs), min(ys), max(xs), max(ys)


def rotated(xyxy: Corners, degrees: float) -> Corners:
    """The bounds of a rectangle that is turned about its centre."""
    x1, y1, x2, y2 = xyxy
    cos, sin = abs(float(np.cos(np.radians(degrees)))), abs(float(np.sin(np.radians(degrees))))
    across, down = ((x2 - x1) * cos + (y2 - y1) * sin) / 2, ((x2 - x1) * sin + (y2 - y1) * cos) / 2
    x, y = (x1 + x2) / 2, (y1 + y2) / 2
    return x - across, y - down, x + across, y + down
