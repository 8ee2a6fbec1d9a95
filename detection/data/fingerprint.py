"""The facts about a set of labelled images that decide how a detector should see them."""

from dataclasses import dataclass

import numpy as np

from detection.base.errors import InputError
from detection.base.seeds import seed_for
from detection.data.geometry import fitted
from detection.data.shards import Shards

MAX_IMAGES = 1000


@dataclass(frozen=True)
class Fingerprint:
    size: tuple[int, int]
    """The usual image's width and height."""
    boxes: tuple[tuple[float, float], ...]
    """Each object's width and height, in pixels, once its image is scaled to fit `size`."""
    most_boxes: int
    """In one image."""
    longest_name: int
    """The most words in a class's name."""


def fingerprint(images: Shards) -> Fingerprint:
    places = sorted(range(len(images)), key=lambda at: seed_for("fingerprint", images.records[at].id))[:MAX_IMAGES]
    records = [images.header.only_things(images.records[at]) for at in places]
    if not any(record.targets for record in records):
        raise InputError(f"budgets: the {len(records)} images of the smallest budget have no boxes; use a larger one")
    shapes = np.array([(record.width, record.height) for record in records])
    long = np.median(shapes.max(1))
    sides = (round(long), max(round(long * np.median(shapes.min(1) / shapes.max(1))), 1))
    size = sides if np.mean(shapes[:, 0] >= shapes[:, 1]) >= 0.5 else (sides[1], sides[0])
    boxes = []
    for record in records:
        scale = max(fitted((record.width, record.height), size)) / max(record.width, record.height)
        boxes += [((x2 - x1) * scale, (y2 - y1) * scale) for x1, y1, x2, y2 in (box.xyxy for box in record.targets)]
    return Fingerprint(
        size=size,
        boxes=tuple(boxes),
        most_boxes=max(len(record.targets) for record in records),
        longest_name=max(len(name.replace("_", " ").split()) for name in images.header.class_names),
    )
