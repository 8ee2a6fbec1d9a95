import csv
import json
import tempfile
from dataclasses import replace
from pathlib import Path

import hotcoco
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from pycocotools.coco import COCO
from samples import records

from detection.data.formats.detect import read_source
from detection.data.images import encode_png
from detection.data.ingest import ingest
from detection.data.record import Box, Category, Record
from detection.data.shards import Header, Shards, shard_path, write_shard
from flows.cli import main

FORMATS = pytest.mark.parametrize("format", ["coco", "yolo", "voc"])
ODD = ["<script>", "=SUM(1)", "no", "007", "猫", "traffic light", "a: b # c", 'it\'s "so"']
IDS = ["../../out.png", "C:\\x\\a.jpg", "a.png", "A.png", "фото 1.v2.png", "train/val/.hidden", "=1+1"]
THREE = Record("a", 64, 48, (Box(2, (1, 2, 9, 20)), Box(0, (10, 12, 30, 40)), Box(1, (5, 0, 64, 48))))


def shards_of(folder, splits, names):
    for split, some in splits.items():
        pixels = (
            np.random.default_rng([len(split), at]).integers(256, size=(48, 64), dtype=np.uint8) for at in range(9)
        )
        rows = [(record, encode_png(Image.fromarray(each))) for record, each in zip(some, pixels, strict=False)]
        write_shard(shard_path(folder, split, 0), Header(tuple(map(Category, names)), "coco"), rows)
    return folder


def content(folder):
    """By each image's bytes: its split, and its boxes by class name."""
    found = {}
    for split in ("train", "val"):
        shards = Shards(folder, split)
        for index, record in enumerate(shards.records):
            boxes = [(shards.header.class_names[box.label], np.round(box.xyxy, 4).tolist()) for box in record.boxes]
            found[shards.image(index)] = (split, boxes)
    return found


@FORMATS
@settings(max_examples=15)
@given(st.lists(records(classes=3), min_size=2, max_size=5), st.permutations(ODD), st.permutations(IDS))
def test_ingest_gives_back_what_was_exported(format, layouts, names, ids):
    first, *others = (replace(layout, id=id) for layout, id in zip([THREE, *layouts], ids, strict=False))
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch, "deep/inside")
        shards_of(root / "before", {"train": [first, *others[1:]], "val": others[:1]}, names[:3])
        assert main(["export", str(root / "before"), str(root / "out"), "--format", format]) == 0
        assert {path.name for path in [*Path(scratch).iterdir(), *root.iterdir()]} == {"deep", "before", "out"}
        assert ingest(read_source(root / "out"), root / "after")["dropped"] == {}
        assert content(root / "after") == content(root / "before")


@FORMATS
def test_an_independent_reader_sees_the_same_boxes(format, tmp_path):
    shards, out = shards_of(tmp_path / "shards", {"train": [THREE]}, "abc"), tmp_path / "out"
    assert main(["export", str(shards), str(out), "--format", format]) == 0
    if format == "coco":
        read = COCO(out / "annotations/instances_train.json").dataset
        assert "info" in read and (out / "train" / read["images"][0]["file_name"]).is_file()
    elif format == "yolo":  # This reader wants the class names beside the labels.
        (out / "data.yaml").rename(out / "labels/train/data.yaml")
        read = hotcoco.COCO.from_yolo(str(out / "labels/train"), images_dir=str(out / "images/train")).dataset
    else:
        read = hotcoco.COCO.from_voc(str(out)).dataset
    names = {category["id"]: category["name"] for category in read["categories"]}
    assert [names[each["category_id"]] for each in read["annotations"]] == ["c", "a", "b"]
    boxes = [[9, 20], [30, 40], [64, 48]]  # Readers differ by one on VOC's top-left corner, but not on this one.
    assert np.allclose([np.add(each["bbox"][:2], each["bbox"][2:]) for each in read["annotations"]], boxes, atol=1e-4)


def test_a_mixed_export_says_which_images_are_synthetic(tmp_path, capsys):
    real = shards_of(
        tmp_path / "real", {"train": [THREE.with_boxes([*THREE.boxes, Box(0, (0, 0, 5, 5), crowd=True)])]}, "abc"
    )
    made = replace(
        THREE, id="synthetic/a/0", source_layout="a", origin="generated", prompt="=cmd", seed=7, generator="abc"
    )
    extra = shards_of(tmp_path / "made", {"train": [made]}, "abc")
    words = ["export", str(real), str(tmp_path / "out"), "--format", "yolo", "--add", str(extra)]
    assert main(words) == 0 and "dropped 1 crowd or ignored boxes" in capsys.readouterr().out
    listed = list(csv.DictReader((tmp_path / "out/images.csv").read_text().splitlines()))
    assert [(row["file"], row["synthetic"], row["prompt"]) for row in listed] == [
        ("a.png", "False", ""),
        ("synthetic_a.png", "True", "'=cmd"),
    ]
    assert "| train | 2 | 1 |" in (tmp_path / "out/README.md").read_text()
    assert main(words) == 2 and "not an empty folder" in capsys.readouterr().err


def test_real_coco_keeps_its_category_ids_and_crowds(real_data, tmp_path):
    assert main(["ingest", str(real_data / "coco_tiny"), str(tmp_path / "shards")]) == 0
    assert main(["export", str(tmp_path / "shards"), str(tmp_path / "out"), "--format", "coco"]) == 0

    def boxes(root, name):
        rows = json.loads((root / f"annotations/instances_{name}.json").read_text())["annotations"]
        return sorted(
            (row["category_id"], row["iscrowd"], row["area"], np.round(row["bbox"]).tolist()[0]) for row in rows
        )

    assert boxes(tmp_path / "out", "val") == boxes(real_data / "coco_tiny", "val2017")


def test_only_an_image_with_the_same_pixels_and_labels_is_given_twice(tmp_path, capsys):
    made = replace(THREE, id="synthetic/a/0", source_layout="a", origin="generated", generator="abc")
    first = shards_of(tmp_path / "first", {"train": [made]}, "abc")
    other_pixels = shards_of(tmp_path / "other", {"train": [THREE, made]}, "abc")
    words = ["export", first, tmp_path / "out", "--format", "coco", "--add", other_pixels, "--add", first]
    assert main(list(map(str, words))) == 0
    assert "3 images, 9 boxes; dropped 1 images that were given twice" in capsys.readouterr().out
