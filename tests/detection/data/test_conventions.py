"""Boxes in another convention than their format's: read rightly, or refused with the setting that settles it."""

import numpy as np
import pytest
from datasets_on_disk import BOTH, CAT, DOG, H, W, coco, coco_folder, photo, put, row, xml, yolo
from hypothesis import given
from hypothesis import strategies as st

from detection.base.errors import InputError
from detection.data.exports.coco import category_ids
from detection.data.formats.conventions import LAYOUTS, Clue, Convention, settle
from detection.data.settings import Data


def written(xyxy, convention, size=(W, H)):
    x1, y1, x2, y2 = np.divide(
        xyxy, {"pixels": 1, "fractions": size * 2, "percent": np.divide(size * 2, 100)}[convention.units]
    )
    first = ((x1 + x2) / 2, (y1 + y2) / 2) if convention.layout == "cxcywh" else (x1, y1)
    return [float(value) for value in (*first, *((x2, y2) if convention.layout == "xyxy" else (x2 - x1, y2 - y1)))]


def rewritten(convention, **more):
    def edit(annotation):
        x, y, width, height = annotation["bbox"]
        annotation.update(bbox=written((x, y, x + width, y + height), convention), **more)

    return edit


@given(
    st.sampled_from([Convention(layout, units) for layout in LAYOUTS for units in ("pixels", "fractions", "percent")]),
    st.sampled_from([Convention("xywh"), Convention("xyxy"), None]),
    st.booleans(),
    st.integers(0, 10_000),
)
def test_any_convention_is_read_rightly_or_refused(convention, usual, with_areas, seed):
    rng = np.random.default_rng(seed)
    sides = rng.uniform(10, 200, (200, 2))
    corners = rng.random((200, 2)) * ((640, 480) - sides)
    clues = [
        Clue(written((*at, *(at + side)), convention, (640, 480)), (640, 480), side.prod() if with_areas else None)
        for at, side in zip(corners, sides, strict=True)
    ]
    try:
        assert settle(clues, usual, Data(), "file") == convention
    except InputError as error:
        assert convention != usual and "data.box_" in str(error)


@pytest.mark.parametrize(
    "convention", [Convention("xyxy"), Convention("xywh", "fractions"), Convention("xywh", "percent")]
)
def test_areas_and_ranges_tell_a_coco_files_convention(convention, dataset, ingested):
    coco_folder(dataset, coco(edit=rewritten(convention)))
    assert ingested().boxes == [BOTH] * 2


def test_polygons_tell_it_where_areas_mislead(dataset, ingested):
    def edit(annotation):
        x, y, width, height = annotation["bbox"]
        outline = [[x, y, x + width, y, x, y + height]]
        annotation.update(bbox=[x, y, x + width, y + height], area=(x + width) * (y + height), segmentation=outline)

    coco_folder(dataset, coco(edit=edit))
    assert ingested().boxes == [BOTH] * 2


@pytest.mark.parametrize("layout", ["xyxy", "cxcywh"])
def test_a_few_boxes_that_stick_out_are_left_to_a_setting(layout, dataset, ingested):
    coco_folder(dataset, coco(edit=rewritten(Convention(layout), area=None)))
    with pytest.raises(InputError, match=f"all.json: 50% of its boxes lie outside.*data.box_format.*{layout}"):
        ingested()
    assert ingested(box_format=layout).boxes == [BOTH] * 2


def test_labels_made_for_larger_images_are_refused(dataset, ingested):
    for at in range(12):
        photo(dataset / f"{at}.png"), put(dataset / f"{at}.txt", "Car 0 0 0 300 90 420 180 1 1 1 1 1 1 1")
    with pytest.raises(InputError, match="12 of the dataset's 12 boxes lie mostly outside"):
        ingested()


@pytest.mark.parametrize("extras", [(" 0.87 1", " 0.5 2"), (" 0.9", " 0.8"), (" .2 .3 2 .2 .4 1", " .6 .5 2 0 0 0")])
def test_extra_yolo_columns_do_not_pass_for_a_polygon(extras, dataset, ingested):
    yolo(dataset, row(CAT, extras[0]) + row(DOG, extras[1]))
    with pytest.raises(InputError, match="a.txt, line 1: .*extra columns.*data.box_format"):
        ingested()
    assert ingested(box_format="cxcywh").boxes == [BOTH] * 2


def test_yolo_polygons_and_oriented_boxes_give_their_bounds(dataset, ingested):
    yolo(dataset, "0 .1 .1 .3 .1 .2 .5\n1 .5 .6 .7 .4 .9 .7 .7 .9")
    assert ingested().boxes == [BOTH] * 2


def test_yolo_in_pixels_or_counted_from_one_needs_its_setting(dataset, ingested):
    yolo(dataset, "1 40 30 40 40\n2 140 65 80 50")
    with pytest.raises(InputError, match="line 1: coordinates must be fractions.*data.box_units"):
        ingested()
    with pytest.raises(InputError, match="line 2: class 2 .*data.first_class"):
        ingested(box_units="pixels")
    assert ingested(box_units="pixels", first_class=1).boxes == [BOTH] * 2


def test_coco_boxes_that_count_classes_from_zero_need_their_setting(dataset, ingested):
    coco_folder(dataset, coco(edit=lambda annotation: annotation.update(category_id=annotation["category_id"] - 1)))
    with pytest.raises(InputError, match="unknown category 0.*data.first_class"):
        ingested()
    assert ingested(first_class=0).boxes == [BOTH] * 2


def test_rotated_rectangles_give_their_bounds(dataset, ingested):
    lying, standing = [("cat", 60, 45, 140, 55)], [[("cat", 95, 10, 105, 90)]] * 2
    coco_folder(dataset / "coco", coco(boxes=lying, edit=lambda each: each.update(attributes={"rotation": 90.0})))
    attribute = "<attributes><attribute><name>rotation</name><value>270</value></attribute></attributes>"
    for name in "ab":
        photo(dataset / f"voc/{name}.jpg"), put(dataset / f"voc/{name}.xml", xml(f"{name}.jpg", lying, attribute))
    assert ingested(dataset / "coco").boxes == ingested(dataset / "voc").boxes == standing


def test_repeated_rows_are_dropped_and_reversed_corners_put_right(dataset, ingested):
    for name in "ab":
        photo(dataset / f"{name}.jpg"), put(dataset / f"{name}.xml", xml(name, [("cat", 60, 50, 20, 10), DOG, DOG]))
    result = ingested()
    assert result.boxes == [BOTH] * 2 and result.summary["dropped"] == {"boxes that repeat another exactly": 2}


def test_a_class_that_is_all_crowds_needs_its_setting(dataset, ingested):
    coco_folder(dataset, coco(edit=lambda annotation: annotation.update(iscrowd=annotation["category_id"] - 1)))
    with pytest.raises(InputError, match="2 of the 2 boxes of 'dog' are marked iscrowd.*data.crowds"):
        ingested()
    assert (ingested(crowds="objects").boxes, ingested(crowds="ignore").boxes) == ([BOTH] * 2, [[CAT]] * 2)


@pytest.mark.parametrize("parent", ["cat", "dog"])
def test_an_empty_parent_category_does_not_take_a_classs_id(parent, dataset, ingested):
    document = coco()
    document["categories"].insert(0, {"id": 0, "name": parent, "supercategory": "none"})
    coco_folder(dataset, document)
    header = ingested().header
    assert (header.class_names, category_ids([each.source_id for each in header.things])) == (["cat", "dog"], [1, 2])
