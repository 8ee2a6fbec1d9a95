"""A page of an artifact's images with their boxes: one file that works offline, of a seeded sample."""

import base64
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from detection.base.errors import InputError
from detection.base.files import read_json
from detection.base.seeds import seed_for
from detection.data.record import Box, Record
from detection.data.shards import Shards
from detection.evaluation.detections import Detections, read_detections
from detection.evaluation.mistakes import mistakes
from tasks.inspection.artifact import Artifact
from tasks.inspection.pictures import page, picture, shown_size

MAX_IMAGES = 300
WIDEST = 400
SEEN = 0.5
"""The score from which a detection counts, for a miss and for a false alarm."""

Place = tuple[str, Shards, int]


def _tags(split: str, record: Record, names: Sequence[str]) -> dict[str, set[str]]:
    return {
        "Class": {names[box.label] for box in record.boxes},
        "Split": {split},
        "Condition": set(filter(None, (record.view, record.time, record.weather))),
    }


def _sample(splits: dict[str, Shards]) -> list[Place]:
    """First a few images of each class, split and condition, so that every filter shows something; then any."""
    places = [(split, shards, index) for split, shards in splits.items() for index in range(len(shards))]
    places.sort(key=lambda place: seed_for("gallery", place[1].records[place[2]].id))
    first = []
    rest = []
    shown = Counter[tuple[str, str]]()
    names = next(iter(splits.values())).header.class_names
    for split, shards, index in places:
        tags = [(by, tag) for by, some in _tags(split, shards.records[index], names).items() for tag in some]
        if any(shown[tag] < 2 for tag in tags):
            shown.update(tags)
            first.append((split, shards, index))
        else:
            rest.append((split, shards, index))
    return (first + rest)[:MAX_IMAGES]


def _scores_of(artifact: Artifact) -> Artifact | None:
    if artifact.kind == "scores":
        return artifact
    scores = artifact.path.parent.parent / "scores" / artifact.path.name
    return Artifact(scores) if artifact.kind == "detector" and scores.is_dir() else None


class _Cards:
    def __init__(self, artifact: Artifact) -> None:
        self.splits = artifact.images
        self._found = None
        self._doubts = {}
        if scores := _scores_of(artifact):
            if (split := scores.summary.get("split")) not in scores.real:
                raise InputError(f"{scores.path} is outside its workspace, which has the images")
            self.splits = {split: scores.real[split].where(lambda record: record.duplicate_of is None)}
            self._found = {each.image_id: each for each in read_detections(scores.path / "detections.parquet")}
        if artifact.kind == "audit":
            self._doubts = read_json(artifact.path / "doubts.json")
        made = any(record.is_synthetic for shards in self.splits.values() for record in shards.records[:1])
        real = artifact.real.values() if made else ()
        self._sources = {record.id: (shards, index) for shards in real for index, record in enumerate(shards.records)}

    def _marks(self, record: Record) -> dict[str, list[Box]]:
        if self._found is None:
            return {"doubted": [Box(-1, tuple(region)) for region in self._doubts.get(record.id, ())]}
        wrong = mistakes(record, self._found.get(record.id, Detections.none(record.id)), SEEN, SEEN)
        return {"miss": wrong.misses, "false alarm": wrong.false_alarms}

    def card(self, split: str, shards: Shards, index: int) -> dict[str, Any]:
        record = shards.records[index]
        size = shown_size(record, WIDEST)
        marks = self._marks(shards.header.only_things(record))
        source = self._sources.get(str(record.source_layout))
        tags = _tags(split, record, shards.header.class_names) | {"Mistake": {name for name in marks if marks[name]}}
        return {
            "record": record,
            "tags": tags,
            "picture": picture(shards, index, size, marks),
            "source": picture(*source, size) if source else None,
        }


def gallery(artifact: Artifact) -> str:
    maker = _Cards(artifact)
    preview = artifact.path / "preview.png"
    if not maker.splits and not preview.is_file():
        raise InputError(f"{artifact.path} has no images to show")
    cards = [maker.card(*place) for place in _sample(maker.splits)] if maker.splits else []
    filters = {
        by: sorted(set().union(*(card["tags"][by] for card in cards))) for by in (cards[0]["tags"] if cards else ())
    }
    return page(
        Path(__file__).with_suffix(".html"),
        title=f"{artifact.kind.capitalize()}: {'/'.join(artifact.path.parts[-3:])}",
        total=sum(map(len, maker.splits.values())),
        cards=cards,
        filters={by: options for by, options in filters.items() if options},
        preview=base64.b64encode(preview.read_bytes()).decode() if preview.is_file() else None,
        seen=SEEN,
    )
