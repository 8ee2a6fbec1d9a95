"""Tiny datasets as people's tools write them, and what ingest makes of them."""

import json
import zlib

import numpy as np
from PIL import Image

from detection.data.formats.detect import read_source
from detection.data.ingest import ingest
from detection.data.settings import Data
from detection.data.shards import Shards, splits_in

W, H = 200, 100
CAT, DOG = ("cat", 20, 10, 60, 50), ("dog", 100, 40, 180, 90)
BOTH = [CAT, DOG]


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    content = content if isinstance(content, str | bytes) else json.dumps(content)
    path.write_bytes(content.encode() if isinstance(content, str) else content)


def scene(seed, size=(W, H)):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 255, (12, size[0] // 10, 3), "uint8")).resize(size)


def photo(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    scene(zlib.crc32("/".join(path.parts[-3:]).encode())).save(path)


def row(box, extra=""):
    name, x1, y1, x2, y2 = box
    return f"{int(name == 'dog')} {(x1 + x2) / 2 / W} {(y1 + y2) / 2 / H} {(x2 - x1) / W} {(y2 - y1) / H}{extra}\n"


def yolo(folder, text=None):
    for split, stem in (("train", "a"), ("val", "b")):
        photo(folder / f"images/{split}/{stem}.jpg")
        put(folder / f"labels/{split}/{stem}.txt", text or row(CAT) + row(DOG))
    put(folder / "data.yaml", "train: images/train\nval: images/val\nnames: [cat, dog]\n")


def xml(file, boxes=BOTH, more=""):
    corners = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    objects = "".join(
        f"<object><name>{n}</name><bndbox>{corners.format(*b)}</bndbox>{more}</object>" for n, *b in boxes
    )
    size = f"<size><width>{W}</width><height>{H}</height></size>"
    return f"<annotation><filename>{file}</filename>{size}{objects}</annotation>"


def coco(files=("a.jpg", "b.jpg"), boxes=BOTH, edit=lambda annotation: None, ids=(1, 2)):
    annotations = [
        {"image_id": at, "category_id": ids[n == "dog"], "bbox": [a, b, c - a, d - b], "area": (c - a) * (d - b)}
        for at in range(1, len(files) + 1)
        for n, a, b, c, d in boxes
    ]
    for id, annotation in enumerate(annotations, 1):
        annotation["id"] = id
        edit(annotation)
    return {
        "images": [{"id": at, "file_name": name, "width": W, "height": H} for at, name in enumerate(files, 1)],
        "annotations": annotations,
        "categories": [{"id": id, "name": name} for id, name in zip(ids, ("cat", "dog"), strict=True)],
    }


def coco_folder(folder, document):
    put(folder / "all.json", document)
    for image in document["images"]:
        photo(folder / "images" / image["file_name"])


class Ingested:
    def __init__(self, source, out, held_out=None, **settings):
        self.summary = ingest(read_source(source, data := Data(**settings)), out, data, held_out=held_out)
        self.shards = {split: Shards(out, split) for split in splits_in(out)}
        self.header = self.shards["train"].header
        self.records = [record for shards in self.shards.values() for record in shards.records]

    @property
    def boxes(self):
        """Each image's targets, by class name."""
        names = self.header.class_names
        return [[(names[b.label], *(round(v, 1) for v in b.xyxy)) for b in record.targets] for record in self.records]

    def scored(self, split):
        return {record.id for record in self.shards[split].records if not record.duplicate_of}
