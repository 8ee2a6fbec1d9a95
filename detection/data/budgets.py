"""Seeded choices of images: nested budgets, and a validation split for data that has none."""

from collections import Counter
from collections.abc import Sequence

from detection.data.errors import InputError
from detection.data.record import Record
from detection.data.seeds import seed_for


def budget_ids(ids: Sequence[str], percent: int, draw: int) -> list[str]:
    """`percent` of the ids, rounded up. Within a draw, every budget contains the smaller ones."""
    ranked = sorted(ids, key=lambda id: seed_for("budget", draw, id))
    return sorted(ranked[: -(-len(ids) * percent // 100)])


def validation_ids(records: Sequence[Record], percent: int, seed: int) -> set[str]:
    """Hold out about `percent` of the images, in whole groups, and never all of them."""
    groups = {record.id: record.group or f"image {record.id}" for record in records}
    sizes = Counter(groups.values())
    if len(sizes) < 2:
        unit = "driving log" if any(record.group for record in records) else "image"
        raise InputError(f"the dataset has no validation split, and one {unit} cannot be split in two")
    wanted, held, count = len(records) * percent / 100, set[str](), 0
    for group in sorted(sizes, key=lambda group: seed_for("validation", seed, group))[:-1]:
        if not held or abs(count + sizes[group] - wanted) < abs(count - wanted):
            held.add(group)
            count += sizes[group]
    return {id for id, group in groups.items() if group in held}
