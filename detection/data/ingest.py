"""Any supported dataset to Parquet shards, with a count of everything that was dropped."""

import hashlib
import io
import itertools
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from PIL import ExifTags, Image, ImageOps

from detection.data.budgets import validation_ids
from detection.data.errors import InputError, first_few
from detection.data.formats.source import Entry, Source
from detection.data.geometry import clipped
from detection.data.images import encode_png, to_rgb
from detection.data.record import Record
from detection.data.shards import Header, shard_path, write_shard

SHARD_BYTES = 64 * 2**20
SPLITS = ("train", "val", "test")
COPIES = "training images that are copies of held-out ones"


def _assign_splits(source: Source, val_percent: int, seed: int) -> dict[str, list[Entry]]:
    """Each image goes to one split. One that is listed in several stays held out."""
    kept: dict[str, Entry] = {}
    for entry in sorted(source.entries, key=lambda entry: ("val", "test", "train").index(entry.split)):
        first = kept.setdefault(entry.record.id, entry)
        if first.split == entry.split and first.record.boxes != entry.record.boxes:
            raise InputError(f"{entry.path} is listed twice in the {entry.split} split, with different boxes")
    source.dropped["repeated listings of an image"] += len(source.entries) - len(kept)
    splits = {split: [kept[id] for id in sorted(kept) if kept[id].split == split] for split in SPLITS}
    if not splits["train"]:  # The only split, whatever it is called, is all there is to learn from.
        only = "val" if splits["val"] else "test"
        splits["train"], splits[only] = splits[only], []
        source.notes[f"{only} images used as the whole dataset, as it has no others"] += len(splits["train"])
    if not splits["val"]:
        held = validation_ids([entry.record for entry in splits["train"]], val_percent, seed)
        splits["val"] = [entry for entry in splits["train"] if entry.record.id in held]
        splits["train"] = [entry for entry in splits["train"] if entry.record.id not in held]
        source.notes["images held out as a seeded validation split"] += len(held)
    return splits


def _read_image(path: Path, stated: tuple[int, int]) -> tuple[bytes, tuple[int, int]]:
    """The file's bytes and size, once it is known to decode and to be the image that was labelled."""
    data = path.read_bytes()
    with warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning):
        image: Image.Image = Image.open(io.BytesIO(data))
    if image.getexif().get(ExifTags.Base.Orientation, 1) in range(2, 9):
        # Labels are on the upright photo, unless the stated size says that the tool ignored the rotation.
        upright = ImageOps.exif_transpose(image)
        image = to_rgb(image if stated == image.size != upright.size else upright)
        data = encode_png(image)
    size = image.size
    image.draft(None, (1, 1))
    image.load()
    if all(stated) and stated != size:
        raise ValueError(f"it is {size[0]}×{size[1]}, but its labels say {stated[0]}×{stated[1]}")
    return data, size


def _placed(entry: Entry, size: tuple[int, int], source: Source) -> Record:
    """Boxes in pixels and clipped to the image. Those with no area left are dropped."""
    sx, sy = size if entry.relative else (1, 1)
    boxes = []
    for box in entry.record.boxes:
        x1, y1, x2, y2 = box.xyxy
        box = replace(box, xyxy=(x1 * sx, y1 * sy, x2 * sx, y2 * sy))
        inside = clipped(box, *size)
        if inside.area > 0:
            source.notes["boxes clipped to the image"] += inside.area < 0.999 * box.area
            boxes.append(inside)
        else:
            source.dropped["boxes with no area inside the image"] += 1
    return replace(entry.record, width=size[0], height=size[1], boxes=tuple(boxes), file_name=entry.record.id)


def _stored(
    splits: dict[str, list[Entry]], source: Source, progress: Callable[[int], None]
) -> Iterator[tuple[str, Record, bytes]]:
    """Each usable image with its split. Held-out images come first, so that training can leave out their copies."""
    broken, held_out = [], set[bytes]()
    entries = [(split, entry) for split in ("val", "test", "train") for entry in splits[split]]
    for done, (split, entry) in enumerate(entries):
        progress(done)
        assert entry.path is not None
        try:
            data, size = _read_image(entry.path, (entry.record.width, entry.record.height))
        except Image.UnidentifiedImageError:
            broken.append(f"{entry.path} (not an image)")
            continue
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError, Warning) as error:
            broken.append(f"{entry.path} ({error})")
            continue
        digest = hashlib.sha256(data).digest()
        if split != "train":
            held_out.add(digest)
        elif digest in held_out:
            source.dropped[COPIES] += 1
            continue
        yield split, _placed(entry, size, source), data
    if broken:
        raise InputError(f"{len(broken)} of {len(entries)} images cannot be used: {first_few(broken)}")


def _write_split(out: Path, split: str, header: Header, rows: Iterable[tuple[Record, bytes]]) -> list[Record]:
    records, waiting, size, shards = [], [], 0, itertools.count()
    for record, data in rows:
        records.append(record)
        waiting.append((record, data))
        if (size := size + len(data)) >= SHARD_BYTES:
            write_shard(shard_path(out, split, next(shards)), header, waiting)
            waiting, size = [], 0
    if waiting:
        write_shard(shard_path(out, split, next(shards)), header, waiting)
    return records


def ingest(
    source: Source, out: Path, val_percent: int = 20, seed: int = 0, progress: Callable[[int], None] = lambda _: None
) -> dict[str, Any]:
    """Write `out/SPLIT-NNNNN.parquet`, and return a summary of them."""
    if missing := [entry.record.id for entry in source.entries if entry.path is None]:
        raise InputError(f"{len(missing)} of {len(source.entries)} images are missing: {first_few(missing)}")
    if not any(entry.record.boxes for entry in source.entries):
        raise InputError(f"the dataset has no boxes in {source.format} form")
    header = Header(tuple(source.categories), source.format)
    stored = _stored(_assign_splits(source, val_percent, seed), source, progress)
    written = {
        split: _write_split(out, split, header, (row[1:] for row in rows))
        for split, rows in itertools.groupby(stored, key=lambda row: row[0])
    }
    for split in ("train", "val"):
        if not any(record.targets for record in written.get(split, ())):
            why = f", after dropping {source.dropped[COPIES]} {COPIES}" if source.dropped[COPIES] else ""
            raise InputError(f"the {split} split has no boxes{why}")
    classes = Counter(box.label for records in written.values() for record in records for box in record.boxes)
    return {
        "source": source.format,
        "images": sum(map(len, written.values())),
        "boxes": classes.total(),
        "splits": {
            split: {
                "images": len(records),
                "boxes": sum(len(record.boxes) for record in records),
                "targets": sum(len(record.targets) for record in records),
            }
            for split in SPLITS
            if (records := written.get(split))
        },
        "classes": {name: classes[label] for label, name in enumerate(header.class_names)},
        "dropped": dict(+source.dropped),
        "notes": dict(+source.notes),
    }
