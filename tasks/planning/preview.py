"""A quick look at a workspace's data, whether or not it has been ingested: its sizes, and its smallest budget."""

import shutil
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from detection.base.errors import InputError
from detection.base.files import read_json
from detection.data.budgets import budget_of
from detection.data.formats.detect import read_source
from detection.data.formats.source import Source
from detection.data.ingest import ingest, own_splits
from detection.data.leaks.groups import find_groups
from detection.data.outside import class_labels
from detection.data.record import Record
from detection.data.settings import Data
from detection.data.shards import Header, Shards, splits_in
from detection.data.splits import HeldOut, Splitter
from tasks.engine.progress import timed
from tasks.engine.sources import about_source, data_path, source_path
from tasks.graph import HELD_OUT, Job
from tasks.params import Params
from tasks.planning.costs import Cost, Sizes
from tasks.stages.ingest import source_of

WHOLE_UP_TO = (5000, 400e6)
"""A dataset with no more images and bytes than this is ingested whole, which takes seconds."""
SOME_UP_TO = (300, 200e6)
"""Of a larger one, only this much of the budget is."""


@dataclass(frozen=True)
class Preview:
    sizes: Sizes
    folder: Path
    ids: list[str]
    """Images of the budget, in the training shards under `folder`."""
    ingest: Cost
    """Of the whole dataset."""

    @property
    def budget(self) -> Shards:
        return Shards(self.folder, "train", self.ids)


def _sizes(train: Sequence[Record], held_out: Sequence[Record], split: str) -> Sizes:
    if not (scored := [record for record in held_out if record.duplicate_of is None]):
        raise InputError(f"params.yaml: evaluate.split is {split}, but the dataset has no {split} image to score")
    return Sizes(len(train), len(scored), len({record.group or record.id for record in scored}))


def _of_shards(folder: Path, params: Params, percent: Callable[[int], int], cost: Cost) -> Preview:
    train = Shards(folder, "train")
    split = params.evaluate.split
    sizes = _sizes(train.records, Shards(folder, split).records if split in splits_in(folder) else [], split)
    return Preview(sizes, folder, budget_of(train.records, train.header, percent(len(train)), params.draws[0]), cost)


def _ingest(source: Source, folder: Path, data: Data, held_out: Path | None = None) -> Cost:
    seconds, _ = timed(lambda: ingest(source, folder, data, held_out=held_out))
    return Cost(seconds, sum(path.stat().st_size for path in folder.iterdir()))


def _of_a_part(source: Source, params: Params, percent: Callable[[int], int], folder: Path) -> Preview:
    """The splits and the budget are found from names alone, so copies that only pixels reveal can make them differ."""
    entries = {entry.record.id: entry for entry in source.entries if entry.path}
    header = Header(tuple(source.categories), source.format)
    records = [entry.record for entry in entries.values()]
    groups = find_groups(records, list(entries), None, params.data.group, header.has_logs)
    splits = own_splits([entry.split for entry in entries.values()], source)
    splitter = Splitter(records, list(entries), splits, groups, params.data, Counter())
    splitter.hold_out(HeldOut())
    marked = list(zip(splitter.marked(), splits, strict=True))
    train, held_out = ([each for each, at in marked if at == split] for split in ("train", params.evaluate.split))
    some = budget_of(train, header, min(percent(len(train)), 100 * SOME_UP_TO[0] / len(train)), params.draws[0])
    total = len(source.entries)
    source.entries = []
    room = SOME_UP_TO[1]
    for entry in (entries[id] for id in some[: SOME_UP_TO[0]]):
        source.entries.append(replace(entry, split="train"))
        if entry.path and (room := room - entry.path.stat().st_size) < 0:
            break
    data = params.data.model_copy(update={"group": None, "score_duplicates": True, "test_percent": 0})
    cost = _ingest(source, folder, data)
    scale = total / len(source.entries)
    ids = [record.id for record in Shards(folder, "train").records]
    return Preview(
        _sizes(train, held_out, params.evaluate.split), folder, ids, Cost(cost.seconds * scale, cost.bytes * scale)
    )


def preview(params: Params, workspace: Path, scratch: Path, ingested: bool, percent: Callable[[int], int]) -> Preview:
    """`percent` gives the budget to look at, from the number of training images. If the workspace's shards are
    `ingested` and up to date, the raw dataset is not read."""
    found = _of_the_dataset(params, workspace, scratch, ingested, percent)
    counts = {}
    for name in params.sources.keys() & params.arms:
        if ingested and (summary := workspace / Job("source", arm=name).output / "summary.json").exists():
            counts[name] = read_json(summary)["images"]
            continue
        path = source_path(params, name, workspace)
        try:
            source = read_source(path, params.sources[name].reading, scratch)
            class_labels(source, found.budget.header, params.sources[name].classes)
        except InputError as error:
            raise about_source(name, error) from None
        counts[name] = len(source.entries)
    return replace(found, sizes=replace(found.sizes, sources=counts))


def _of_the_dataset(
    params: Params, workspace: Path, scratch: Path, ingested: bool, percent: Callable[[int], int]
) -> Preview:
    if ingested:
        return _of_shards(workspace / Job("ingest").output, params, percent, Cost())
    reading, source = timed(lambda: source_of(params.data, data_path(params, workspace), scratch / "drawn", scratch))
    folder = scratch / "shards"
    paths = [entry.path for entry in source.entries if entry.path]
    if len(paths) <= WHOLE_UP_TO[0] and sum(path.stat().st_size for path in paths) <= WHOLE_UP_TO[1]:
        if (workspace / HELD_OUT).exists():
            shutil.copyfile(workspace / HELD_OUT, scratch / HELD_OUT)
        found = _of_shards(folder, params, percent, _ingest(source, folder, params.data, scratch / HELD_OUT))
    else:
        found = _of_a_part(source, params, percent, folder)
    return replace(found, ingest=replace(found.ingest, seconds=found.ingest.seconds + reading))
