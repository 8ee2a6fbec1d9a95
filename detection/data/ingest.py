"""Any supported dataset to Parquet shards, with a count of everything that was dropped."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from detection.data.budgets import validation_ids
from detection.data.errors import InputError, first_few
from detection.data.formats.source import Entry, Source
from detection.data.geometry import clipped
from detection.data.likeness import DUPLICATE_ABOVE, nearest
from detection.data.photos import BrokenImage, Photo, read_photo
from detection.data.record import Record
from detection.data.settings import Data
from detection.data.shards import SPLITS, Header, shard_path, write_shard

SHARD_BYTES, SHARD_ROWS = 64 * 2**20, 4096
MOST_BOXES = 10_000
"""In one image."""
LEAKS = "held-out images that repeat a training image"
SKIP = "to go on without them, set data.skip_broken, or --skip-broken for ingest"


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
    if not splits["val"] and len(splits["train"]) > 1:
        held = validation_ids([entry.record for entry in splits["train"]], val_percent, seed)
        splits["val"] = [entry for entry in splits["train"] if entry.record.id in held]
        splits["train"] = [entry for entry in splits["train"] if entry.record.id not in held]
        source.notes["images held out as a seeded validation split"] += len(held)
    return splits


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


class _Seen:
    """The training images so far, against which held-out ones are checked."""

    def __init__(self) -> None:
        self._ids, self._digests, self._signatures = list[str](), dict[bytes, str](), list[np.ndarray]()

    def add(self, id: str, photo: Photo) -> None:
        self._ids.append(id)
        self._digests[photo.digest] = id
        self._signatures.append(photo.signature)

    @cached_property
    def _table(self) -> np.ndarray:
        return np.stack(self._signatures)

    def twins(self, photos: list[Photo]) -> list[str | None]:
        if not photos or not self._ids:
            return [None] * len(photos)
        indices, scores = nearest(np.stack([photo.signature for photo in photos]), self._table)
        near = [self._ids[i] if score > DUPLICATE_ABOVE else None for i, score in zip(indices, scores, strict=True)]
        return [self._digests.get(photo.digest, twin) for photo, twin in zip(photos, near, strict=True)]


def _stored(
    splits: dict[str, list[Entry]], source: Source, data: Data, progress: Callable[[int], None]
) -> Iterator[tuple[str, Record, bytes]]:
    """Each usable image with its split. Training images come first, so that held-out ones can be checked."""
    broken, seen, done = [], _Seen(), 0
    for split in SPLITS:
        for start in range(0, len(splits[split]), 32):
            entries, read = splits[split][start : start + 32], []
            for entry in entries:
                assert entry.path is not None
                try:
                    read.append((entry, read_photo(entry.path, (entry.record.width, entry.record.height))))
                except BrokenImage as error:
                    broken.append(str(error))
            twins = [None] * len(read) if split == "train" else seen.twins([photo for _, photo in read])
            for (entry, photo), twin in zip(read, twins, strict=True):
                record = _placed(entry, photo.size, source)
                if split == "train":
                    seen.add(record.id, photo)
                source.notes[f"{LEAKS}, {'scored all the same' if data.score_duplicates else 'not scored'}"] += bool(
                    twin
                )
                yield split, replace(record, duplicate_of=None if data.score_duplicates else twin), photo.data
            progress(done := done + len(entries))
    if broken and not data.skip_broken:
        raise InputError(f"{len(broken)} of {done} images cannot be used: {first_few(broken)}; {SKIP}")
    source.dropped["broken images"] += len(broken)
    source.skipped += broken


def _write_split(out: Path, split: str, header: Header, rows: Iterable[tuple[Record, bytes]]) -> list[Record]:
    records, waiting, size, shards = [], [], 0, itertools.count()
    for record, data in rows:
        records.append(record)
        waiting.append((record, data))
        if (size := size + len(data)) >= SHARD_BYTES or len(waiting) == SHARD_ROWS:
            write_shard(shard_path(out, split, next(shards)), header, waiting)
            waiting, size = [], 0
    if waiting:
        write_shard(shard_path(out, split, next(shards)), header, waiting)
    return records


def _check(source: Source, skip_broken: bool) -> None:
    """All that can be refused before an image is opened."""
    missing = [entry.record.id for entry in source.entries if entry.path is None]
    if missing and len(missing) == len(source.entries):
        raise InputError(f"the dataset has {source.format} labels but none of their images: {first_few(missing, 2)}")
    if missing and not skip_broken:
        raise InputError(f"{len(missing)} of {len(source.entries)} images are missing: {first_few(missing)}; {SKIP}")
    source.dropped["missing images"] += len(missing)
    source.skipped += missing
    source.entries = [entry for entry in source.entries if entry.path is not None]
    if not any(entry.record.boxes for entry in source.entries):
        raise InputError(f"the dataset has no boxes in {source.format} form")
    for record in (entry.record for entry in source.entries):
        if len(record.boxes) > MOST_BOXES:
            raise InputError(f"{record.id} has {len(record.boxes):,} boxes: the limit is {MOST_BOXES:,} in an image")


def ingest(
    source: Source, out: Path, data: Data | None = None, progress: Callable[[int], None] = lambda _: None
) -> dict[str, Any]:
    """Write `out/SPLIT-NNNNN.parquet`, and return a summary of them."""
    data = data or Data()
    _check(source, data.skip_broken)
    header = Header(tuple(source.categories), source.format)
    stored = _stored(_assign_splits(source, data.val_percent, data.seed), source, data, progress)
    written = {
        split: _write_split(out, split, header, (row[1:] for row in rows))
        for split, rows in itertools.groupby(stored, key=lambda row: row[0])
    }
    every = [record for records in written.values() for record in records]
    classes = Counter(box.label for record in every for box in record.boxes)
    taught = {box.label for record in written.get("train", ()) for box in record.boxes}
    source.notes["held-out boxes of classes that training lacks"] += sum(
        n for c, n in classes.items() if c not in taught
    )
    return {
        "source": source.format,
        "images": len(every),
        "boxes": classes.total(),
        "splits": {
            split: {
                "images": len(records),
                "boxes": sum(len(record.boxes) for record in records),
                "targets": sum(len(header.only_things(r).targets) for r in records if r.duplicate_of is None),
            }
            for split, records in written.items()
        },
        "classes": {name: classes[label] for label, name in enumerate(header.class_names)},
        "dropped": dict(+source.dropped),
        "notes": dict(+source.notes),
        "duplicates": {record.id: record.duplicate_of for record in every if record.duplicate_of},
        "skipped": source.skipped,
    }
