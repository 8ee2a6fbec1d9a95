"""Images that were made elsewhere, as training shards in a dataset's classes, with no copy of a held-out image."""

import difflib
import io
import tempfile
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from PIL import Image

from detection.base.errors import InputError, first_few
from detection.data.formats.source import Source, class_name
from detection.data.ingest import check_entries, in_threads, pixel_range_of, surveyed, write_split
from detection.data.leaks.content import Thumbnails
from detection.data.leaks.groups import components, equal_pairs
from detection.data.photos import bytes_digest, thumbnail_of
from detection.data.record import Record
from detection.data.settings import OutsideSettings
from detection.data.shards import Header, Shards

HELD_OUT_COPIES = "copies of held-out images"


def class_labels(source: Source, header: Header, classes: Mapping[str, str | None]) -> list[int | None]:
    """For each of the source's classes, the dataset's label, or None if its boxes are dropped."""
    ours = {thing.name: label for label, thing in enumerate(header.things)}
    theirs = [category.name for category in source.categories]
    meant = {class_name(name): to and class_name(to) for name, to in classes.items()}
    if unknown := sorted(meant.keys() - theirs):
        raise InputError(f"classes maps {unknown[0]!r}, but the source has only {first_few(theirs, 20)}")
    if unknown := sorted({to for to in meant.values() if to is not None} - ours.keys()):
        raise InputError(f"classes maps to {unknown[0]!r}, but the dataset has only {first_few(list(ours), 20)}")
    used = {theirs[box.label] for entry in source.entries for box in entry.record.boxes if not box.is_region}
    if unmatched := sorted(used - meant.keys() - ours.keys()):
        folded = {name.casefold(): name for name in ours}
        close = difflib.get_close_matches(unmatched[0].casefold(), folded, n=1)
        raise InputError(
            f"the dataset has no class named {first_few(list(map(repr, unmatched)), 20)}. Map each to one of "
            f"{first_few(list(ours), 20)}, or to null to drop its boxes, as in "
            f"classes: {{{unmatched[0]}: {folded[close[0]] if close else 'null'}}}"
        )
    return [None if (to := meant.get(name, name)) is None else ours.get(to) for name in theirs]


def _relabel(source: Source, labels: Sequence[int | None]) -> None:
    names = [category.name for category in source.categories]
    for at, entry in enumerate(source.entries):
        boxes = []
        for box in entry.record.boxes:
            if (label := labels[box.label]) is not None:
                boxes.append(replace(box, label=label))
            elif not box.is_region:
                source.dropped[f"boxes of {names[box.label]!r}, which classes drops"] += 1
        source.entries[at] = replace(entry, record=entry.record.with_boxes(boxes))


def _originals(
    thumbnails: Thumbnails, digests: list[str], training: Shards, held_out: Sequence[Shards]
) -> tuple[set[int], dict[int, str]]:
    """`thumbnails` and `digests` have the source's images. Returns the places of those that repeat a held-out image,
    and for those that repeat a training image, its id. A copy of a copy counts."""
    count = len(digests)
    real = list[Record]()
    for shards in (*held_out, training):
        for record, data in zip(shards.records, shards.images(), strict=True):
            thumbnails.add(record, thumbnail_of(Image.open(io.BytesIO(data))))
            digests.append(bytes_digest(data))
            real.append(record)
    first_training = len(digests) - len(training)
    links = [pair for pair in (*equal_pairs(digests), *thumbnails.copies()) if min(pair) < count]
    groups = components(len(digests), links)
    leaks = set(groups[count:first_training])
    known = {groups[at]: real[at - count].id for at in reversed(range(first_training, len(digests)))}
    return (
        {at for at in range(count) if groups[at] in leaks},
        {at: known[groups[at]] for at in range(count) if groups[at] in known},
    )


def ingest_outside(
    name: str,
    source: Source,
    settings: OutsideSettings,
    training: Shards,
    held_out: Sequence[Shards],
    out: Path,
    progress: Callable[[int], None] = lambda _: None,
) -> dict[str, Any]:
    """Write `out/train-NNNNN.parquet`. An image that repeats a training image names it as its `source_layout`."""
    data = settings.reading
    check_entries(source, data.skip_broken)
    _relabel(source, class_labels(source, training.header, settings.classes))
    with tempfile.TemporaryFile(dir=out) as file:
        images = surveyed(source, data, thumbnails := Thumbnails(file), progress)
        leaked, copied = _originals(thumbnails, [image.digest for image in images], training, held_out)
    source.dropped[HELD_OUT_COPIES] += len(leaked)
    kept = [at for at in range(len(images)) if at not in leaked]
    records = [
        Record(
            f"{name}/{(record := images[at].record).id}",
            record.width,
            record.height,
            record.boxes,
            file_name=record.file_name,
            origin="outside",
            source_layout=copied.get(at),
        )
        for at in kept
    ]
    classes = Counter(box.label for record in records for box in record.targets)
    if not classes:
        left_out = ", ".join(f"{count} {what}" for what, count in (+source.dropped).items())
        raise InputError(f"it has no box to train on, after dropping {left_out or 'nothing'}")
    if any(image.levels for image in images) and not data.pixel_range:
        data = data.model_copy(update={"pixel_range": training.header.pixel_range})
    pixel_range = pixel_range_of(images, ["train"] * len(images), data, source)
    stored = in_threads(lambda at: images[at].stored(pixel_range), kept)
    write_split(out, "train", Header(training.header.categories, "outside"), zip(records, stored, strict=True))
    source.notes["images that repeat a training image"] += sum(at in copied for at in kept)
    if lacking := [thing.name for label, thing in enumerate(training.header.things) if not classes[label]]:
        source.notes[f"classes that it never labels, and so teaches as background ({first_few(lacking)})"] = len(
            lacking
        )
    return {
        "format": source.format,
        "images": len(records),
        "boxes": classes.total(),
        "dropped": dict(+source.dropped),
        "notes": dict(+source.notes),
        "left_out": [images[at].record.id for at in sorted(leaked)],
        "skipped": source.skipped,
    }
