import io
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from samples import NAMES, square, write_coco

from detection.base.errors import InputError
from detection.data.formats.detect import read_source
from detection.data.images import decode, encode_png
from detection.data.ingest import ingest
from detection.data.record import Box, Record
from detection.data.settings import Data
from detection.data.shards import Shards
from flows import api

ROWS = {split: [square(f"{split}{i}", [len(split), i]) for i in range(3)] for split in ("train", "val")}


def coco(root):
    for split, rows in ROWS.items():
        write_coco(root, split, rows)


def voc(root):
    for folder in ("Annotations", "JPEGImages", "ImageSets/Main"):
        (root / folder).mkdir(parents=True)
    for split, rows in ROWS.items():
        (root / f"ImageSets/Main/{split}.txt").write_text("\n".join(record.id for record, _ in rows))
        for record, image in rows:
            corners = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
            objects = [f"<name>{NAMES[b.label]}</name><bndbox>{corners.format(*b.xyxy)}</bndbox>" for b in record.boxes]
            xml = "".join(f"<object>{body}</object>" for body in objects)
            (root / f"Annotations/{record.id}.xml").write_text(f"<annotation>{xml}</annotation>")
            (root / f"JPEGImages/{record.id}.png").write_bytes(image)


def yolo(root):
    for split, rows in ROWS.items():
        for folder in ("images", "labels"):
            (root / split / folder).mkdir(parents=True)
        for record, image in rows:
            lines = []
            for box in record.boxes:
                x1, y1, x2, y2 = np.divide(box.xyxy, (128, 96, 128, 96))
                lines.append(f"{box.label} {(x1 + x2) / 2} {(y1 + y2) / 2} {x2 - x1} {y2 - y1}")
            (root / split / f"labels/{record.id}.txt").write_text("\n".join(lines))
            (root / split / f"images/{record.id}.png").write_bytes(image)
    (root / "data.yaml").write_text(
        "train: ../train/images\nval: ../val/images\ntest: ../test/images\nnames: [red, blue]"
    )


def run(root):
    return ingest(read_source(root / "in"), root / "out")


def test_boxes_are_clipped_or_dropped_and_counted(tmp_path):
    coco(tmp_path / "in")
    boxes = (Box(0, (-10, 5, 30, 25)), Box(0, (10, 20, 30, 20)), Box(1, (200, 0, 220, 9)))
    write_coco(tmp_path / "in", "train", [(replace(ROWS["train"][0][0], boxes=boxes), ROWS["train"][0][1])])
    summary = run(tmp_path)
    assert [box.xyxy for box in Shards(tmp_path / "out", "train").records[0].boxes] == [(0, 5, 30, 25)]
    assert summary["dropped"] == {"boxes with no area inside the image": 2, "image files that no split lists": 2}
    assert summary["notes"]["boxes clipped to the image"] == 1
    assert summary["notes"]["held-out boxes of classes that training lacks"] == summary["classes"]["blue"] > 0


def test_classes_meet_by_name_across_coco_files(tmp_path):
    write_coco(tmp_path / "in", "train", ROWS["train"])
    write_coco(tmp_path / "in", "val", ROWS["val"], names=NAMES[::-1])
    run(tmp_path)
    assert Shards(tmp_path / "out", "val").records[0].boxes[0].label == 1 - ROWS["val"][0][0].boxes[0].label


def test_an_image_listed_in_both_splits_is_never_trained_on(tmp_path):
    voc(tmp_path / "in")
    (tmp_path / "in/ImageSets/Main/train.txt").write_text("train0\ntrain1\ntrain2\nval0")
    assert run(tmp_path)["dropped"] == {"repeated listings of an image": 1}
    assert len(Shards(tmp_path / "out", "train")) == len(Shards(tmp_path / "out", "val")) == 3


@pytest.mark.parametrize("near", [False, True])
def test_a_held_out_image_that_repeats_a_training_one_is_not_scored(near, tmp_path):
    coco(tmp_path / "in")
    (tmp_path / "in/val/val1.png").write_bytes(ROWS["train"][0][1])
    if near:
        darker = Image.open(tmp_path / "in/val/val1.png").point(lambda value: value * 0.9)
        darker.save(tmp_path / "in/val/val1.png", "JPEG", quality=95)
    assert run(tmp_path)["duplicates"] == {"val/val1.png": "train/train0.png"}
    assert [record.id for record in Shards.scored(tmp_path / "out", "val").records] == ["val/val0.png", "val/val2.png"]
    ingest(read_source(tmp_path / "in"), tmp_path / "all", Data(score_duplicates=True))
    assert len(Shards.scored(tmp_path / "all", "val")) == 3


def test_missing_and_broken_images_are_skipped_only_when_asked(tmp_path):
    coco(tmp_path / "in")
    (tmp_path / "in/train/train0.png").unlink()
    (tmp_path / "in/val/val0.png").write_text("torn")
    with pytest.raises(InputError, match="1 of 6 images are missing: train0.png.*skip_broken"):
        run(tmp_path)
    summary = ingest(read_source(tmp_path / "in"), tmp_path / "out", Data(skip_broken=True))
    assert (summary["images"], summary["dropped"]) == (4, {"missing images": 1, "broken images": 1})
    assert "train0.png" in summary["skipped"][0] and "val0.png" in summary["skipped"][1]


def edit_json(path, edit):
    edit(data := json.loads(path.read_text()))
    path.write_text(json.dumps(data))


def labelme(root):
    """Polygons with no box, numbers as text, ids of mixed types, and a stale Windows path."""

    def edit(data):
        for image in data["images"]:
            image.update(file_name=f"C:\\old\\{image['file_name']}", width="128", id=str(image["id"]))
        for annotation in data["annotations"]:
            x, y, width, height = annotation.pop("bbox")
            annotation.update(
                image_id=float(annotation["image_id"]), segmentation=[[x, y, str(x + width), y, x, y + height]]
            )

    coco(root)
    for split in ROWS:
        edit_json(root / f"instances_{split}.json", edit)


def vott(root):
    voc(root)
    for split, rows in ROWS.items():
        (root / f"ImageSets/Main/{split}.txt").unlink()
        for name in NAMES:
            (root / f"ImageSets/Main/{name}_{split}.txt").write_text("".join(f"{r.id}.png -1\r\n" for r, _ in rows))


def darknet(root):
    yolo(root / "was")
    (root / "obj").mkdir()
    for path in root.glob("was/*/*/*"):
        path.rename(root / "obj" / path.name)
    shutil.rmtree(root / "was")
    (root / "obj.names").write_text("red\nblue\n")
    (root / "obj.data").write_text("classes = 2\ntrain = data/train.txt\nvalid = data/test.txt\nbackup = backup/")
    for name, rows in (("train", ROWS["train"]), ("test", ROWS["val"])):
        (root / f"{name}.txt").write_text("".join(f"data/obj/{record.id}.png\n" for record, _ in rows))


@pytest.mark.parametrize("write", [coco, voc, yolo, labelme, vott, darknet])
def test_every_tool_gives_the_same_shards(write, tmp_path):
    write(tmp_path / "in")
    assert run(tmp_path)["dropped"] == {}
    for split, rows in ROWS.items():
        shards = Shards(tmp_path / "out", split)
        for index, (read, (record, image)) in enumerate(zip(shards.records, rows, strict=True)):
            assert shards.image(index) == image
            assert [shards.header.class_names[b.label] for b in read.boxes] == [NAMES[b.label] for b in record.boxes]
            assert np.allclose([b.xyxy for b in read.boxes], [b.xyxy for b in record.boxes])


@pytest.mark.parametrize("write, file", [(voc, "Annotations/val0.xml"), (yolo, "data.yaml"), (darknet, "obj.data")])
def test_an_annotation_file_stands_for_its_dataset(write, file, tmp_path):
    write(tmp_path)
    assert read_source(tmp_path / file) == read_source(tmp_path)


def test_a_named_coco_file_is_read_alone_with_images_from_a_sibling_folder(tmp_path):
    coco(tmp_path)
    (tmp_path / "annotations").mkdir()
    chosen = (tmp_path / "instances_train.json").rename(tmp_path / "annotations/mine.json")
    assert [entry.record.id for entry in read_source(chosen).entries] == [f"train/train{i}.png" for i in range(3)]


def test_stuff_follows_things_and_is_kept_from_detectors(tmp_path):
    coco(tmp_path / "in")
    regions = [{"id": 1, "image_id": 0, "category_id": id, "bbox": [0, 0, 128, 40]} for id in (92, 183)]
    kinds = [{"id": 92, "name": "sky-other"}, {"id": 183, "name": "other"}]
    (tmp_path / "in/stuff_train.json").write_text(
        json.dumps({"images": [{"id": 0}], "annotations": regions, "categories": kinds})
    )
    ingest(read_source(tmp_path / "in", Data(stuff=True)), tmp_path / "out")
    shards = Shards(tmp_path / "out", "train")
    assert [thing.name for thing in shards.header.things] == NAMES
    assert (len(shards.records[0].boxes), len(shards.header.only_things(shards.records[0]).boxes)) == (3, 2)


def test_input_past_a_limit_is_refused(tmp_path):
    coco(tmp_path / "in")
    edit_json(
        tmp_path / "in/instances_val.json", lambda data: data["annotations"].extend(data["annotations"][:1] * 10_000)
    )
    with pytest.raises(InputError, match="10,002 boxes: the limit"):
        run(tmp_path)
    coco(tmp_path / "in")
    Image.new("1", (11_000, 11_000)).save(tmp_path / "in/val/val0.png")
    with pytest.raises(InputError, match=r"val0.png \(over the limit of 120,000,000 pixels"):
        run(tmp_path)


def test_files_that_nothing_refers_to_are_counted(tmp_path):
    yolo(tmp_path / "in")
    (tmp_path / "in/train/images/train0.png").rename(tmp_path / "in/stray.png")
    assert run(tmp_path)["dropped"] == {"label files that have no image": 1, "image files that no split lists": 1}


def test_validation_that_repeats_training_is_replaced_by_a_seeded_split(tmp_path):
    yolo(tmp_path / "in")
    (tmp_path / "in/data.yaml").write_text("train: train/images\nval: train/images\nnames: [red, blue]")
    assert {split: counts["images"] for split, counts in run(tmp_path)["splits"].items()} == {"train": 2, "val": 1}


@pytest.mark.parametrize("stated, corner", [((20, 40), 255), ((40, 20), 0)])
def test_a_rotated_photo_is_stored_as_it_was_labelled(stated, corner, tmp_path):
    pixels, exif, file = np.zeros((20, 40, 3), np.uint8), Image.Exif(), io.BytesIO()
    pixels[10:, :20], exif[0x0112] = 255, 6
    Image.fromarray(pixels).save(file, "JPEG", exif=exif)
    coco(tmp_path / "in")
    write_coco(tmp_path / "in", "train", [(Record("photo", *stated, (Box(0, (0, 0, 9, 9)),)), file.getvalue())])
    run(tmp_path)
    stored = Image.open(io.BytesIO(Shards(tmp_path / "out", "train").image(0)))
    assert stored.size == stated and not stored.getexif()
    assert stored.getpixel((2, 2))[0] == pytest.approx(corner, abs=8)


def test_sixteen_bit_images_are_scaled():
    assert (decode(encode_png(Image.fromarray(np.full((8, 8), 0x8000, np.uint16))), (4, 4)) == 128).all()


@pytest.mark.parametrize(
    "write, file, content, message",
    [
        (coco, "train/train1.png", b"text", r"train1.png \(not an image"),
        (coco, "train/train1.png", ROWS["train"][1][1][:900], r"train1.png \(.*truncated"),
        (coco, "train/train1.png", encode_png(Image.new("L", (64, 48))), "64×48, but its labels say 128×96"),
        (coco, "instances_val.json", b'{"images": [', "instances_val.json is not valid COCO"),
        (coco, "more_train.json", b'{"annotations": [], "categories": []}', "could both be the train split"),
        (coco, "train/train0.txt", b"0 .5 .5 .1 .1", "coco and yolo labels"),
        (voc, "Annotations/val0.xml", b"<annotation><object>", "val0.xml is not readable XML"),
        (voc, "Annotations/val0.xml", b'<!DOCTYPE a [<!ENTITY b "c">]><annotation/>', "val0.xml is not readable XML"),
        (voc, "Annotations/val0.xml", b"<annotation><object/></annotation>", "val0.xml is not valid VOC"),
        (voc, "Annotations/val0.xml", b"<annotation>" + b"<a>" * 9999, "val0.xml nests its tags deeper"),
        (yolo, "val/labels/val0.txt", b"2 .5 .5 .1 .1", "val0.txt, line 1: class 2"),
        (yolo, "val/labels/val0.txt", b"\n0 50 50 10 10", "line 2: coordinates must be fractions"),
        (yolo, "val/labels/val0.txt", b"0 0,5 0,5 0,1 0,1", "expected numbers"),
        (yolo, "data.yaml", b"train: train/images\nval: gone/images\nnames: [a, b]", "val names gone/images"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_named(write, file, content, message, tmp_path):
    write(tmp_path / "in")
    (tmp_path / "in" / file).write_bytes(content)
    with pytest.raises(InputError, match=message):
        run(tmp_path)


@pytest.mark.parametrize(
    "name, images, boxes, dropped, leaks",
    [
        ("bccd", 364, 4886, 2, 4),
        ("road_vehicles", 3004, 24324, 24, 36),
        ("bdd100k_small", 300, 5267, 0, 0),
        ("coco_tiny", 100, 852, 0, 0),
    ],
)
@pytest.mark.slow
def test_real_datasets(real_data, tmp_path, name, images, boxes, dropped, leaks):
    summary = ingest(read_source(real_data / name), tmp_path)
    assert (summary["images"], summary["boxes"], sum(summary["dropped"].values())) == (images, boxes, dropped)
    found = {Path(id).name for id in summary["duplicates"]}
    assert len(found) == leaks
    if name == "bccd":
        assert "BloodImage_00037.jpg" in found and summary["splits"]["val"]["images"] == 87
    if name == "road_vehicles":
        assert all(each in (real_data / name / "valid_duplicates_of_train.csv").read_text() for each in found)


def test_real_exports_give_their_known_boxes(real_data, tmp_path):
    answers = sorted((real_data / "exports_expected").glob("*.json"))
    assert answers
    for answer in answers:
        summary, read = ingest(read_source(real_data / "exports" / answer.stem), tmp_path / answer.stem), {}
        for split in summary["splits"]:
            shards = Shards(tmp_path / answer.stem, split)
            read |= {record.id: record for record in shards.records}
        for image in json.loads(answer.read_text())["images"]:
            boxes, frame = read[image["file"]].boxes, [image["width"], image["height"]] * 2
            assert [shards.header.class_names[box.label] for box in boxes] == [box["name"] for box in image["boxes"]]
            for box, known in zip(boxes, image["boxes"], strict=True):
                assert box.xyxy == pytest.approx(np.clip(known["xyxy"], 0, frame), abs=0.02)


@pytest.mark.parametrize("stuff", [False, True])
def test_coco_stuff_that_is_merged_with_the_things_is_not_learned_by_detectors(stuff, dataset, tmp_path):
    for split in ("train", "val"):
        plain = write_coco(dataset, split, [square(f"{split}{i}", [len(split), i]) for i in range(2)])
        data = json.loads(plain.read_text())
        data["categories"] += [{"id": 157, "name": "sky-other"}, {"id": 183, "name": "other"}]
        data["annotations"] += [
            {"id": id, "image_id": 0, "category_id": id, "bbox": [0, 0, 99, 9]} for id in (157, 183)
        ]
        plain.with_name(f"instances_stuff_{split}2017.json").write_text(json.dumps(data))
    summary = api.ingest(dataset, tmp_path / "out", stuff=stuff)
    header = Shards(tmp_path / "out", "train").header
    assert [thing.name for thing in header.things] == ["red", "blue"]
    assert summary["classes"].get("sky-other", 0) == 2 * stuff and sum(summary["dropped"].values()) == 4 - 2 * stuff
