import math

from hypothesis import given
from hypothesis import strategies as st

from detection.data.budgets import budget_ids
from detection.data.splits import choose_groups

IDS = [f"image{i}" for i in range(205)]


@given(st.integers(1, 205), st.integers(1, 100), st.integers(1, 100), st.integers(0, 5))
def test_budgets_are_nested_and_the_right_size(count, a, b, draw):
    small, large = (budget_ids(IDS[:count], percent, draw) for percent in sorted((a, b)))
    assert set(small) <= set(large)
    assert len(small) == math.ceil(count * min(a, b) / 100)


def test_a_budget_follows_the_draw_and_not_the_order():
    assert budget_ids(IDS, 10, 0) == budget_ids(IDS[::-1], 10, 0) != budget_ids(IDS, 10, 1)


@given(st.lists(st.integers(1, 9), min_size=1, max_size=30), st.integers(1, 100), st.integers(1, 100))
def test_budgets_keep_groups_whole_and_stay_nested(sizes, a, b):
    groups = [f"clip{clip}" for clip, size in enumerate(sizes) for _ in range(size)]
    ids = [f"{group}/{at}" for at, group in enumerate(groups)]
    small, large = (set(budget_ids(ids, percent, 0, groups)) for percent in sorted((a, b)))
    inside, outside = ({id.split("/")[0] for id in ids if (id in small) == side} for side in (True, False))
    assert small <= large and not inside & outside
    assert 0 <= len(small) - math.ceil(len(ids) * min(a, b) / 100) < max(sizes)


@given(st.lists(st.integers(1, 9), min_size=2, max_size=30), st.integers(1, 99), st.integers(0, 5))
def test_a_split_takes_some_groups_and_leaves_some(sizes, percent, seed):
    groups = [f"log{log}" for log, size in enumerate(sizes) for _ in range(size)]
    assert set() < choose_groups(groups, len(groups) * percent / 100, seed) < set(groups)


def test_a_split_of_single_images_takes_its_share():
    assert len(choose_groups(IDS, 41, 0)) == 41
