import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from detection.data.budgets import budget_ids, validation_ids
from detection.data.errors import InputError
from detection.data.record import Record

IDS = [f"image{i}" for i in range(205)]


@given(st.integers(1, 205), st.integers(1, 100), st.integers(1, 100), st.integers(0, 5))
def test_budgets_are_nested_and_the_right_size(count, a, b, draw):
    small, large = (budget_ids(IDS[:count], percent, draw) for percent in sorted((a, b)))
    assert set(small) <= set(large)
    assert len(small) == math.ceil(count * min(a, b) / 100)


def test_a_budget_follows_the_draw_and_not_the_order():
    assert budget_ids(IDS, 10, 0) == budget_ids(IDS[::-1], 10, 0) != budget_ids(IDS, 10, 1)


@given(st.lists(st.integers(1, 9), min_size=2, max_size=30), st.integers(1, 99), st.integers(0, 5))
def test_validation_takes_whole_logs_and_leaves_some(sizes, percent, seed):
    records = [Record(f"{log}/{i}", 9, 9, group=f"log{log}") for log, size in enumerate(sizes) for i in range(size)]
    held = validation_ids(records, percent, seed)
    inside, outside = ({r.group for r in records if (r.id in held) == side} for side in (True, False))
    assert inside and outside and not inside & outside


def test_validation_without_logs_takes_its_share():
    assert len(validation_ids([Record(id, 9, 9) for id in IDS], 20, 0)) == 41


def test_one_log_cannot_be_split():
    with pytest.raises(InputError, match="one driving log"):
        validation_ids([Record(id, 9, 9, group="log") for id in IDS], 20, 0)
