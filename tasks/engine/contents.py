"""Digests of what the dataset's parts hold, whatever the files that hold them. Stages depend on these."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

from detection.base.files import read_json, write_json, write_text
from detection.data.photos import bytes_digest
from detection.data.record import Record
from detection.data.shards import Header, Shards, splits_in
from tasks.graph import Job

INGEST = Job("ingest")


def _digest(header: Header, records: Iterable[Record], images: dict[str, str], groups: bool = False) -> str:
    """Of the pixels, and of the labels that training and scoring read."""
    classes = [(each.name, each.source_id, each.kind, each.frequency) for each in header.categories]
    digest = hashlib.sha256(ascii((classes, header.source, header.pixel_range)).encode())
    for r in records:
        boxes = [(b.label, b.xyxy, b.annotated_area, b.crowd, b.ignore, b.corners_3d) for b in r.boxes]
        about = (r.view, r.weather, r.time, r.negative_labels, r.non_exhaustive_labels, r.group if groups else None)
        digest.update(ascii((r.id, images[r.id], boxes, about)).encode())
    return digest.hexdigest()


def _images(shards: Shards) -> dict[str, str]:
    return {record.id: bytes_digest(image) for record, image in zip(shards.records, shards.images(), strict=True)}


def _write_ingests(folder: Path, source: str) -> None:
    train = Shards(INGEST.output, "train")
    write_json(folder / "images", images := _images(train), indent=None)
    write_text(folder / "train", _digest(train.header, train.records, images))
    write_text(folder / "groups", _digest(train.header, train.records, images, groups=True))
    for split in ("val", "test"):
        scored = Shards.scored(INGEST.output, split) if split in splits_in(INGEST.output) else None
        write_text(folder / split, _digest(scored.header, scored.records, _images(scored), True) if scored else "none")
    write_text(folder / "source", source)


def write_contents(job: Job, source: str) -> None:
    """For a job whose output is in place under the current folder. `source` is the digest of the raw dataset.

    A budget of 100% gets the same digest as all the training images.
    """
    assert INGEST.contents is not None
    if job == INGEST:
        _write_ingests(INGEST.contents, source)
    elif job.contents:
        budget = Shards(INGEST.output, "train", read_json(job.output / "ids.json"))
        write_text(job.contents, _digest(budget.header, budget.records, read_json(INGEST.contents / "images")))
