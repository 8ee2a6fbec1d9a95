"""Any supported dataset to Parquet shards, with a count of everything that was dropped."""

import itertools
import os
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from detection.base.errors import InputError, first_few, setting
from detection.data.depth import Levels, Range, common_range
from detection.data.formats.source import Entry, Source
from detection.data.geometry import clipped
from detection.data.leaks.content import Thumbnails
from detection.data.leaks.groups import find_groups
from detection.data.photos import BrokenImage, Survey, read_photo, survey
from detection.data.record import Record
from detection.data.settings import Data
from detection.data.shards import SPLITS, Header, shard_path, write_shard
from detection.data.splits import HeldOut, Splitter

Item = TypeVar("Item")
Result = TypeVar("Result")
SHARD_BYTES = 64 * 2**20
SHARD_ROWS = 4096
MAX_BOXES = 10_000
"""In one image."""
SKIP = "to go on without them, set data.skip_broken, or --skip-broken for ingest"
OUTSIDE = "boxes that lay mostly outside their image"


@dataclass(frozen=True)
class SurveyedImage:
    entry: Entry
    record: Record
    """With its true size, and its boxes in pixels."""
    digest: str
    levels: Levels | None
    as_is: bool

    def stored(self, pixel_range: Range | None) -> bytes:
        assert self.entry.path is not None
        stated = self.entry.record.width, self.entry.record.height
        return self.entry.path.read_bytes() if self.as_is else read_photo(self.entry.path, stated, pixel_range).data


def in_threads(work: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """In order, with few results waiting at a time. Pillow lets other threads run while it decodes."""
    threads = min(os.cpu_count() or 1, 8)
    with ThreadPoolExecutor(threads) as pool:
        for start in range(0, len(items), 8 * threads):
            yield from pool.map(work, items[start : start + 8 * threads])


def check_entries(source: Source, skip_broken: bool) -> None:
    """All that can be refused before an image is opened."""
    missing = [entry for entry in source.entries if entry.path is None]
    names = [entry.record.id for entry in missing]
    if missing and len(missing) == len(source.entries):
        raise InputError(f"the dataset has {source.format} labels but none of their images: {first_few(names, 2)}")
    if missing and not skip_broken:
        where = " and ".join(dict.fromkeys(entry.split for entry in missing))
        raise InputError(
            f"{len(missing)} of {len(source.entries)} images are missing: {first_few(names)} (in {where}); {SKIP}"
        )
    source.dropped["missing images"] += len(missing)
    source.skipped += names
    source.entries = [entry for entry in source.entries if entry.path is not None]
    if not any(entry.record.boxes for entry in source.entries):
        raise InputError(f"the dataset has no boxes in {source.format} form")
    for record in (entry.record for entry in source.entries):
        if len(record.boxes) > MAX_BOXES:
            raise InputError(f"{record.id} has {len(record.boxes):,} boxes: the limit is {MAX_BOXES:,} in an image")


def _each_once(source: Source) -> list[Entry]:
    """In the order of their ids. An image that is listed in several splits stays held out."""
    kept: dict[str, Entry] = {}
    for entry in sorted(source.entries, key=lambda entry: ("val", "test", "train").index(entry.split)):
        first = kept.setdefault(entry.record.id, entry)
        if first.split == entry.split and first.record.boxes != entry.record.boxes:
            raise InputError(f"{entry.record.id} is listed twice in the {entry.split} split, with different boxes")
    source.dropped["repeated listings of an image"] += len(source.entries) - len(kept)
    return [kept[id] for id in sorted(kept)]


def _placed(entry: Entry, size: tuple[int, int], source: Source) -> Record:
    """Boxes in pixels and clipped to the image. Repeats, and those with no area left, are dropped."""
    sx, sy = size if entry.relative else (1, 1)
    distinct = dict.fromkeys(entry.record.boxes)
    boxes = []
    for box in entry.record.boxes:
        x1, y1, x2, y2 = box.xyxy
        if backwards := x2 < x1 or y2 < y1:
            x1, y1, x2, y2 = min(x1, x2), min(y1, y2), max(x1, x2), max(y1, y2)
        whole = replace(box, xyxy=(x1 * sx, y1 * sy, x2 * sx, y2 * sy)) if backwards or entry.relative else box
        inside = clipped(whole, *size)
        if inside is not whole:
            source.notes[OUTSIDE] += inside.area < 0.6 * whole.area
            source.notes["boxes clipped to the image"] += 0 < inside.area < 0.999 * whole.area
        if not inside.area:
            source.dropped["boxes with no area inside the image"] += 1
        elif distinct.pop(box, False) is False:
            source.dropped["boxes that repeat another exactly"] += 1
        else:
            boxes.append(inside)
            if backwards:
                source.notes["boxes with their corners the wrong way round, put right"] += 1
    return replace(entry.record, width=size[0], height=size[1], boxes=tuple(boxes), file_name=entry.record.id)


def _look(entry: Entry) -> Survey | BrokenImage:
    assert entry.path is not None
    try:
        return survey(entry.path, (entry.record.width, entry.record.height))
    except BrokenImage as error:
        return error


def surveyed(
    source: Source, data: Data, thumbnails: Thumbnails, progress: Callable[[int], None]
) -> list[SurveyedImage]:
    """Open every image once."""
    entries = _each_once(source)
    images = list[SurveyedImage]()
    broken = list[str]()
    for done, (entry, seen) in enumerate(zip(entries, in_threads(_look, entries), strict=True), 1):
        if isinstance(seen, BrokenImage):
            broken.append(f"{entry.record.id} ({seen.cause})")
        else:
            images.append(SurveyedImage(entry, _placed(entry, seen.size, source), seen.digest, seen.levels, seen.as_is))
            thumbnails.add(images[-1].record, seen.thumbnail)
        progress(done)
    if broken and not (data.skip_broken and images):
        raise InputError(f"{len(broken)} of {len(entries)} images cannot be used: {first_few(broken)}; {SKIP}")
    source.dropped["broken images"] += len(broken)
    source.skipped += broken
    outside = source.notes.pop(OUTSIDE, 0)
    boxes = sum(len(entry.record.boxes) for entry in entries)
    if outside >= max(10, boxes / 4) and data.box_format == "auto":
        raise InputError(
            f"{outside} of the dataset's {boxes} boxes lie mostly outside their images. Were the images resized after "
            f"labelling? If the boxes are right, name their convention with {setting('box_format')}"
        )
    return images


def own_splits(splits: list[str], source: Source) -> list[str]:
    if "train" in splits:
        return splits
    only = "val" if "val" in splits else "test"  # The only split, whatever it is called, is all there is to learn from.
    source.notes[f"{only} images used as the whole dataset, as it has no others"] += splits.count(only)
    return ["train" if split == only else split for split in splits]


def pixel_range_of(images: Sequence[SurveyedImage], splits: Sequence[str], data: Data, source: Source) -> Range | None:
    deep = [(image, split) for image, split in zip(images, splits, strict=True) if image.levels]
    if not deep:
        if data.pixel_range:
            raise InputError(f"{setting('pixel_range')} has no effect, as every image has 8 bits")
        return None
    kinds = {image.levels.is_float: image.record.id for image, _ in deep if image.levels}
    training = [image.levels for image, split in deep if image.levels and split == "train"]
    if not data.pixel_range and (len(kinds) > 1 or not training):
        why = "mix whole numbers and floating point" if training else "are all held out"
        raise InputError(
            f"the images with more than 8 bits {why}, as {' and '.join(kinds.values())} show: "
            f"set {setting('pixel_range')} to the values that are black and white"
        )
    low, high = data.pixel_range or common_range(training)
    source.notes[f"deep images stored as 8-bit, with {low:g} as black and {high:g} as white"] += len(deep)
    return low, high


def write_split(out: Path, split: str, header: Header, rows: Iterable[tuple[Record, bytes]]) -> None:
    waiting = []
    size = 0
    shards = itertools.count()
    for record, data in rows:
        waiting.append((record, data))
        if (size := size + len(data)) >= SHARD_BYTES or len(waiting) == SHARD_ROWS:
            write_shard(shard_path(out, split, next(shards)), header, waiting)
            waiting = []
            size = 0
    if waiting:
        write_shard(shard_path(out, split, next(shards)), header, waiting)


def _summary(written: dict[str, list[Record]], header: Header, source: Source) -> dict[str, Any]:
    every = [record for records in written.values() for record in records]
    classes = Counter(box.label for record in every for box in record.boxes if not box.is_region)
    taught = {box.label for record in written["train"] for box in record.boxes if not box.is_region}
    untaught = sum(count for label, count in classes.items() if label not in taught)
    source.notes["held-out boxes of classes that training lacks"] += untaught
    if not header.has_logs:
        source.notes["images in groups of copies or frames"] += sum(record.group is not None for record in every)
    return {
        "source": source.format,
        "images": len(every),
        "boxes": classes.total(),
        "splits": {
            split: {
                "images": len(records),
                "boxes": sum(not box.is_region for record in records for box in record.boxes),
                "targets": sum(len(header.only_things(r).targets) for r in records if r.duplicate_of is None),
                "groups": len({record.group or record.id for record in records}),
            }
            for split, records in written.items()
        },
        "classes": {name: classes[label] for label, name in enumerate(header.class_names)},
        **({"pixel_range": header.pixel_range} if header.pixel_range else {}),
        "dropped": dict(+source.dropped),
        "notes": dict(+source.notes),
        "duplicates": {record.id: record.duplicate_of for record in every if record.duplicate_of},
        "skipped": source.skipped,
    }


def ingest(
    source: Source,
    out: Path,
    data: Data | None = None,
    progress: Callable[[int], None] = lambda _: None,
    held_out: Path | None = None,
) -> dict[str, Any]:
    """Write `out/SPLIT-NNNNN.parquet`, and return a summary of them.

    A split that the dataset lacks is recorded in the file `held_out`, and is taken from there the next time.
    """
    data = data or Data()
    header = Header(tuple(source.categories), source.format)
    check_entries(source, data.skip_broken)
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=out) as file:
        images = surveyed(source, data, thumbnails := Thumbnails(file), progress)
        records = [image.record for image in images]
        digests = [image.digest for image in images]
        groups = find_groups(records, digests, thumbnails, data.group, header.has_logs)
    splits = own_splits([image.entry.split for image in images], source)
    splitter = Splitter(records, digests, splits, groups, data, source.notes)
    recorded = splitter.hold_out(HeldOut.read(held_out) if held_out else HeldOut())
    records = splitter.marked()
    written = dict[str, list[Record]]()
    header = replace(header, pixel_range=pixel_range_of(images, splits, data, source))
    for split in filter(set(splits).__contains__, SPLITS):
        places = [at for at, each in enumerate(splits) if each == split]
        written[split] = [records[at] for at in places]
        stored = in_threads(lambda at: images[at].stored(header.pixel_range), places)
        write_split(out, split, header, zip(written[split], stored, strict=True))
    if held_out:
        recorded.write(held_out)
    return _summary(written, header, source)
