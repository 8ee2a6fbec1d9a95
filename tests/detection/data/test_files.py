"""Which file is meant, files that cannot be read, limits, deep images, and the less common formats."""

import io
import json
import zipfile

import cv2
import numpy as np
import pytest
from datasets_on_disk import BOTH, CAT, DOG, coco, photo, put, row, scene, xml, yolo
from PIL import Image

from detection.base.errors import InputError
from detection.data.photos import read_photo

NAMES = ("0.jpg", "1.jpg", "2.jpg")


def roboflow(folder):
    for split in ("train", "valid"):
        put(folder / split / "_annotations.coco.json", coco(NAMES))
        for name in NAMES:
            photo(folder / split / name)


def voc_in_batches(folder):
    for batch in ("monday", "valid"):
        for name in NAMES:
            photo(folder / batch / name), put((folder / batch / name).with_suffix(".xml"), xml(name))


def coco_with_folders(folder):
    names = [f"{day}/{name}" for day in ("monday", "valid") for name in NAMES]
    put(folder / "all.json", coco(names))
    for name in names:
        photo(folder / name)


def yolo_lists(folder):
    for split in ("train", "valid"):
        put(folder / f"{split}.txt", "".join(f"/old/{split}/{name}\n" for name in NAMES))
        for name in NAMES:
            photo(folder / split / name), put((folder / split / name).with_suffix(".txt"), row(CAT))
    put(folder / "data.yaml", "train: train.txt\nval: valid.txt\nnames: [cat]")


@pytest.mark.parametrize("write", [roboflow, voc_in_batches, coco_with_folders, yolo_lists])
def test_a_namesake_does_not_stand_in_for_a_missing_image(write, dataset, ingested):
    write(dataset)
    assert len(ingested().records) == 6
    (dataset / "valid/0.jpg").unlink()
    with pytest.raises(InputError, match="1 of 6 images are missing"):
        ingested()


def test_both_splits_may_keep_their_images_in_one_folder(dataset, ingested):
    for split, names in (("train", NAMES[:2]), ("val", NAMES[2:])):
        put(dataset / f"annotations/{split}.json", coco(names))
    for name in NAMES:
        photo(dataset / "train" / name)
    assert ingested().scored("val") == {"train/2.jpg"}


@pytest.mark.parametrize(
    "content", ["", "{}", '{"images": [{"id"', "version https://git-lfs", b"\0" * 99, '{"images": []}']
)
def test_an_annotation_file_that_cannot_be_read_is_never_passed_over(content, dataset, ingested):
    roboflow(dataset), put(dataset / "train/_annotations.coco.json", content)
    with pytest.raises(InputError, match="train/_annotations.coco.json"):
        ingested()


def test_training_images_whose_annotation_file_is_gone_are_not_passed_over(dataset, ingested):
    roboflow(dataset), (dataset / "train/_annotations.coco.json").unlink()
    with pytest.raises(InputError, match="train holds 3 training images"):
        ingested()


def test_the_official_voc_layout(dataset, ingested):
    for name in "abc":
        photo(dataset / f"JPEGImages/{name}.jpg"), photo(dataset / f"SegmentationClass/{name}.png")
        put(dataset / f"Annotations/{name}.xml", xml(f"{name}.jpg"))
    assert {record.id for record in ingested().records} == {f"JPEGImages/{name}.jpg" for name in "abc"}
    (dataset / "JPEGImages/a.jpg").unlink()
    with pytest.raises(InputError, match="missing: a.jpg"):
        ingested()


@pytest.mark.parametrize(
    "change, message",
    [
        (lambda folder: photo(folder / "images/train/a.png"), "a.txt could be the labels of"),
        (lambda folder: put(folder / "images/train/a.txt", row(DOG)), "could have the labels of any of"),
        (lambda folder: (folder / "labels/val").rename(folder / "labels/valid"), "b.jpg has no label file, and"),
        (
            lambda folder: (
                put(folder / "data.yaml", "names: [cat, '', dog]")
                or put(folder / "labels/val/b.txt", "2 .5 .5 .1 .1")
                or put(folder / "labels/train/a.txt", "")
            ),
            "line 2 is empty",
        ),
    ],
)
def test_yolo_never_guesses_between_files(change, message, dataset, ingested):
    yolo(dataset), change(dataset)
    with pytest.raises(InputError, match=message):
        ingested()


@pytest.mark.parametrize(
    "name, content, message",
    [
        ("p.json", [{"data": {"image": "a.jpg"}, "annotations": [{"result": []}]}], "Label Studio: export .* as COCO"),
        ("a.json", {"shapes": [], "imagePath": "a.jpg"}, "LabelMe: export"),
        ("via.json", {"a.jpg": {"regions": [{"shape_attributes": {}}]}}, "VIA"),
        ("annotations.xml", "<annotations><version>1.1</version></annotations>", "CVAT: export"),
    ],
)
def test_a_labelling_tools_own_file_names_the_tool(name, content, message, dataset, ingested):
    photo(dataset / "a.jpg"), put(dataset / name, content)
    for source in (dataset, dataset / name):
        with pytest.raises(InputError, match=message):
            ingested(source)


def test_documents_that_would_exhaust_memory_or_time_are_refused(dataset, ingested):
    put(dataset / "coco/all.json", '{"categories": [], "images": [], "annotations": [' + "{}," * 3_000_000 + "{}]}")
    with pytest.raises(InputError, match="all.json has 3,000,005 objects and lists: the limit"):
        ingested(dataset / "coco")
    yolo(dataset / "yolo")
    nested = "".join(f"a{at + 1}: &a{at + 1} [{f'*a{at}, ' * 9}]\n" for at in range(30))
    put(dataset / "yolo/data.yaml", f"a0: &a0 [x]\n{nested}names: [cat, dog]\ntrain: *a30")
    with pytest.raises(InputError, match="data.yaml has aliases that expand past the limit"):
        ingested(dataset / "yolo")


@pytest.mark.parametrize(
    "kind, low, high, suffix, channels",
    [
        (np.uint16, 0, 1023, "tif", 1),
        (np.uint16, 29_000, 31_000, "png", 1),
        (np.uint16, 0, 4095, "png", 3),
        (np.float32, -20, 45, "tif", 1),
        (np.float32, 0, 1, "tif", 3),
    ],
)
def test_deep_images_share_one_range_from_the_training_images(kind, low, high, suffix, channels, dataset, ingested):
    for at, (split, brightest) in enumerate([("train", 1), ("train", 0.5), ("val", 2)]):
        pixels = np.asarray(scene(at), float)[..., :channels] / 255 * 0.2
        pixels[:5], pixels[10:50, 20:60, 0] = 0, brightest
        put(dataset / split / f"{at}.txt", row(CAT))
        options = [cv2.IMWRITE_TIFF_COMPRESSION, 1] * (suffix == "tif")
        cv2.imwrite(
            str(dataset / split / f"{at}.{suffix}"), (low + pixels[..., ::-1] * (high - low)).astype(kind), options
        )
    put(dataset / "classes.txt", "cat")
    result = ingested()
    stored = [shards.image(at) for shards in result.shards.values() for at in range(len(shards))]
    reds = [Image.open(io.BytesIO(each)).convert("RGB").getpixel((30, 30))[0] for each in stored]
    assert reds == pytest.approx([255, 127, 255], abs=1)
    assert result.header.pixel_range == result.summary["pixel_range"] == (low, high)
    assert read_photo(dataset / f"train/1.{suffix}", pixel_range=result.header.pixel_range).data == stored[1]


def zipped(folder, path, inside="", more=()):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for file in folder.rglob("*.*"):
            archive.write(file, inside + file.relative_to(folder).as_posix())
        for name, content in more:
            archive.writestr(name, content)
    return path


@pytest.mark.parametrize("inside", ["", "pets v1/"])
def test_a_zip_gives_what_its_folder_gives(inside, dataset, ingested, tmp_path):
    yolo(dataset)
    archive = zipped(dataset, tmp_path / "pets.zip", inside, [("__MACOSX/._data.yaml", "junk")])
    assert ingested(archive).records == ingested().records
    put(dataset / "labels/val/b.txt", "cat")
    with pytest.raises(InputError, match=f"pets.zip/{inside}labels/val/b.txt, line 1"):
        ingested(zipped(dataset, archive, inside))


@pytest.mark.parametrize(
    "name, size, message",
    [("../out.txt", 1, "leads outside"), ("C:/out.txt", 1, "leads outside"), ("big.txt", 2**28 + 1, "the limit")],
)
def test_a_zip_stays_inside_its_folder_and_its_limit(name, size, message, dataset, ingested, tmp_path):
    yolo(dataset)
    with pytest.raises(InputError, match=message):
        ingested(zipped(dataset, tmp_path / "pets.zip", more=[(name, bytes(size))]))
    assert not list(tmp_path.rglob("out.txt"))


def test_kitti(dataset, ingested):
    line = "{} 0.00 0 -1.50 {} {} {} {} 1.50 1.60 3.90 1.00 1.70 20.00 -1.55\n"
    for name in ("000000", "000001"):
        for camera in ("training/image_2", "training/image_3", "testing/image_2"):
            photo(dataset / f"{camera}/{name}.png")
        put(dataset / f"training/calib/{name}.txt", "P0: " + "7.2e+02 " * 12)
        put(
            dataset / f"training/label_2/{name}.txt",
            "".join(line.format(*b) for b in (*BOTH, ("DontCare", 0, 0, 9, 9))),
        )
    put(dataset / "ImageSets/train.txt", "000001"), put(dataset / "ImageSets/val.txt", "000000")
    result = ingested()
    assert result.boxes == [BOTH] * 2 and result.scored("val") == {"training/image_2/000000.png"}
    assert [box.label for box in result.records[0].boxes if not box.is_target] == [0, 1]
    assert result.summary["classes"] == {"cat": 2, "dog": 2}


@pytest.mark.parametrize("for_each_image", [False, True])
def test_bdd100k(for_each_image, dataset, ingested):
    corners = dict(zip(("x1", "y1", "x2", "y2"), CAT[1:], strict=True))
    labels = [{"category": name, "box2d": corners} for name in ("car", "other vehicle")] + [{"category": "lane"}]
    for split, name, weather in (("train", "a", "rainy"), ("val", "b", "snowy")):
        photo(dataset / f"images/100k/{split}/{name}.jpg"), photo(dataset / f"images/10k/{split}/{name}.jpg")
        about = {"attributes": {"weather": weather, "timeofday": "night"}}
        if for_each_image:
            put(dataset / f"labels/{split}/{name}.json", {"name": name, "frames": [{"objects": labels}], **about})
        else:
            put(dataset / f"labels/det_{split}.json", [{"name": f"{name}.jpg", "labels": labels, **about}])
    result = ingested()
    assert (
        result.boxes == [[("car", *CAT[1:])]] * 2
        and result.summary["dropped"]["lanes and areas, which have no box"] == 2
    )
    assert [(r.id, r.weather, r.time) for r in result.records] == [
        ("images/100k/train/a.jpg", "rain", "night"),
        ("images/100k/val/b.jpg", "snowy", "night"),
    ]


@pytest.mark.parametrize("bbox", [[20, 10, 40, 40], [20, 10, 60, 50]])
@pytest.mark.parametrize("list_of_objects", [False, True])
def test_hugging_face_parquet_as_datasets_saves_it(bbox, list_of_objects, dataset, ingested):
    import datasets

    one = {
        "bbox": datasets.List(datasets.Value("float32")),
        "area": datasets.Value("int64"),
        "label": datasets.ClassLabel(names=["dog", "cat"]),
    }
    kind = datasets.List(one) if list_of_objects else {key: datasets.List(value) for key, value in one.items()}
    features = datasets.Features(label=datasets.ClassLabel(names=["indoors"]), image=datasets.Image(), objects=kind)
    found = {"bbox": bbox, "area": 1600, "label": 1}
    objects = [found] if list_of_objects else {key: [value] for key, value in found.items()}
    for at, split in enumerate(("train", "validation")):
        rows = datasets.Dataset.from_list([{"label": 0, "image": scene(at), "objects": objects}], features)
        rows.to_parquet(dataset / f"data/{split}-00000-of-00001.parquet")
    result = ingested()
    assert result.boxes == [[CAT]] * 2 and len(result.shards["val"]) == 1


def test_a_hugging_face_image_folder_says_when_its_boxes_could_be_either(dataset, ingested):
    def write(boxes, classes):
        for split in ("train", "validation"):
            photo(dataset / split / "0.png")
            line = {"file_name": "0.png", "objects": {"bbox": boxes, "categories": classes}}
            put(dataset / split / "metadata.jsonl", json.dumps(line) + "\n")

    write([[20, 10, 40, 40], [100, 40, 80, 50]], ["cat", "dog"])
    assert ingested().boxes == [BOTH] * 2
    write([[20, 10, 40, 40]], ["cat"])
    with pytest.raises(InputError, match="data.box_format .* xywh .* or xyxy"):
        ingested()
    assert ingested(box_format="xywh").boxes == [[CAT]] * 2
