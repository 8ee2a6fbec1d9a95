"""How many altered copies ingest finds: `python -m benchmarks.copies DATA`. The tests share its pictures."""

import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from benchmarks.measure import show
from detection.data.formats.detect import read_source
from detection.data.formats.source import Entry
from detection.data.geometry import clipped, cropped, flipped, resized
from detection.data.ingest import ingest
from detection.data.record import Box, Record

CHANGES = ("mirrored", "turned", "cropped", "recoloured")


def _rotated(record: Record, degrees: float) -> Record:
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    centre, boxes = np.array([record.width, record.height]) / 2, []
    for box in record.boxes:
        x1, y1, x2, y2 = box.xyxy
        points = (np.array([[x1, y1], [x2, y1], [x1, y2], [x2, y2]]) - centre) @ [[cos, -sin], [sin, cos]] + centre
        boxes.append(clipped(replace(box, xyxy=(*points.min(0), *points.max(0))), record.width, record.height))
    return record.with_boxes([box for box in boxes if box.area])


def altered(
    record: Record, image: Image.Image, changes: tuple[str, ...], rng: np.random.Generator
) -> tuple[Record, Image.Image]:
    """Half of the turns are the whole 10°, and a quarter of the sides lose the whole 10%."""
    if "mirrored" in changes:
        record, image = flipped(record), ImageOps.mirror(image)
    if "turned" in changes:
        degrees = rng.choice([-1, 1]) * rng.choice([10, rng.uniform(2, 10)])
        record, image = _rotated(record, degrees), image.rotate(degrees, Image.Resampling.BILINEAR)
    if "cropped" in changes:
        left, top, right, bottom = rng.choice([0, 0.1, *rng.uniform(0, 0.1, 2)], 4) * (image.size * 2)
        window = (int(left), int(top), image.width - int(right), image.height - int(bottom))
        record, image = cropped(record, window), image.crop(window)
    if "recoloured" in changes:
        hue, *others = image.convert("HSV").split()
        hue = Image.fromarray(np.asarray(hue) + np.uint8(rng.integers(256)))
        image = Image.merge("HSV", [hue, *others]).convert("RGB")
        for enhancer in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color):
            image = enhancer(image).enhance(rng.uniform(0.6, 1.4))
    return record, image


def fixed_camera(
    id: str, scene: Image.Image, objects: int, side: int, rng: np.random.Generator
) -> tuple[Record, Image.Image]:
    """The scene with sensor noise, and with coloured squares of about `side` pixels at random places."""
    pixels, boxes = np.array(scene, float), []
    for _ in range(objects):
        width, height = (side * rng.uniform(0.8, 1.2, 2)).astype(int).tolist()
        x, y = int(rng.integers(scene.width - width)), int(rng.integers(scene.height - height))
        pixels[y : y + height, x : x + width] = rng.integers(256, size=3)
        boxes.append(Box(0, (x, y, x + width, y + height)))
    noisy = (pixels + rng.normal(0, 3, pixels.shape)).clip(0, 255).astype(np.uint8)
    return Record(id, *scene.size, tuple(boxes)), Image.fromarray(noisy)


def found_share(dataset: Path, kinds: Sequence[tuple[str, ...]], each: int, scratch: Path) -> dict[str, float]:
    """Put altered copies of training images in val, under unrelated names. By kind, the share that is marked."""
    source, rng, planted = read_source(dataset), np.random.default_rng(0), dict[str, tuple[str, str]]()
    training = [entry for entry in source.entries if entry.split == "train"]
    for at, pick in enumerate(rng.permutation(len(training))[: each * len(kinds)]):
        entry, changes, path = training[pick], kinds[at % len(kinds)], scratch / f"{rng.bytes(6).hex()}x.jpg"
        image = Image.open(str(entry.path)).convert("RGB")
        record = resized(replace(entry.record, width=1, height=1), image.size) if entry.relative else entry.record
        record, image = altered(replace(record, width=image.width, height=image.height), image, changes, rng)
        image.save(path, quality=80)
        source.entries.append(Entry("val", replace(record, id=path.name), path))
        planted[path.name] = (" and ".join(changes), entry.record.id)
    marked = ingest(source, scratch / "shards")["duplicates"]
    hits = [(kind, marked.get(name) == original) for name, (kind, original) in planted.items()]
    return {kind: float(np.mean([hit for other, hit in hits if other == kind])) for kind, _ in hits}


if __name__ == "__main__":
    for changes in [*((change,) for change in CHANGES), CHANGES]:
        with tempfile.TemporaryDirectory() as folder:
            show("found", **found_share(Path(sys.argv[1], "bdd100k_small"), [changes], 200, Path(folder)))
