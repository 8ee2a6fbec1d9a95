import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from detection.data.record import Box, Record
from detection.metrics import Detections, as_coco, coco_scores

CAR = Record("0", 100, 100, (Box(0, (10, 10, 50, 50)),))


def found(*rows):
    boxes, scores, labels = zip(*rows, strict=True)
    return [Detections("0", np.array(boxes, float), np.array(scores), np.array(labels))]


def test_the_first_box_found_exactly_scores_100():
    assert coco_scores([CAR], found(((10, 10, 50, 50), 0.9, 0)), ["car"])["mAP"] == pytest.approx(100)


def test_no_detections_score_0():
    assert coco_scores([CAR], [], ["car"])["mAP"] == 0


def test_what_has_no_ground_truth_is_undefined():
    scores = coco_scores([CAR], found(((10, 10, 50, 50), 0.9, 1), ((10, 10, 50, 50), 0.5, 0)), ["car", "trailer"])
    assert scores["classes"]["trailer"] == {"AP": None, "instances": 0}
    assert (scores["mAP"], scores["AP_large"], scores["classes_scored"]) == (pytest.approx(100), None, 1)


def test_a_detection_in_an_ignored_region_costs_nothing():
    detections = found(((60, 60, 90, 90), 0.9, 0), ((10, 10, 50, 50), 0.5, 0))
    ignoring = CAR.with_boxes([*CAR.boxes, Box(0, (60, 60, 90, 90), ignore=True)])
    assert [coco_scores([record], detections, ["car"])["mAP"] for record in (ignoring, CAR)] == pytest.approx([100, 50])


@given(st.integers(0, 10_000))
def test_the_twelve_numbers_equal_pycocotools(seed):
    rng, records, detections = np.random.default_rng(seed), [], []
    for id in map(str, range(3)):
        corners, labels = rng.uniform(0, 200, (6, 2)), rng.integers(3, size=6)
        xyxy = np.hstack([corners, corners + rng.uniform(20, 160, (6, 2)) * rng.uniform(0.3, 1, (6, 1))])
        boxes = [Box(int(c), tuple(b.tolist()), crowd=rng.random() < 0.15) for b, c in zip(xyxy, labels, strict=True)]
        records.append(Record(id, 400, 400, tuple(boxes)))
        picks = rng.integers(6, size=9)
        detections.append(Detections(id, xyxy[picks] + rng.uniform(-3, 3, (9, 4)), rng.random(9), labels[picks]))
    truth, guesses = as_coco(records, detections, "abcd")
    reference = COCO()
    reference.dataset = truth
    reference.createIndex()
    bare = [{key: row[key] for key in ("image_id", "category_id", "bbox", "score")} for row in guesses["annotations"]]
    evaluation = COCOeval(reference, reference.loadRes(bare), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    ours = list(coco_scores(records, detections, "abcd").values())[:12]
    assert [-1 if value is None else value / 100 for value in ours] == pytest.approx(evaluation.stats.tolist())
