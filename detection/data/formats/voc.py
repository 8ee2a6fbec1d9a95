"""Pascal VOC: one XML file for each image. Coordinates are taken as written."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from detection.base.documents import check_size, load_lines
from detection.base.errors import InputError
from detection.data.formats.conventions import Clue, Convention, bounds, rotated, settle, spread
from detection.data.formats.folder import IMAGE_SUFFIXES, Folder, Mention
from detection.data.formats.json_files import export_advice
from detection.data.formats.source import (
    SPLIT_WORDS,
    Entry,
    Source,
    class_name,
    labels_for,
    number,
    placed_at,
    reading,
)
from detection.data.record import Box, Category, Record
from detection.data.settings import Data

MAX_BYTES = 16 * 2**20
MAX_DEPTH = 64
USUAL = Convention("xyxy")


@dataclass(frozen=True)
class _Object:
    name: str
    numbers: Sequence[float]
    degrees: float
    difficult: bool


@dataclass(frozen=True)
class _File:
    path: Path
    filename: str
    size: tuple[int, int]
    objects: list[_Object]


def _root(path: Path) -> Element:
    """Its tags lose their namespace and their capitals."""
    check_size(path, MAX_BYTES)
    depth = 0
    try:
        with path.open("rb") as file:
            for event, element in ElementTree.iterparse(file, ("start", "end")):
                element.tag = element.tag.rpartition("}")[2].lower()
                depth += 1 if event == "start" else -1
                if depth > MAX_DEPTH:
                    raise InputError(f"{path} nests its tags deeper than the limit of {MAX_DEPTH}")
        return element
    except DefusedXmlException:
        raise InputError(f"{path} is not readable XML: it declares entities, which are refused") from None
    except (ParseError, ValueError, LookupError) as error:
        raise InputError(f"{path} is not readable XML: {error}") from None


def _is_cvat(path: Path) -> bool:
    with path.open("rb") as file:
        return bool(re.search(rb"<annotations>\s*<(version|meta|image|track)", file.read(500)))


def _is_voc(root: Element) -> bool:
    return root.tag == "annotation" or root.find("object/bndbox") is not None


def is_present(folder: Folder) -> bool:
    return any(not _is_cvat(path) and _is_voc(_root(path)) for path in folder.ending(".xml"))


def refuse_project_files(folder: Folder) -> None:
    for path in filter(_is_cvat, folder.ending(".xml")):
        raise export_advice(path, "CVAT", "COCO 1.0")


def _split_word(path: Path) -> str:
    return path.stem.rpartition("_")[2]


class SplitLists:
    """The lists in `ImageSets`, which KITTI's users keep too."""

    def __init__(self, folder: Folder) -> None:
        texts = folder.ending(".txt")
        self._folder = folder
        lists = [path for path in texts if path.stem in SPLIT_WORDS and "ImageSets" in path.parts[-3:-1]]
        if not lists:  # VoTT writes only a pair of lists for each class, whose lines end in 1 or -1.
            lists = [path for path in texts if path.parent.name == "Main" and _split_word(path) in SPLIT_WORDS]
        self._splits: dict[tuple[Path, str], list[str]] = {}
        for path in lists:
            is_union = _split_word(path) == "trainval" and path.with_stem(path.stem.removesuffix("val")) in lists
            if path.parent.name in ("Main", "ImageSets") and not is_union:
                self._add(path)
        self._homes = {home for home, _ in self._splits}
        self.unused = set(self._splits)

    def _add(self, path: Path) -> None:
        home = path.parents[1 + (path.parent.name == "Main")]
        split = SPLIT_WORDS[_split_word(path)]
        for line in filter(None, load_lines(path)):
            line = line if path.stem in SPLIT_WORDS else re.sub(r"\s+-?[01]$", "", line)
            listed = PurePosixPath(line.replace("\\", "/"))
            name = listed.stem if listed.suffix.lower() in IMAGE_SUFFIXES else listed.name
            if split not in self._splits.setdefault((home, name), []):
                self._splits[home, name].append(split)

    def splits_of(self, annotation: Path) -> list[str]:
        """With no lists above it, a file is in the split that its folder names."""
        home = next((parent for parent in annotation.parents if parent in self._homes), None)
        if home is None:
            return [self._folder.split_of(annotation.parent) or "train"]
        self.unused.discard((home, annotation.stem))
        return self._splits.get((home, annotation.stem), [])


def _text(element: Element, tag: str) -> str:
    if not (text := (element.findtext(tag) or "").strip()):
        raise ValueError(f"an object has no {tag}")
    return text


def _object(element: Element) -> _Object:
    attributes = {each.findtext("name"): each.findtext("value") for each in element.findall("attributes/attribute")}
    degrees = number(attributes.get("rotation") or 0)  # CVAT's box is the rectangle before it was turned.
    if (turned := element.find("robndbox")) is not None:  # roLabelImg gives a centre, a size and radians.
        *box, angle = (number(_text(turned, tag)) for tag in ("cx", "cy", "w", "h", "angle"))
        numbers = Convention("cxcywh").corners(box)
        degrees = math.degrees(angle)
    elif element.find("bndbox") is None and (polygon := element.find("polygon")) is not None:
        xs, ys = ([number(at.text or "") for at in polygon.iter() if at.tag.startswith(axis)] for axis in "xy")
        numbers = bounds([value for point in zip(xs, ys, strict=True) for value in point])
    else:
        numbers = [number(_text(element, f"bndbox/{tag}")) for tag in ("xmin", "ymin", "xmax", "ymax")]
        if any(number(at.text or 0) for at in element.iter() if at.tag in ("angle", "rotation")):
            raise ValueError(
                "an object is a rotated rectangle, with no word of the angle's unit: write it as a polygon"
            )
    difficult = (element.findtext("difficult") or "").strip().lower() in ("1", "true")
    return _Object(class_name(_text(element, "name")), numbers, degrees, difficult)


def _file(path: Path, root: Element) -> _File:
    with reading(path, "VOC"):
        width, height = (round(number((root.findtext(f"size/{s}") or "").strip() or 0)) for s in ("width", "height"))
        objects = [_object(element) for element in root.findall("object") + root.findall("objects/object")]
    return _File(path, root.findtext("filename") or "", (width, height), objects)


def _images(files: Sequence[_File], folder: Folder) -> list[Path | None]:
    """Files are often renamed in pairs, which leaves the name inside stale. So an XML file's own name comes first,
    and the name inside counts only if no other XML file is named for that image."""
    splits = [folder.split_of(file.path.parent) for file in files]
    stems = [file.filename if Path(file.filename).stem == file.path.stem else file.path.stem for file in files]
    exact = folder.find_images([Mention(s, f.path, split) for s, f, split in zip(stems, files, splits, strict=True)])
    mentions = [Mention(f.path.stem, f.path, split) for f, split in zip(files, splits, strict=True)]
    by_stem = iter(folder.find_images([m for m, image in zip(mentions, exact, strict=True) if not image]))
    found = [image or next(by_stem) for image in exact]
    taken = set(found)
    for at, file in enumerate(files):
        if file.filename and Path(file.filename).stem != file.path.stem:
            [inside] = folder.find_images([Mention(file.filename, file.path, splits[at])])
            if inside and inside not in taken:
                if found[at]:
                    raise InputError(f"{file.path} could be the labels of {found[at]} or of {inside}: keep one of them")
                found[at] = inside
    return found


def read(folder: Folder, data: Data) -> Source:
    roots = ((path, _root(path)) for path in folder.ending(".xml") if not _is_cvat(path))
    files = [_file(path, root) for path, root in roots if _is_voc(root)]
    homes = {file.path.parent for file in files}
    for path in set(folder.ending(".xml")) - {file.path for file in files}:
        if path.parent in homes and folder.find_images([Mention(path.stem, path)])[0]:
            raise InputError(f"{path} is named for an image, but is not Pascal VOC: mend it, or move it away")
    labels = labels_for(each.name for file in files for each in file.objects)
    source = Source("voc", list(map(Category, labels)))
    lists = SplitLists(folder)
    clues = [Clue(each.numbers, file.size) for file in files for each in file.objects]
    convention = settle(spread(clues), USUAL, data, min(homes, default=folder.root))
    source.notes[f"XML files whose boxes are read as {convention}"] += len(files) * (convention != USUAL)

    for file, image in zip(files, _images(files, folder), strict=True):
        splits = lists.splits_of(file.path)
        source.dropped["XML files that no split lists"] += not splits
        boxes = []
        for each in file.objects:
            xyxy = convention.corners(each.numbers)
            boxes.append(
                Box(labels[each.name], rotated(xyxy, each.degrees) if each.degrees else xyxy, ignore=each.difficult)
            )
        record = Record(file.filename or file.path.stem, *file.size, tuple(boxes), file.path.stem)
        record = placed_at(record, image, folder.root)
        source.entries += [Entry(split, record, image, convention.relative) for split in splits]
    source.dropped["listed images that have no XML file"] += len(lists.unused)
    return source
