import itertools
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import COLOURS, HEADER, records

from detection.base.errors import InputError
from detection.data.images import decode
from detection.data.paste import Paster
from detection.data.placing import MAX_OVERLAP, Bank, overlap
from detection.data.record import Box, Record
from detection.data.settings import Placing
from detection.data.shards import Shards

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
            assert tuple(decode(image, (128, 96))[int(y1 + y2) // 2, int(x1 + x2) // 2]) == COLOURS[box.label]
