"""Budgets: seeded, nested parts of the training images."""

from collections import defaultdict
from collections.abc import Sequence

from detection.base.seeds import seed_for
from detection.data.record import Record
from detection.data.shards import Header


def budget_ids(ids: Sequence[str], percent: float, draw: int, groups: Sequence[str | None] | None = None) -> list[str]:
    """`percent` of the ids, rounded up, in whole groups. Within a draw, every budget contains the smaller ones."""
    members = defaultdict(list)
    for id, group in zip(ids, groups or ids, strict=True):
        members[group or id].append(id)
    wanted = -(-len(ids) * percent // 100)
    chosen = list[str]()
    for group in sorted(members, key=lambda group: seed_for("budget", draw, group)):
        if len(chosen) >= wanted:
            break
        chosen += members[group]
    return sorted(chosen)


def budget_of(train: Sequence[Record], header: Header, percent: float, draw: int) -> list[str]:
    """Driving logs are sampled by image. A budget of whole logs would be much less varied."""
    groups = None if header.has_logs else [record.group for record in train]
    return budget_ids([record.id for record in train], percent, draw, groups)
