"""Make a small dataset of large objects: photos that are cut around the largest boxes of Road Vehicles."""

import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image

from detection.base.seeds import rng_for
from detection.data.exports.coco import write_file
from detection.data.formats.detect import read_source
from detection.data.geometry import cropped
from detection.data.images import decode
from detection.data.ingest import ingest
from detection.data.record import Box, Record
from detection.data.shards import Shards
from geodiffusion.windows import window_around

MIN_SIDE = 56
CLASSES = 4
IMAGES = {"train": 200, "val": 150}
SCALE = (1.4, 2.2)
"""A photo's side, in sides of its object."""
SMALLEST_LABEL = 0.02
"""A box under this share of a photo is a region to ignore."""


def _largest(record: Record) -> Box | None:
    large = [box for box in record.targets if np.subtract(box.xyxy[2:], box.xyxy[:2]).min() >= MIN_SIDE]
    return max(large, key=lambda box: box.area, default=None)


def _write(shards: Shards, split: str, labels: list[int], out: Path) -> None:
    rng = rng_for("large objects", split)
    (out / split).mkdir(parents=True)
    records = list[Record]()
    for at in rng.permutation(len(shards)).tolist():
        record = shards.records[at]
        if len(records) == IMAGES[split] or not (box := _largest(record)) or box.label not in labels:
            continue
        size = (record.width, record.height)
        scale = box.area**0.5 * rng.uniform(*SCALE) / 3.5
        window = window_around(box, (4, 3), size, scale, rng.uniform(-1, 1, 2).tolist())
        part = cropped(record, window)
        least = SMALLEST_LABEL * part.width * part.height
        boxes = [Box(labels.index(b.label), b.xyxy, crowd=b.area < least) for b in part.targets if b.label in labels]
        name = f"{split}/{Path(record.id).stem}.jpg"
        Image.fromarray(decode(shards.image(at), size)).crop(window).save(out / name, quality=95)
        records.append(Record(name, part.width, part.height, tuple(boxes), file_name=name))
    write_file(out / f"instances_{split}.json", records, [shards.header.categories[label] for label in labels])


def main(data: Path, out: Path) -> None:
    """Each split comes from the same split of the source."""
    with tempfile.TemporaryDirectory() as scratch:
        ingest(read_source(data / "road_vehicles"), Path(scratch))
        counts = Counter(box.label for box in map(_largest, Shards(Path(scratch), "train").records) if box)
        for split in IMAGES:
            _write(Shards.scored(Path(scratch), split), split, [label for label, _ in counts.most_common(CLASSES)], out)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]))
