"""Write shards, one image at a time, in one of the formats."""

import hashlib
import io
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from PIL import Image

from detection.data.errors import InputError
from detection.data.exports import coco, voc, yolo
from detection.data.files import Names
from detection.data.record import Record
from detection.data.shards import Shards

SUFFIXES = {"JPEG": "jpg", "MPO": "jpg", "TIFF": "tif"}


def export(parts: Sequence[tuple[str, Shards]], out: Path, format: str) -> tuple[dict[str, list[Record]], Counter[str]]:
    """Each part is a split's name and images. Returns the records as written, and counts of what was left out."""
    writer, header = {"coco": coco, "yolo": yolo, "voc": voc}[format], parts[0][1].header
    if any(shards.header.class_names != header.class_names for _, shards in parts):
        raise InputError("these shards have different classes, and cannot be mixed")
    names, written, dropped, seen = Names(), dict[str, list[Record]](), Counter[str](), set[tuple[int, bytes]]()
    for split, shards in parts:
        (folder := writer.image_folder(out, split)).mkdir(parents=True, exist_ok=True)
        for index, record in enumerate(shards.records):
            data, things = shards.image(index), header.only_things(record)
            # Two samplings of one layout have the same id, and may have the same labels.
            if (identity := (hash(record), hashlib.sha256(data).digest())) in seen:
                dropped["images that were given twice"] += 1
                continue
            seen.add(identity)
            kind = str(Image.open(io.BytesIO(data)).format)
            made_from = record.source_layout and f"{record.id.split('/')[0]}_{Names().stem(record.source_layout)}"
            name = f"{names.stem(made_from or record.id)}.{SUFFIXES.get(kind, kind.lower())}"
            (folder / name).write_bytes(data)
            written.setdefault(split, []).append(replace(things, file_name=name))
            dropped["stuff regions"] += len(record.boxes) - len(things.boxes)
            if writer is yolo:
                dropped["crowd or ignored boxes, which YOLO cannot hold"] += len(things.boxes) - len(things.targets)
    writer.write_labels(out, written, header.things)
    return written, +dropped
