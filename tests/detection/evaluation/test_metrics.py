import json
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from detection.data.record import Box, Category, Record
from detection.evaluation.bootstrap import Reweighted, block_count, bootstrap_weights
from detection.evaluation.detections import Detections
from detection.evaluation.metrics import Scorer
from detection.evaluation.mistakes import mistakes
from flows.api import evaluate
from flows.cli import main

CAR = Record("0", 100, 100, (Box(0, (10, 10, 50, 50)),))
CLASSES = [Category("car"), Category("trailer"), Category("bus")]


def found(*rows):
    boxes, scores, labels = zip(*rows, strict=True)
    return [Detections("0", np.array(boxes, float), np.array(scores), np.array(labels))]


def written(folder, truth, results):
    for name, value in (("truth", truth), ("results", results)):
        Path(folder, f"{name}.json").write_text(json.dumps(value))
    return Path(folder, "truth.json"), Path(folder, "results.json")


def twelve(scores):
    return [-1 if value is None else value / 100 for value in list(scores.values())[:12]]


@pytest.mark.parametrize("image", [0, "frame_a", 2**40])
@pytest.mark.parametrize("detected, expected", [(True, 100), (False, 0)])
def test_annotation_0_any_image_id_no_info_and_no_detections(image, detected, expected, tmp_path, capsys):
    box = {"image_id": image, "category_id": 0, "bbox": [10, 10, 40, 40]}
    truth = {"images": [{"id": image}], "annotations": [{"id": 0, **box}], "categories": [{"id": 0, "name": "car"}]}
    assert main(["evaluate", *map(str, written(tmp_path, truth, [{**box, "score": 0.5}] * detected)), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["mAP"] == pytest.approx(expected)


@pytest.mark.parametrize(
    "change, message",
    [
        ({"image_id": 9}, "no image 9"),
        ({"category_id": 7}, "none of its category ids"),
        ({"score": None}, "a finite score"),
        ({"bbox": [1]}, "results.json"),
    ],
)
def test_results_that_do_not_fit_are_named(change, message, tmp_path, capsys):
    truth = {"images": [{"id": 1}], "annotations": [], "categories": [{"id": 1, "name": "car"}]}
    row = {"image_id": 1, "category_id": 1, "bbox": [0, 0, 5, 5], "score": 1, **change}
    assert main(["evaluate", *map(str, written(tmp_path, truth, [row]))]) == 2
    assert message in capsys.readouterr().err


def test_what_has_no_ground_truth_is_undefined():
    scores = Scorer([CAR], found(((10, 10, 50, 50), 0.9, 1), ((10, 10, 50, 50), 0.5, 0)), CLASSES).scores()
    assert scores["classes"]["trailer"] == {"AP": None, "instances": 0}
    assert (scores["mAP"], scores["AP_large"], scores["classes_scored"]) == (pytest.approx(100), None, 1)


def test_a_detection_in_an_ignored_region_costs_nothing():
    detections = found(((60, 60, 90, 90), 0.9, 0), ((10, 10, 50, 50), 0.5, 0))
    ignoring = CAR.with_boxes([*CAR.boxes, Box(0, (60, 60, 90, 90), ignore=True)])
    assert [Scorer([record], detections, CLASSES).scores()["mAP"] for record in (ignoring, CAR)] == pytest.approx(
        [100, 50]
    )
    assert [len(mistakes(record, detections[0], 0.5, 0.5).false_alarms) for record in (ignoring, CAR)] == [0, 1]
    assert mistakes(CAR, detections[0], 0.6, 0.95).misses == list(CAR.boxes)


def scene(seed, images=3):
    rng, records, detections = np.random.default_rng(seed), [], []
    for id in map(str, range(images)):
        corners, labels = rng.uniform(0, 200, (6, 2)), rng.integers(3, size=6)
        xyxy = np.hstack([corners, corners + rng.uniform(20, 160, (6, 2)) * rng.uniform(0.3, 1, (6, 1))])
        boxes = [Box(int(c), tuple(b.tolist()), crowd=rng.random() < 0.15) for b, c in zip(xyxy, labels, strict=True)]
        records.append(Record(id, 400, 400, tuple(boxes)))
        picks = rng.integers(6, size=9)
        detections.append(Detections(id, xyxy[picks] + rng.uniform(-3, 3, (9, 4)), rng.random(9), labels[picks]))
    return records, detections


def coco_row(image, label, xyxy):
    x1, y1, x2, y2 = map(float, xyxy)
    return {"image_id": 7 * int(image) + 3, "category_id": int(label) + 1, "bbox": [x1, y1, x2 - x1, y2 - y1]}


@given(st.integers(0, 10_000))
def test_the_twelve_numbers_equal_pycocotools(seed):
    records, detections = scene(seed, images=4)
    boxes = [
        coco_row(r.id, b.label, b.xyxy) | {"iscrowd": int(b.crowd), "area": b.area * 0.7}
        for r in records
        for b in r.boxes
    ]
    truth = {
        "info": {},
        "images": [{"id": 7 * at + 3} for at in (2, 0, 3, 1)],
        "categories": [{"id": id, "name": "twin"} for id in range(1, 5)],
        "annotations": [{"id": id, **box} for id, box in enumerate(boxes, 1)],
    }
    rows = [zip(d.labels, d.xyxy, d.scores.round(1), strict=True) for d in detections]  # Rounded, so that many tie.
    results = [
        coco_row(at, label, xyxy) | {"score": score} for at, some in enumerate(rows) for label, xyxy, score in some
    ]
    with tempfile.TemporaryDirectory() as folder:
        paths = written(folder, truth, results)
        ours, reference = evaluate(*paths), COCO(paths[0])
    evaluation = COCOeval(reference, reference.loadRes(results), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    assert twelve(ours) == pytest.approx(evaluation.stats.tolist())


def test_the_published_numbers(real_data):
    folder = real_data / "coco_eval100"
    scores = evaluate(folder / "instances_val2014_100.json", folder / "instances_val2014_fakebbox100_results.json")
    expected = json.loads((folder / "expected_bbox.json").read_text())
    names = ["AP", "AP50", "AP75", "APs", "APm", "APl", "AR1", "AR10", "AR100", "ARs", "ARm", "ARl"]
    assert twelve(scores) == pytest.approx([expected[name] for name in names], abs=1e-9)


def test_lvis_numbers_equal_its_own_tool(real_data, tmp_path, monkeypatch):
    from lvis import LVISEval

    monkeypatch.setattr(np, "float", float, raising=False)  # The tool is older than NumPy 1.24.
    truth, rng, results = (
        json.loads((real_data / "lvis_val100/lvis_val_100.json").read_text()),
        np.random.default_rng(0),
        [],
    )
    images = {image["id"]: image for image in truth["images"]}
    for row in truth["annotations"] * 2:
        other = [*images[row["image_id"]]["neg_category_ids"], truth["annotations"][rng.integers(977)]["category_id"]]
        box = (row["bbox"] + rng.normal(0, 0.08, 4) * (row["bbox"][2:] * 2)).tolist()
        label = row["category_id"] if rng.random() < 0.7 else int(rng.choice(other))
        results.append({"image_id": row["image_id"], "category_id": label, "bbox": box, "score": rng.random()})
    results += [
        {**results[0], "score": rng.random(), "bbox": [at, 0, 9, 9]} for at in range(320)
    ]  # Past the cap of 300.
    paths = written(tmp_path, truth, results)
    reference, ours = LVISEval(*map(str, paths), "bbox"), evaluate(*paths)
    reference.run()
    names = {
        "AP": "mAP",
        "APs": "AP_small",
        "APr": "AP_rare",
        "APc": "AP_common",
        "APf": "AP_frequent",
        "AR@300": "AR300",
    }
    assert [-1 if ours[name] is None else ours[name] / 100 for name in names.values()] == pytest.approx(
        [reference.results[name] for name in names]
    )


@given(st.integers(0, 10_000), st.lists(st.integers(0, 3), min_size=3, max_size=3).filter(any))
def test_a_weight_is_that_many_copies_of_the_image(seed, weights):
    records, detections = scene(seed)
    copies = [(f"{at}/{copy}", at) for at, weight in enumerate(weights) for copy in range(weight)]
    repeated = Scorer(
        [Record(id, 400, 400, records[at].boxes) for id, at in copies],
        [Detections(id, detections[at].xyxy, detections[at].scores, detections[at].labels) for id, at in copies],
        CLASSES,
    )
    weighted = Reweighted(Scorer(records, detections, CLASSES))(np.array(weights, float))
    assert weighted == pytest.approx(repeated.scores()["mAP"])


def test_the_bootstrap_keeps_a_log_together():
    records = [Record(str(at), 9, 9, group=log) for at, log in enumerate(["a", "b", "a", None])]
    weights = bootstrap_weights(records)
    assert block_count(records) == 3 and (weights[:, 0] == weights[:, 2]).all() and (weights[:, 1:].sum(1) == 3).all()
    assert weights.std(0).min() > 0.5
