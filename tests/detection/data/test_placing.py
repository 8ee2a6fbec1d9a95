import itertools
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from samples import COLOURS, HEADER, records

from detection.base.errors import InputError
from detection.data.images import decode, encode_png
from detection.data.paste import Paster
from detection.data.placing import MAX_OVERLAP, Bank, overlap
from detection.data.record import Box, Record
from detection.data.settings import Placing
from detection.data.shards import Shards, shard_path, write_shard

SKEWED = [Record(str(i), 64, 48, (Box(int(i == 0), (10, 30, 18, 38)),)) for i in range(10)]


@given(records(), st.integers(0, 99))
def test_added_boxes_keep_their_size_and_height_and_find_room(layout, seed):
    added = Bank(SKEWED, HEADER, (64, 48), Placing(added=4)).additions(layout.boxes, np.random.default_rng(seed))
    boxes = [box for _, box in added]
    for x1, y1, x2, y2 in (box.xyxy for box in boxes):
        assert x1 >= 0 and x2 <= 64 and 6.7 < y2 - y1 < 9.3 and abs(y2 - 38) < 2.4
    pairs = [*itertools.combinations(boxes, 2), *itertools.product(boxes, layout.boxes)]
    assert all(overlap(a, b) <= MAX_OVERLAP for a, b in pairs)


@pytest.mark.parametrize("settings, rare", [({"rarity": 0.0}, 0.1), ({}, 0.5), ({"favour": {"blue": 3.0}}, 0.75)])
def test_rare_and_favoured_classes_are_added_more(settings, rare):
    bank, rng = Bank(SKEWED, HEADER, (64, 48), Placing(added=1, **settings)), np.random.default_rng(0)
    assert Counter(bank.additions([], rng)[0][1].label for _ in range(500))[1] / 500 == pytest.approx(rare, abs=0.06)


def test_an_unknown_favourite_is_named():
    with pytest.raises(InputError, match="favour names 'green'"):
        Bank(SKEWED, HEADER, (64, 48), Placing(added=1, favour={"green": 2.0}))


def test_pasted_objects_are_under_their_labels(squares):
    made = list(Paster(Shards(squares, "train"), (128, 96), Placing(added=3), 0).copies(0, 8))
    assert sum(len(record.boxes) - 2 for record, _ in made) >= 8
    for record, image in made:
        for box in record.boxes:
            x1, y1, x2, y2 = box.xyxy
            assert tuple(decode(image, (128, 96))[int(y1 + y2) // 2, int(x1 + x2) // 2]) == pytest.approx(
                COLOURS[box.label], abs=12
            )


def test_a_pasted_object_is_feathered_sometimes_mirrored_and_brings_its_neighbours_label(tmp_path):
    pixels = np.zeros((96, 192, 3), np.uint8)
    pixels[20:80, 10:70] = 200
    pixels[40:60, 16:30, 0] = 0
    record = Record("a", 192, 96, (Box(0, (20, 30, 60, 70)), Box(1, (16, 40, 30, 60))))
    write_shard(shard_path(tmp_path, "train", 0), HEADER, [(record, encode_png(Image.fromarray(pixels)))])
    paster = Paster(Shards(tmp_path, "train"), (192, 96), Placing(added=1, favour={"blue": 0.0}), 0)
    sides, widths = set(), set()
    for made, image in (each for each in paster.copies(0, 30) if each[0].boxes[-2].xyxy[0] > 80):
        (x1, y1, x2, _), neighbour = (np.round(box.xyxy).astype(int) for box in made.boxes[2:])
        seen = decode(image, (192, 96))
        assert made.boxes[3].label == 1 and seen[neighbour[1::2].sum() // 2, neighbour[::2].sum() // 2, 0] < 40
        assert 40 < seen[y1, (x1 + x2) // 2, 1] < 180 < seen[y1 + 4, (x1 + x2) // 2, 1]
        sides.add(neighbour[0] == x1)
        widths.add(x2 - x1)
    assert sides == {True, False} and min(widths) < 34 and max(widths) > 46
