"""The files of a dataset, and which of them an annotation means."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

from detection.base.errors import InputError, first_few
from detection.data.formats.source import split_named_in

IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff"}
LABEL_SUFFIXES = {".json", ".xml", ".txt", ".yaml", ".yml", ".names", ".data", ".jsonl", ".ndjson", ".parquet"}
MASK_FOLDER = re.compile(r"segmentation_?(class|object)\w*|(\w+_)?masks?", re.IGNORECASE)


def is_label_file(name: str) -> bool:
    return os.path.splitext(name)[1].lower() in LABEL_SUFFIXES or name == "metadata.csv"


def is_dataset_file(name: str) -> bool:
    return os.path.splitext(name)[1].lower() in IMAGE_SUFFIXES or is_label_file(name)


def is_zip(path: Path) -> bool:
    return path.suffix.lower() == ".zip" and path.is_file()


def root_of(path: Path) -> Path:
    """A dataset's folder, or its zip. For an annotation file: its own folder if that holds images, or else the one
    above."""
    if not path.is_file() or is_zip(path):
        return path
    if not is_label_file(path.name):
        raise InputError(
            f"{path} is no annotation file: name a dataset's folder, its zip, or its JSON, XML or YAML file"
        )
    in_own_folder = path.parent.name.lower().startswith(("ann", "label", "json", "xml", "lvis"))
    if in_own_folder and not any(file.suffix.lower() in IMAGE_SUFFIXES for file in dataset_files(path.parent)):
        return path.parents[1]
    return path.parent


def dataset_files(root: Path) -> list[Path]:
    """Every file that a reader may open, in a fixed order. Links are followed; hidden files are not listed."""
    if is_zip(root):
        return [root]
    if not root.is_dir():
        raise InputError(f"{root} does not exist")
    found: list[Path] = []

    def visit(folder: Path, above: frozenset[Path]) -> None:
        above |= {folder.resolve()}
        entries = [entry for entry in os.scandir(folder) if not entry.name.startswith(".")]
        names = {entry.name for entry in entries}
        for entry in sorted(entries, key=lambda entry: entry.name):
            if entry.is_dir():
                # nuImages keeps a million unlabelled frames in `sweeps`.
                unread = entry.name == "__MACOSX" or (entry.name == "sweeps" and "samples" in names)
                if not unread and Path(entry.path).resolve() not in above:
                    visit(Path(entry.path), above)
            elif is_dataset_file(entry.name) and entry.is_file():
                found.append(Path(entry.path))
            elif is_label_file(entry.name) and not os.path.exists(entry.path):
                raise InputError(f"{entry.path} is a link to a file that does not exist")

    visit(root, frozenset())
    return found


def _parts(name: str) -> tuple[str, ...]:
    return PurePosixPath(unicodedata.normalize("NFC", name.strip().replace("\\", "/"))).parts


def _shared(a: tuple[str, ...], b: tuple[str, ...]) -> int:
    return next((at for at, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))


@dataclass(frozen=True)
class Mention:
    """An image as an annotation file names it: perhaps by a stale or a Windows path, or with no suffix."""

    written: str
    annotation: Path
    split: str | None = None
    """The split whose folder should hold it."""


class Folder:
    """Readers reach files only through this listing, so no annotation can make them read outside it."""

    def __init__(self, root: Path, chosen: Path | None = None) -> None:
        """`chosen` is the annotation file that the user named, if any."""
        self.root = root
        self.files = dataset_files(root)
        self.chosen = chosen
        self.images = self.ending(*IMAGE_SUFFIXES)
        self._named: dict[str, list[Path]] = defaultdict(list)
        for path in self.images:
            self._named[unicodedata.normalize("NFC", path.name)].append(path)
            if not MASK_FOLDER.fullmatch(path.parent.name):  # A mask has its photo's name with another suffix.
                self._named[unicodedata.normalize("NFC", path.stem)].append(path)

    def ending(self, *suffixes: str) -> list[Path]:
        return [path for path in self.files if path.suffix.lower() in suffixes]

    def name_of(self, path: Path) -> str:
        return "/".join(path.parts[len(self.root.parts) :])

    def split_of(self, path: Path) -> str | None:
        return split_named_in(self.name_of(path))

    @cached_property
    def _image_folders(self) -> dict[Path, tuple[str, ...]]:
        """Each folder that holds images, with the parts of its path from the innermost."""
        return {folder: _parts(self.name_of(folder))[::-1] for folder in {path.parent for path in self.images}}

    @cached_property
    def _folder_endings(self) -> set[tuple[str, ...]]:
        return {parts[:depth] for parts in self._image_folders.values() for depth in range(1, len(parts) + 1)}

    @cached_property
    def _names_repeat(self) -> bool:
        return any(len({path.parent for path in paths}) > 1 for paths in self._named.values() if len(paths) > 1)

    def _nearest(self, mention: Mention) -> Path | None:
        """Among files of that name, the longest match with the written path wins, then a folder named for the split,
        then the one nearest to the annotation. A file in another folder than the written one never does."""
        name, *folders = _parts(mention.written)[::-1] or ("",)
        said = tuple(folders)
        depth = max((at for at in range(len(said) + 1) if said[:at] in self._folder_endings), default=0)
        candidates = [p for p in self._named.get(name, ()) if self._image_folders[p.parent][:depth] == said[:depth]]
        if len(candidates) <= 1:
            return next(iter(candidates), None)

        def fit(path: Path) -> tuple[bool, int]:
            in_split = mention.split is not None and self.split_of(path.parent) == mention.split
            return in_split, _shared(path.parts, mention.annotation.parts)

        best = max(map(fit, candidates))
        tied = [path for path in candidates if fit(path) == best]
        if len(tied) > 1:
            choices = first_few([self.name_of(path) for path in tied])
            raise InputError(f"{mention.annotation}: {mention.written} could be any of {choices}: keep one of them")
        return tied[0]

    def _belongs_elsewhere(self, mention: Mention, path: Path) -> bool:
        """It lies in another split's folder, or beside other annotations while this one has images beside it."""
        home = self.split_of(path.parent)
        expected = split_named_in(mention.written) or mention.split
        if home and expected and home != expected:
            return True
        beside = mention.annotation.parent
        return beside in self._image_folders and not path.is_relative_to(beside)

    def find_images(self, mentions: Sequence[Mention]) -> list[Path | None]:
        """The file that each mention means, or None if it is missing.

        A file that seems to belong elsewhere is taken only where names are unique, and no other mention wants it.
        Otherwise it is just a namesake of a missing image.
        """
        found = list(map(self._nearest, mentions))
        doubtful = [bool(path and self._belongs_elsewhere(m, path)) for m, path in zip(mentions, found, strict=True)]
        taken = {path for path, doubt in zip(found, doubtful, strict=True) if not doubt}
        return [
            None if doubt and (path in taken or self._names_repeat) else path
            for path, doubt in zip(found, doubtful, strict=True)
        ]
