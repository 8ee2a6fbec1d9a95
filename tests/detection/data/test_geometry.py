from dataclasses import replace

from hypothesis import given
from samples import records

from detection.data.geometry import flipped, resized
from detection.data.record import Box, Record


@given(records())
def test_two_flips_change_nothing(record):
    assert flipped(flipped(record)) == record


def test_a_flip_mirrors_the_view():
    views = [flipped(Record("a", 9, 9, view=view)).view for view in ("front left", "back right", "front", None)]
    assert views == ["front right", "back left", "front", None]


def test_a_flip_swaps_left_and_right_corners():
    box = Box(0, (0, 0, 10, 10), corners_3d=tuple(value for i in range(8) for value in (i, 20 + i)))
    corners = flipped(Record("a", 100, 50, (box,))).boxes[0].corners_3d
    assert corners[:4] == (99, 21, 100, 20)


def test_resizing_scales_boxes_and_areas():
    record = Record("a", 1600, 900, (Box(0, (800, 450, 1600, 900), annotated_area=400),))
    assert resized(record, (800, 450)).boxes == (
        replace(record.boxes[0], xyxy=(400, 225, 800, 450), annotated_area=100),
    )
