"""The record that flows through every stage: the labels of one image, real or synthetic."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Literal, Self

Corners = tuple[float, float, float, float]
Origin = Literal["real", "generated", "pasted", "outside"]
"""Where an image is from: the dataset, our generator, copy-paste, or a source of the user's own."""


@dataclass(frozen=True, slots=True)
class Category:
    name: str
    source_id: str | None = None
    kind: Literal["thing", "stuff"] = "thing"
    frequency: Literal["rare", "common", "frequent"] | None = None


@dataclass(frozen=True, slots=True)
class Box:
    label: int
    """Index into the dataset's categories."""
    xyxy: Corners
    """Left, top, right and bottom, in pixels of the image as stored."""
    annotated_area: float | None = None
    """The area that the source states, such as a mask's, in square pixels."""
    crowd: bool = False
    ignore: bool = False
    corners_3d: tuple[float, ...] | None = None
    """x, y in pixels of the 8 projected corners, in the nuScenes order."""

    @property
    def area(self) -> float:
        x1, y1, x2, y2 = self.xyxy
        return max(x2 - x1, 0.0) * max(y2 - y1, 0.0)

    @property
    def is_target(self) -> bool:
        """False for a region that is neither taught nor scored."""
        return not (self.crowd or self.ignore)

    @property
    def is_region(self) -> bool:
        """True for a place to ignore that holds no object of its class, such as KITTI's DontCare."""
        return self.crowd and self.ignore


@dataclass(frozen=True, slots=True)
class Record:
    """One image's labels. Without its pixels, it is a layout."""

    id: str
    """Unique in its dataset, over all splits."""
    width: int
    height: int
    boxes: tuple[Box, ...] = ()
    source_id: str | None = None
    file_name: str | None = None
    view: str | None = None
    weather: str | None = None
    time: str | None = None
    group: str | None = None
    """Copies of a photo, frames of a clip and the images of a driving log share a group."""
    negative_labels: tuple[int, ...] = ()
    non_exhaustive_labels: tuple[int, ...] = ()
    duplicate_of: str | None = None
    """For a held-out image, an image of its group that lies in an earlier split. It is then kept out of every score."""
    origin: Origin = "real"
    # Only images that we made have these.
    prompt: str | None = None
    seed: int | None = None
    source_layout: str | None = None
    generator: str | None = None
    sources: tuple[str, ...] = ()
    """The ids of the real images that it has pixels of."""
    real_share: float | None = None
    """The share of its pixels that are copied from them. None if that was not recorded."""

    @property
    def targets(self) -> tuple[Box, ...]:
        return tuple(box for box in self.boxes if box.is_target)

    @property
    def is_synthetic(self) -> bool:
        return self.origin != "real"

    def with_boxes(self, boxes: tuple[Box, ...] | list[Box]) -> Self:
        return replace(self, boxes=tuple(boxes))


def real_pixels(records: Sequence[Record]) -> tuple[float | None, float]:
    """Of images that we made: their mean share of real pixels, if each has one recorded, and mean number of sources."""
    shares = [record.real_share for record in records if record.real_share is not None]
    share = fmean(shares) if shares and len(shares) == len(records) else None
    return share, fmean(len(record.sources) for record in records) if records else 0.0
