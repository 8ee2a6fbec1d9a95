"""Detections as other tools write them."""

import json

import pytest
from datasets_on_disk import H, W, coco, coco_folder, put

from flows.cli import main


@pytest.fixture
def evaluate(tmp_path, capsys):
    """Perfect detections, changed by `edit`. Returns the scores, or the error."""

    def call(edit, *options, truth=None, copies=1, against=None):
        truth = truth or coco()
        rows = [
            {key: each[key] for key in ("image_id", "category_id", "bbox")} | {"score": 0.9}
            for each in truth["annotations"]
        ]
        put(tmp_path / "truth.json", truth), put(tmp_path / "found.json", [row | edit(row) for row in rows] * copies)
        status = main(
            ["evaluate", str(against or tmp_path / "truth.json"), str(tmp_path / "found.json"), "--json", *options]
        )
        out, error = capsys.readouterr()
        return error if status else json.loads(out)

    return call


@pytest.mark.parametrize(
    "edit",
    [
        lambda row: {"image_id": "ab"[row["image_id"] - 1]},
        lambda row: {"image_id": 0, "file_name": "C:\\photos\\" + "ab"[row["image_id"] - 1] + ".jpg"},
        lambda row: {"bbox": [value / side for value, side in zip(row["bbox"], (W, H, W, H), strict=True)]},
        lambda row: {"category_id": row["category_id"] - 1, "category_name": ["cat", "dog"][row["category_id"] - 1]},
    ],
)
def test_what_the_file_itself_settles(edit, evaluate):
    assert evaluate(edit)["mAP"] == pytest.approx(100)


def test_numbered_files_are_not_taken_for_ids(evaluate):
    truth = coco(
        ["002.jpg", "001.jpg"],
        edit=lambda each: each.update(bbox=[90 * each["image_id"] - 80, 20 * each["category_id"], 20, 15], area=300),
    )
    assert evaluate(lambda row: {"image_id": 3 - row["image_id"]}, truth=truth)["mAP"] == pytest.approx(100)
    assert evaluate(lambda row: {}, truth=truth)["mAP"] == pytest.approx(100)


@pytest.mark.parametrize(
    "edit, ids, options",
    [
        (lambda row: {"category_id": row["category_id"] - 1}, (1, 2), "--first-class 0"),
        (lambda row: {"category_id": row["category_id"] + 1}, (0, 1), "--first-class 1"),
        (lambda row: {"category_id": (3, 7).index(row["category_id"])}, (3, 7), "--first-class 0"),
        (
            lambda row: {"bbox": [*row["bbox"][:2], sum(row["bbox"][::2]), sum(row["bbox"][1::2])]},
            (1, 2),
            "--box-format xyxy",
        ),
    ],
)
def test_what_an_option_must_settle(edit, ids, options, evaluate):
    assert options in evaluate(edit, truth=coco(ids=ids))
    assert evaluate(edit, *options.split(), truth=coco(ids=ids))["mAP"] == pytest.approx(100)


def test_a_detector_that_confuses_its_classes_is_scored_as_it_is(evaluate):
    assert evaluate(lambda row: {"category_id": 3 - row["category_id"]})["mAP"] == 0


def test_repeated_detections_are_counted_once(evaluate):
    scores = evaluate(lambda row: {}, copies=2)
    assert (scores["mAP"], scores["dropped"]) == (pytest.approx(100), {"detections that repeat another exactly": 4})


def test_it_says_when_the_cap_decides(evaluate):
    grid = [("cat", x, y, x + 8, y + 8) for x in range(0, W, 10) for y in range(0, H, 10)]
    scores = evaluate(lambda row: {}, truth=coco(["a.jpg"], grid))
    assert scores["mAP"] == pytest.approx(50.5, abs=0.1) and "only the best 100" in next(iter(scores["notes"]))


def test_against_shards_only_the_held_out_images_count(evaluate, dataset, ingested, tmp_path):
    coco_folder(dataset, coco()), ingested()
    scores = evaluate(lambda row: {}, against=tmp_path / "out0")
    assert (scores["mAP"], scores["dropped"]) == (pytest.approx(100), {"detections in images that are not scored": 2})
