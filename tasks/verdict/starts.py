"""What a warm start may have seen. Our generators record the digests of their training images, and of their start's."""

from collections.abc import Set
from dataclasses import dataclass
from pathlib import Path

from detection.base.files import read_json, write_json
from detection.data.photos import bytes_digest
from detection.data.shards import Shards

SEEN = "seen.json"
STARTED_FROM = "the generator started from"


def digests(images: Shards) -> set[str]:
    return {bytes_digest(image) for image in images.images()}


@dataclass(frozen=True)
class Seen:
    own: Set[str]
    earlier: Set[str] | None
    """What its start had been tuned on. None if that is not known."""

    @classmethod
    def read(cls, folder: Path) -> "Seen":
        stored = read_json(folder / SEEN) if (folder / SEEN).is_file() else {"own": [], "earlier": None}
        return cls(set(stored["own"]), None if stored["earlier"] is None else set(stored["earlier"]))

    def write(self, folder: Path) -> None:
        earlier = None if self.earlier is None else sorted(self.earlier)
        write_json(folder / SEEN, {"own": sorted(self.own), "earlier": earlier}, indent=None)

    @property
    def in_all(self) -> Set[str] | None:
        return None if self.earlier is None else self.own | self.earlier

    def leak(self, name: str, held_out: Set[str]) -> str:
        count = len(held_out & (self.earlier or set()))
        return f"{STARTED_FROM} {name}, which was tuned on {count} of the held-out images" * bool(count)

    def doubt(self, name: str, training: Set[str]) -> str:
        """Digests show only exact copies, so any image that is not one of this dataset's training images is a doubt."""
        if self.earlier is None or not self.earlier <= training:
            return f"The generator started from {name}, which may have seen the held-out images, or ones like them."
        more = len(self.earlier - self.own)
        return f"The generator started from {name}, which saw {more} training images beyond the budget." * bool(more)
