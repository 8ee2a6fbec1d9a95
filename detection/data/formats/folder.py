"""The files of a dataset, and which of them an annotation means."""

import os
import unicodedata
from collections import defaultdict
from pathlib import Path, PurePosixPath

from detection.data.errors import InputError, first_few
from detection.data.formats.source import split_named_in

IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff"}
LABEL_SUFFIXES = {".json", ".xml", ".txt", ".yaml", ".yml", ".names", ".data"}


def root_of(path: Path) -> Path:
    """A dataset's folder. For an annotation file, its own folder if that holds images, or else the one above."""
    if not path.is_file():
        return path
    if path.suffix.lower() not in LABEL_SUFFIXES:
        raise InputError(f"{path} is no annotation file: name a dataset's folder, or its JSON, XML or YAML file")
    in_own_folder = path.parent.name.lower().startswith(("ann", "label", "json", "xml", "lvis"))
    if in_own_folder and not any(file.suffix.lower() in IMAGE_SUFFIXES for file in dataset_files(path.parent)):
        return path.parents[1]
    return path.parent


def dataset_files(root: Path) -> list[Path]:
    """Every file that a reader may open, in a fixed order. Links are followed; hidden files are not listed."""
    if not root.is_dir():
        raise InputError(f"{root} does not exist")
    found: list[Path] = []

    def visit(folder: Path, above: frozenset[Path]) -> None:
        above |= {folder.resolve()}
        entries = [entry for entry in os.scandir(folder) if not entry.name.startswith(".")]
        names = {entry.name for entry in entries}
        for entry in sorted(entries, key=lambda entry: entry.name):
            path = Path(entry.path)
            if entry.is_dir():
                # nuImages keeps a million unlabelled frames in `sweeps`.
                unread = entry.name == "__MACOSX" or (entry.name == "sweeps" and "samples" in names)
                if not unread and path.resolve() not in above:
                    visit(path, above)
            elif path.suffix.lower() in IMAGE_SUFFIXES | LABEL_SUFFIXES and entry.is_file():
                found.append(path)

    visit(root, frozenset())
    return found


def _parts(name: str) -> tuple[str, ...]:
    return PurePosixPath(unicodedata.normalize("NFC", name.strip().replace("\\", "/"))).parts


def _shared(a: tuple[str, ...], b: tuple[str, ...]) -> int:
    return next((at for at, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))


class Folder:
    """Readers reach files only through this listing, so no annotation can make them read outside it."""

    def __init__(self, root: Path, chosen: Path | None = None) -> None:
        """`chosen` is the annotation file that the user named, if any."""
        self.root, self.files, self.chosen = root, dataset_files(root), chosen
        self.images = self.ending(*IMAGE_SUFFIXES)
        self._named: dict[str, list[Path]] = defaultdict(list)
        for path in self.images:
            for name in (path.name, path.stem):
                self._named[unicodedata.normalize("NFC", name)].append(path)

    def ending(self, *suffixes: str) -> list[Path]:
        return [path for path in self.files if path.suffix.lower() in suffixes]

    def name_of(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    def split_of(self, path: Path) -> str | None:
        return split_named_in(path.relative_to(self.root))

    def find_image(self, written: str, annotation: Path, split: str | None) -> Path | None:
        """The image that `annotation` calls `written`, which may be a stale or a Windows path.

        Among files of that name, it prefers the longest match with the written path, then a folder
        named for the split, then the one nearest to the annotation.
        """
        parts = _parts(written)
        candidates = self._named.get(parts[-1], []) if parts else []
        if len(candidates) <= 1:
            return next(iter(candidates), None)

        def fit(path: Path) -> tuple[int, bool, int]:
            folders = _parts(self.name_of(path))[:-1]
            in_split = split is not None and self.split_of(path.parent) == split
            return _shared(folders[::-1], parts[-2::-1]), in_split, _shared(path.parts, annotation.parts)

        best = max(map(fit, candidates))
        tied = [path for path in candidates if fit(path) == best]
        if len(tied) > 1:
            raise InputError(f"{annotation}: {written} could be any of {first_few([self.name_of(p) for p in tied])}")
        return tied[0]
