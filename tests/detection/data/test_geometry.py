from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from samples import records

from detection.data.geometry import MIN_VISIBLE, Move, flipped, resized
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


@given(records(most=1), st.booleans(), st.integers(-64, 64), st.integers(-48, 48))
def test_labels_follow_the_pixels(record, flip, dx, dy):
    move, image = Move(flip, dx, dy), np.zeros((48, 64, 3), np.uint8)
    for box in record.boxes:
        x1, y1, x2, y2 = box.xyxy
        image[y1:y2, x1:x2] = 1
    image[::4, ::4, 1] = 0  # The fill is the mean of these, so it stays 0 in this channel.
    ys, xs = np.nonzero(move.pixels(image)[..., 1])
    moved = move.labels(record).boxes
    if moved:
        x1, y1, x2, y2 = moved[0].xyxy
        assert ((xs >= x1) & (xs < x2) & (ys >= y1) & (ys < y2)).all()
        assert len(xs) >= moved[0].area - np.ceil((x2 - x1) / 4) * np.ceil((y2 - y1) / 4)
    else:
        assert len(xs) <= MIN_VISIBLE * sum(box.area for box in record.boxes)


def test_resizing_scales_boxes_and_areas():
    record = Record("a", 1600, 900, (Box(0, (800, 450, 1600, 900), annotated_area=400),))
    assert resized(record, (800, 450)).boxes == (
        replace(record.boxes[0], xyxy=(400, 225, 800, 450), annotated_area=100),
    )
