"""Write shards, one image at a time, in one of the formats."""

import hashlib
import io
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import cycle, islice
from pathlib import Path

from PIL import Image

from detection.base.errors import InputError
from detection.base.files import Names, link_or_copy
from detection.base.seeds import seed_for
from detection.data.exports import coco, voc, yolo
from detection.data.images import decode, encode_png
from detection.data.mix import Doubts, without_doubts
from detection.data.order import Stream, repeat_factors
from detection.data.record import Record
from detection.data.shards import Shards

SUFFIXES = {"JPEG": "jpg", "MPO": "jpg", "TIFF": "tif"}


@dataclass(frozen=True)
class Part:
    split: str
    shards: Shards
    doubts: Doubts = field(default_factory=dict)
    """Regions to paint out, as training does."""

    def rows(self) -> Iterator[tuple[Record, bytes]]:
        for record, data in zip(self.shards.records, self.shards.images(), strict=True):
            if record.id in self.doubts:
                pixels = decode(data, (record.width, record.height))
                record, pixels = without_doubts(record, pixels, self.doubts[record.id])
                data = encode_png(Image.fromarray(pixels))
            yield record, data


def suffix_of(image: bytes) -> str:
    kind = str(Image.open(io.BytesIO(image)).format)
    return SUFFIXES.get(kind, kind.lower())


def _rare_repeats(records: Sequence[Record], threshold: float) -> list[Record]:
    """The images to list again for repeat-factor sampling."""
    factors = repeat_factors(records, threshold)
    counts = Counter(Stream(factors, 0)(0, round(sum(factors))))
    return [record for at, record in enumerate(records) for _ in range(counts[at] - 1)]


def _repeats(records: Sequence[Record], share: float) -> list[Record]:
    """The images to list again so that `share` of all are synthetic. Each of the fewer kind is repeated alike."""
    real, made = ([r for r in records if r.is_synthetic == synthetic] for synthetic in (False, True))
    if not real or not made:
        return []
    fewer = real
    wanted = len(made) * (1 - share) / share
    if wanted < len(real):
        fewer = made
        wanted = len(real) * share / (1 - share)
    order = sorted(fewer, key=lambda record: seed_for("repeats", record.id))
    return list(islice(cycle(order), round(wanted) - len(fewer)))


def export(
    parts: Sequence[Part], out: Path, format: str, share: float | None = None, repeat_threshold: float = 0.0
) -> tuple[dict[str, list[Record]], Counter[str]]:
    """Returns each split's records as written, and counts of what was left out.

    A trainer draws all files alike, so to give synthetic images a `share` of training, some files are repeated.
    """
    writer = {"coco": coco, "yolo": yolo, "voc": voc}[format]
    header = parts[0].shards.header
    if any(part.shards.header.class_names != header.class_names for part in parts):
        raise InputError("these shards have different classes, and cannot be mixed")
    names = Names()
    written = dict[str, list[Record]]()
    dropped = Counter[str]()
    seen = set[tuple[int, bytes]]()
    for part in parts:
        (folder := writer.image_folder(out, part.split)).mkdir(parents=True, exist_ok=True)
        for record, data in part.rows():
            things = header.only_things(record)
            # Two samplings of one layout have the same id, and may have the same labels.
            if (identity := (hash(record), hashlib.sha256(data).digest())) in seen:
                dropped["images that were given twice"] += 1
                continue
            seen.add(identity)
            made_from = record.source_layout and f"{record.id.split('/')[0]}_{Names().stem(record.source_layout)}"
            name = f"{names.stem(made_from or record.id)}.{suffix_of(data)}"
            (folder / name).write_bytes(data)
            written.setdefault(part.split, []).append(replace(things, file_name=name))
            dropped["stuff regions"] += len(record.boxes) - len(things.boxes)
            if writer is yolo:
                dropped["crowd or ignored boxes, which YOLO cannot hold"] += len(things.boxes) - len(things.targets)
    folder = writer.image_folder(out, "train")
    training = written.get("train", [])
    again = _repeats(training, share) if share else []
    for record in again + (_rare_repeats(training, repeat_threshold) if repeat_threshold else []):
        first = folder / str(record.file_name)
        name = names.stem(f"{first.stem}_copy") + first.suffix
        link_or_copy(first, folder / name)
        written["train"].append(replace(record, file_name=name))
    writer.write_labels(out, written, header.things)
    return written, +dropped
