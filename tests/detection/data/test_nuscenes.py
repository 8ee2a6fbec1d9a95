import json

import numpy as np
import pytest

from detection.base.seeds import rng_for
from detection.data.formats.detect import read_source
from detection.data.formats.nuscenes import conditions
from detection.data.ingest import ingest
from detection.data.shards import Shards
from detection.data.streets.cuboids import render_nuscenes
from detection.data.streets.scene import draw_scene


def test_projected_boxes_match_the_reference_within_a_pixel(real_data, tmp_path):
    root = real_data / "nuscenes_3samples"
    assert ingest(read_source(root), tmp_path)["splits"].keys() == {"train", "val"}
    read = {record.id: record for split in ("train", "val") for record in Shards(tmp_path, split).records}
    reference, errors = json.loads((root / "boxes2d.coco.json").read_text()), []
    names = {image["id"]: image["file_name"] for image in reference["images"]}
    for annotation in reference["annotations"]:
        x, y, width, height = annotation["bbox"]
        if min(x, y, 1600 - x - width, 900 - y - height) > 1:
            ours = [
                b.xyxy for b in read[names[annotation["image_id"]]].boxes if b.label == annotation["category_id"] - 1
            ]
            errors.append(np.abs(np.array(ours) - (x, y, x + width, y + height)).max(1).min())
    assert len(errors) >= 125 and max(errors) < 1


@pytest.mark.parametrize(
    "description, expected",
    [
        ("Parked truck, train station, terrain", ("sunny", "daytime")),
        ("Night, after rain, many peds", ("sunny", "night")),
        ("Rain, night", ("rain", "night")),
    ],
)
def test_conditions_come_from_the_description(description, expected):
    assert conditions(description) == expected


def test_drawn_cuboids_come_back_around_their_objects_front_first(tmp_path):
    render_nuscenes(tmp_path, 32)
    records = [entry.record for entry in read_source(tmp_path).entries]
    assert {(r.weather, r.time) for r in records} == {("sunny", "daytime"), ("sunny", "night"), ("rain", "daytime")}
    checked = 0
    for record in records[:12]:
        scene, camera = record.id.split("/")[2].removesuffix(".jpg").split("__")
        things = [
            t
            for t in draw_scene(rng_for("scene", 0, scene, camera), camera, False)[1]
            if "debris" not in t.kind.category
        ]
        for thing, box in zip(things, record.boxes, strict=True):
            corners = np.reshape(box.corners_3d, (8, 2))
            assert (corners.min(0) <= thing.bounds()[:2] + 0.01).all() and (
                corners.max(0) >= thing.bounds()[2:] - 0.01
            ).all()
            assert (corners[2:4, 1].mean() > corners[6:8, 1].mean()) == (np.sin(thing.heading) < 0)
            checked += 1
    assert checked > 20
