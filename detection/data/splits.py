"""Which split each image is in: the dataset's own where it has one, and otherwise a seeded one that stays fixed."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import BaseModel, ValidationError

from detection.base.documents import load_text
from detection.base.errors import InputError, setting
from detection.base.files import write_text
from detection.base.seeds import seed_for
from detection.data.record import Record
from detection.data.settings import Data
from detection.data.shards import SPLITS

if TYPE_CHECKING:  # It imports OpenCV, which reading a recorded split does not need.
    from detection.data.leaks.groups import Groups

LEAKS = {
    "train": "held-out images that repeat a training image",
    "val": "test images that repeat a val image",
    "late": "new images that belong with a held-out one",
}


class RecordedSplit(BaseModel):
    """A split that we made, and the settings that it was made with."""

    seed: int
    percent: int
    images: dict[str, str]
    """Each image's id, and the digest of its file, by which it is still known after a rename."""


class HeldOut(BaseModel):
    val: RecordedSplit | None = None
    test: RecordedSplit | None = None

    @classmethod
    def read(cls, path: Path) -> "HeldOut":
        try:
            return cls.model_validate_json(load_text(path)) if path.exists() else cls()
        except ValidationError:
            raise InputError(f"{path} is damaged: restore it from git, or delete it for a new split") from None

    @property
    def text(self) -> str:
        return self.model_dump_json(indent=2) + "\n"

    def write(self, path: Path) -> None:
        write_text(path, self.text)


def choose_groups(groups: Sequence[str], wanted: float, seed: int, split: str = "val") -> set[str]:
    """`groups` has each image's. Choose about `wanted` images, in whole groups: at least one, and never all."""
    sizes = Counter(groups)
    held = set[str]()
    count = 0
    ranked = sorted(sizes, key=lambda group: seed_for({"val": "validation"}.get(split, split), seed, group))
    for group in ranked[:-1]:
        if abs(count + sizes[group] - wanted) < abs(count - wanted):
            held.add(group)
            count += sizes[group]
    return held or {min(ranked, key=sizes.__getitem__)}


@dataclass
class Splitter:
    """Images are known by their place in `records`. `splits` starts as the dataset's own, and is changed in place."""

    records: Sequence[Record]
    digests: Sequence[str]
    splits: list[str]
    groups: "Groups"
    data: Data
    notes: Counter[str]
    _late: dict[int, int] = field(default_factory=dict)
    """Images that joined a recorded held-out one's group after the split was made, each with that one."""

    def _training(self) -> list[int]:
        return [at for at, split in enumerate(self.splits) if split == "train"]

    def _restore(self, split: str, earlier: RecordedSplit) -> list[int]:
        present = {record.id for record in self.records}
        renamed = {digest for id, digest in earlier.images.items() if id not in present}
        held = [at for at in self._training() if self.records[at].id in earlier.images or self.digests[at] in renamed]
        for at in held:
            self.splits[at] = split
        return held

    def _join(self, held: Sequence[int]) -> None:
        """What belongs with a held-out image is not trained on. It is not scored either, so that scores compare."""
        owners = {self.groups.together[at]: at for at in reversed(held)}
        for at in self._training():
            if (owner := owners.get(self.groups.together[at])) is not None:
                self.splits[at] = self.splits[owner]
                self._late[at] = owner

    def _choose(self, split: str, wanted: float) -> list[int]:
        pool = self._training()
        together = self.groups.together
        keys = [self.groups.names[together[at]] or f"image {self.records[together[at]].id}" for at in pool]
        if len(set(keys)) < 2:
            if len(pool) < 2:
                return []
            if len({self.digests[at] for at in pool}) > 1 and not self.data.score_duplicates:
                raise InputError(
                    f"the dataset has no {split} split, and its {len(pool)} images are one driving log, one clip or "
                    f"copies of one photo, which cannot be split in two: set {setting('group')} to a pattern that "
                    r"cuts it into parts, such as '(\d+)\d\d\.' for every hundred frames"
                )
            keys = [f"image {self.records[at].id}" for at in pool]
        chosen = choose_groups(keys, wanted, self.data.seed, split)
        held = [at for at, key in zip(pool, keys, strict=True) if key in chosen]
        for at in held:
            self.splits[at] = split
        return held

    def hold_out(self, recorded: HeldOut) -> HeldOut:
        """Make the splits that the dataset lacks. Returns what to record for the next time."""
        percents = {"val": self.data.val_percent, "test": self.data.test_percent}
        if percents["test"] and "test" in self.splits:
            raise InputError(f"{setting('test_percent')} has no effect, as the dataset has a test split of its own")
        lacking = [split for split, percent in percents.items() if percent and split not in self.splits]
        pool = len(self._training())
        held = dict[str, list[int]]()
        for split in lacking:
            earlier = getattr(recorded, split)
            if earlier and (earlier.seed, earlier.percent) == (self.data.seed, percents[split]):
                held[split] = self._restore(split, earlier)
                gone = len(earlier.images) - len(held[split])
                self.notes[f"recorded {split} images that are gone, so earlier scores do not compare"] += max(gone, 0)
        self._join([at for some in held.values() for at in some])
        for split in lacking:
            if not held.get(split):
                held[split] = self._choose(split, pool * percents[split] / 100)
                images = {self.records[at].id: self.digests[at] for at in held[split]}
                recorded = recorded.model_copy(
                    update={split: RecordedSplit(seed=self.data.seed, percent=percents[split], images=images)}
                )
            name = {"val": "validation"}.get(split, split)
            self.notes[f"images held out as a seeded {name} split"] += len(held[split])
        return recorded

    def _repeats(self) -> dict[int, int]:
        """For each image that has a related one in an earlier split: that one, and a direct copy if there is one."""
        rank = [SPLITS.index(split) for split in self.splits]
        earliest = dict[int, int]()
        for at in sorted(range(len(rank)), key=rank.__getitem__):
            earliest.setdefault(self.groups.related[at], at)
        repeats = {at: earliest[group] for at, group in enumerate(self.groups.related)}
        repeats = {at: other for at, other in repeats.items() if rank[other] < rank[at]}
        for pair in reversed(self.groups.links):
            first, second = sorted(pair, key=rank.__getitem__)
            if rank[first] < rank[second] and rank[first] <= rank[repeats.get(second, first)]:
                repeats[second] = first
        return repeats

    def marked(self) -> list[Record]:
        """The records with their groups, and with what they repeat."""
        repeats = self._repeats()
        members = defaultdict[tuple[str, int], list[int]](list)
        fate = "scored all the same" if self.data.score_duplicates else "not scored"
        self.notes.update(
            f"{LEAKS[self.splits[other]]}, {fate}" for at, other in repeats.items() if at not in self._late
        )
        self.notes[f"{LEAKS['late']}, not scored"] += len(self._late)
        repeats = ({} if self.data.score_duplicates else repeats) | self._late
        for at, split in enumerate(self.splits):
            members[split, self.groups.together[at]].append(at)
        records = list(self.records)
        for places in members.values():  # A group is named within its split, so no held-out image names a training one.
            name = self.groups.names[places[0]] or (self.records[places[0]].id if len(places) > 1 else None)
            for at in places:
                repeated = self.records[repeats[at]].id if at in repeats else None
                records[at] = replace(self.records[at], group=name, duplicate_of=repeated)
        return records
