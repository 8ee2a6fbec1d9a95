"""Small datasets, settings and strategies that tests share."""

import json
from functools import cache

import numpy as np
from hypothesis import strategies as st
from PIL import Image

from detection.base.documents import parse_yaml
from detection.data.images import encode_png
from detection.data.record import Box, Category, Record
from detection.data.shards import Header, shard_path, write_shard
from flows.workspace.params_file import with_changes
from flows.workspace.presets import preset_text
from tasks.params import parse_params

NAMES = ["red", "blue"]
COLOURS = [(220, 30, 30), (30, 30, 220)]
HEADER = Header(tuple(map(Category, NAMES)), "coco")


@cache
def _smoke_text():
    return preset_text("smoke")


def smoke(**changes):
    """The smoke preset's settings. `a__b=1` sets `a.b`."""
    text = with_changes(_smoke_text(), [(key.replace("__", "."), value) for key, value in changes.items()])
    return parse_params(parse_yaml(text, "params.yaml"))


def square(id, seed):
    """A 128×96 image with one rectangle in each half."""
    rng = np.random.default_rng(seed)
    pixels, boxes = rng.integers(120, 136, (96, 128, 3), dtype=np.uint8), []
    for left in (0, 64):
        width, height = rng.integers(28, 52, 2).tolist()
        x, y, label = left + int(rng.integers(64 - width)), int(rng.integers(96 - height)), int(rng.integers(2))
        pixels[y : y + height, x : x + width] = COLOURS[label]
        boxes.append(Box(label, (x, y, x + width, y + height)))
    return Record(id, 128, 96, tuple(boxes)), encode_png(Image.fromarray(pixels))


def write_squares(folder):
    for seed, (split, count) in enumerate((("train", 64), ("val", 16))):
        write_shard(shard_path(folder, split, 0), HEADER, [square(f"{split}{i}", [seed, i]) for i in range(count)])
    return folder


def write_coco(folder, split, rows, names=NAMES):
    (folder / split).mkdir(parents=True, exist_ok=True)
    images, annotations = [], []
    for id, (record, image) in enumerate(rows):
        (folder / split / f"{record.id}.png").write_bytes(image)
        images.append({"id": id, "file_name": f"{record.id}.png", "width": record.width, "height": record.height})
        for box in record.boxes:
            x1, y1, x2, y2 = box.xyxy
            about = {"image_id": id, "category_id": box.label, "bbox": [x1, y1, x2 - x1, y2 - y1]}
            annotations.append({"id": len(annotations), "iscrowd": int(box.crowd), **about})
    categories = [{"id": id, "name": name} for id, name in enumerate(names)]
    path = folder / f"instances_{split}.json"
    path.write_text(json.dumps({"images": images, "annotations": annotations, "categories": categories}))
    return path


@st.composite
def records(draw, most=6, classes=2):
    """Layouts of 64×48 pixels, with whole-pixel boxes."""
    boxes = []
    for _ in range(draw(st.integers(0, most))):
        x, y = draw(st.integers(0, 63)), draw(st.integers(0, 47))
        xyxy = (x, y, draw(st.integers(x + 1, 64)), draw(st.integers(y + 1, 48)))
        boxes.append(Box(draw(st.integers(0, classes - 1)), xyxy))
    view = draw(st.sampled_from([None, "front", "front left", "back right"]))
    return Record("layout", 64, 48, tuple(dict.fromkeys(boxes)), view=view)
