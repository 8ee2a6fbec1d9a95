"""Pascal VOC: one XML file for each image. Coordinates are taken as written."""

import re
import unicodedata
from pathlib import Path, PurePosixPath
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from detection.data.errors import InputError
from detection.data.formats.folder import IMAGE_SUFFIXES, Folder
from detection.data.formats.source import SPLIT_WORDS, Entry, Source, number
from detection.data.record import Box, Category, Corners, Record

MOST_BYTES, MOST_DEPTH = 16 * 2**20, 64


def _root(path: Path) -> Element:
    if path.stat().st_size > MOST_BYTES:
        raise InputError(f"{path} is over the limit of {MOST_BYTES // 2**20} MB for an XML file")
    depth = 0
    try:
        with path.open("rb") as file:
            for event, element in ElementTree.iterparse(file, ("start", "end")):  # noqa: B007
                depth += 1 if event == "start" else -1
                if depth > MOST_DEPTH:
                    raise InputError(f"{path} nests its tags deeper than the limit of {MOST_DEPTH}")
        return element
    except DefusedXmlException:
        raise InputError(f"{path} is not readable XML: it declares entities, which are refused") from None
    except (ParseError, ValueError, LookupError) as error:
        raise InputError(f"{path} is not readable XML: {error}") from None


def is_present(folder: Folder) -> bool:
    return any(_root(path).tag == "annotation" for path in folder.ending(".xml"))


def _split_word(path: Path) -> str:
    return path.stem.rpartition("_")[2]


def _listed_splits(folder: Folder) -> dict[tuple[Path, str], list[str]]:
    """The splits of each image, keyed by the folder that holds `ImageSets` and the image's name."""
    lists = [path for path in folder.ending(".txt") if path.stem in SPLIT_WORDS and "ImageSets" in path.parts[-3:-1]]
    splits: dict[tuple[Path, str], list[str]] = {}
    if not lists:  # VoTT writes only a pair of lists for each class, whose lines end in 1 or -1.
        lists = [
            path for path in folder.ending(".txt") if path.parent.name == "Main" and _split_word(path) in SPLIT_WORDS
        ]
    for path in lists:
        if (
            path.parent.name not in ("Main", "ImageSets")
            or _split_word(path) == "trainval"
            and path.with_stem(path.stem.removesuffix("val")) in lists
        ):
            continue
        home = path.parents[1 + (path.parent.name == "Main")]
        for line in filter(None, map(str.strip, path.read_text("utf-8-sig", "replace").splitlines())):
            line = line if path.stem in SPLIT_WORDS else re.sub(r"\s+-?[01]$", "", line)
            listed = PurePosixPath(line.replace("\\", "/"))
            name = listed.stem if listed.suffix.lower() in IMAGE_SUFFIXES else listed.name
            if (split := SPLIT_WORDS[_split_word(path)]) not in splits.setdefault((home, name), []):
                splits[home, name].append(split)
    return splits


def _text(element: Element, tag: str) -> str:
    if not (text := (element.findtext(tag) or "").strip()):
        raise ValueError(f"an object has no {tag}")
    return text


def _object(element: Element) -> tuple[str, Corners, bool]:
    if element.find("bndbox") is None and (polygon := element.find("polygon")) is not None:
        xs, ys = ([number(at.text or "") for at in polygon.iter() if at.tag.startswith(axis)] for axis in "xy")
        x1, y1, x2, y2 = min(xs), min(ys), max(xs), max(ys)
    else:
        x1, y1, x2, y2 = (number(_text(element, f"bndbox/{tag}")) for tag in ("xmin", "ymin", "xmax", "ymax"))
    difficult = (element.findtext("difficult") or "").strip().lower() in ("1", "true")
    return unicodedata.normalize("NFC", _text(element, "name")), (x1, y1, x2, y2), difficult


def read(folder: Folder) -> Source:
    source, listed, parsed = Source("voc", []), _listed_splits(folder), []
    homes = {home for home, _ in listed}
    for path in folder.ending(".xml"):
        if (root := _root(path)).tag != "annotation":
            continue
        try:
            size = [round(number((root.findtext(f"size/{side}") or "").strip() or 0)) for side in ("width", "height")]
            parsed.append((path, root.findtext("filename") or "", size, [_object(o) for o in root.findall("object")]))
        except ValueError as error:
            raise InputError(f"{path} is not valid VOC: {error}") from None
    names = sorted({name for *_, objects in parsed for name, _, _ in objects})
    source.categories = [Category(name) for name in names]
    labels = {name: label for label, name in enumerate(names)}

    for path, written, (width, height), objects in parsed:
        home = next((parent for parent in path.parents if parent in homes), None)
        splits = listed.pop((home, path.stem), []) if home else [folder.split_of(path.parent) or "train"]
        if not splits:
            source.dropped["XML files that no split lists"] += 1
            continue
        # Files are often renamed in pairs, which leaves the name inside stale.
        found = folder.find_image(path.stem, path, splits[0]) or folder.find_image(written, path, splits[0])
        boxes = tuple(Box(labels[name], xyxy, ignore=difficult) for name, xyxy, difficult in objects)
        record = Record(folder.name_of(found) if found else written or path.stem, width, height, boxes, path.stem)
        source.entries += [Entry(split, record, found) for split in splits]
    source.dropped["listed images that have no XML file"] += len(listed)
    return source
