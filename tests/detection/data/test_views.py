import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from samples import HEADER, records

from detection.data.geometry import Move, covered, fitted
from detection.data.images import encode_png
from detection.data.mix import Mix
from detection.data.record import Box, Record
from detection.data.settings import Augment, Strong
from detection.data.shards import Shards, shard_path, write_shard
from detection.data.views import Example, mosaic, view

STRONG = Strong(zoom=(0.5, 2.0), flip_vertical=0.5, hide_unlabelled=True)
SIDES = st.integers(32, 100)


def painted(record):
    """Objects are white, but for the pixels that the mean colour is taken from, so that padding is black."""
    pixels = np.zeros((record.height, record.width, 3), np.uint8)
    pixels[covered(pixels.shape, record.boxes, [])] = 255
    pixels[::8, ::8] = 0
    return Example(record, pixels)


def check_labels(seen):
    def grown(by):
        return [Box(0, tuple(np.add(box.xyxy, [-by, -by, by, by]))) for box in seen.record.boxes]

    white = seen.pixels[..., 0] > 160
    assert not (white & ~covered(white.shape, grown(1), [])).any(), "an object is in the pixels but has no label"
    for box in (box for box in grown(-2) if box.area > 30):
        assert white[covered(white.shape, [box], [])].mean() > 0.75


@given(records(most=3), SIDES, SIDES, st.booleans(), st.integers(-40, 40), st.integers(-30, 30), st.integers(0, 99))
def test_every_object_in_a_view_has_a_label_and_every_label_an_object(record, width, height, flip, dx, dy, seed):
    seen = view(painted(record), (width, height), Move(flip, dx, dy), STRONG, np.random.default_rng(seed))
    assert seen.pixels.shape == (height, width, 3)
    check_labels(seen)


@given(st.lists(records(most=3), min_size=4, max_size=4), st.integers(0, 99))
def test_so_it_is_in_a_mosaic(four, seed):
    check_labels(mosaic(list(map(painted, four)), (96, 64), 0.5, STRONG, np.random.default_rng(seed)))


def test_the_sliver_of_a_cut_object_stays_in_the_pixels_only_if_it_is_not_hidden():
    example = painted(Record("a", 64, 48, (Box(0, (0, 10, 30, 40)),)))
    for strong, white in ((Strong(), True), (Strong(hide_unlabelled=True), False)):
        seen = view(example, (64, 48), Move(False, -26, 0), strong, np.random.default_rng(0))
        assert (seen.record.boxes, seen.pixels.any()) == ((), white)


def test_crops_of_a_large_image_find_its_one_small_object():
    example, rng = painted(Record("a", 1600, 1200, (Box(0, (1500, 20, 1520, 40)),))), np.random.default_rng(0)
    crops = [view(example, (96, 96), Move(False, 0, 0), Strong(), rng).record.boxes for _ in range(200)]
    assert 0.4 < np.mean(list(map(len, crops))) < 0.95 and {boxes[0].area for boxes in crops if boxes} == {400}


def shards_of(folder, record):
    write_shard(shard_path(folder, "train", 0), HEADER, [(record, encode_png(Image.fromarray(painted(record).pixels)))])
    return Shards(folder, "train")


def test_a_portrait_image_is_not_stretched_and_its_crowd_is_not_background(tmp_path):
    boxes = (Box(0, (20, 70, 60, 110)), Box(0, (70, 70, 110, 110), crowd=True))
    real = shards_of(tmp_path, Record("a", 120, 180, boxes))
    more = {"size": (90, 60), "batch": 1, "rule": "equal", "augment": Augment(shift=(0.0, 0.0)), "seed": 0}
    [seen] = Mix(real, None, keep_aspect=True, strong=Strong(hide_unlabelled=True), **more)(0)
    [(x1, y1, x2, y2)] = [box.xyxy for box in seen.record.boxes]
    assert (x2 - x1, y2 - y1) == pytest.approx((20, 20))
    check_labels(seen)
    assert (fitted((120, 180), (90, 60)), fitted((120, 180), (90, 60), False)) == ((60, 90), (90, 60))


def test_only_the_equal_rule_is_strong_and_its_last_steps_have_no_mosaic(squares):
    def most_boxes(rule, steps):
        more = {"size": (64, 48), "batch": 8, "augment": Augment(), "seed": 0, "steps": 100}
        mix = Mix(Shards(squares, "train"), None, rule=rule, strong=Strong(mosaic=1.0), **more)
        return max(len(example.record.boxes) for step in steps for example in mix(step))

    assert most_boxes("equal", range(5)) > 2 == most_boxes("equal", range(85, 90)) == most_boxes("paper", range(5))


def test_colour_jitter_changes_the_pixels_within_its_bounds():
    grey, rng = Example(Record("a", 32, 32), np.full((32, 32, 3), 100, np.uint8)), np.random.default_rng(0)
    levels = [view(grey, (32, 32), Move(False, 0, 0), Strong(colour=0.25), rng).pixels.mean() for _ in range(100)]
    assert 74 <= min(levels) < 80 and 120 < max(levels) <= 126
