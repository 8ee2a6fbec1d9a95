"""KITTI's object labels: a text file for each image, with a class name and then 14 numbers on each line."""

import re
from pathlib import Path

from detection.base.documents import load_lines
from detection.base.errors import InputError
from detection.data.formats.folder import Folder, Mention
from detection.data.formats.source import Entry, Source, class_name, ignored_region, labels_for, number, placed_at
from detection.data.formats.voc import SplitLists
from detection.data.record import Box, Category, Corners, Record
from detection.data.settings import Data

DONT_CARE = "dontcare"
FIRST_LINE = re.compile(rb"(\xef\xbb\xbf)?\s*[^\s\d:#][^\s:]*([ \t]+[-+\d.e]+){14,15}\s*([\r\n]|$)")


def _is_labels(path: Path) -> bool:
    with path.open("rb") as file:
        return bool(FIRST_LINE.match(file.read(400)))


def label_folders(folder: Folder) -> set[Path]:
    """Told from the first file in each folder that is neither empty nor a list of classes or of a split."""
    verdicts = dict[Path, bool]()
    for path in folder.ending(".txt"):
        if path.parent not in verdicts and path.stat().st_size > 30 and not _is_a_list(path):
            verdicts[path.parent] = _is_labels(path)
    return {home for home, holds_labels in verdicts.items() if holds_labels}


def _is_a_list(path: Path) -> bool:
    return path.stem.lower() in ("classes", "readme", "train", "val", "trainval", "test")


def _objects(path: Path) -> list[tuple[str, Corners]]:
    objects = []
    for at, line in enumerate(load_lines(path), 1):
        if words := line.split():
            try:
                _, _, _, x1, y1, x2, y2, *in_3d = map(number, words[1:])
                if len(in_3d) not in (7, 8):
                    raise ValueError
            except ValueError:
                raise InputError(f"{path}, line {at}: expected a class name and then KITTI's 14 numbers") from None
            objects.append((class_name(words[0]), (x1, y1, x2, y2)))
    return objects


def read(folder: Folder, data: Data) -> Source:
    homes = label_folders(folder)
    files = {path: _objects(path) for path in folder.ending(".txt") if path.parent in homes and not _is_a_list(path)}
    labels = labels_for(name for objects in files.values() for name, _ in objects if name.lower() != DONT_CARE)
    source = Source("kitti", list(map(Category, labels)))
    lists = SplitLists(folder)
    # The labels in `label_2` are for the camera in `image_2`. Other cameras' pictures have the same names.
    mentions = [
        Mention(f"{path.parent.name.replace('label', 'image')}/{path.stem}", path, folder.split_of(path.parent))
        for path in files
    ]
    for (path, objects), image in zip(files.items(), folder.find_images(mentions), strict=True):
        boxes = []
        for name, xyxy in objects:
            boxes += [Box(labels[name], xyxy)] if name in labels else ignored_region(xyxy, labels.values())
            source.notes["DontCare regions, ignored for every class"] += name not in labels
        record = placed_at(Record(path.stem, 0, 0, tuple(boxes), path.stem), image, folder.root)
        splits = lists.splits_of(path)
        source.dropped["label files that no split lists"] += not splits
        source.entries += [Entry(split, record, image) for split in splits]
    return source
