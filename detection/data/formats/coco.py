"""COCO and LVIS instance files, one for each split, and COCO-Stuff's beside them."""

import mmap
import unicodedata
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from detection.data.errors import InputError
from detection.data.files import read_json
from detection.data.formats.folder import Folder
from detection.data.formats.source import Entry, Source, number
from detection.data.record import Box, Category, Record
from detection.data.shards import SPLITS

LVIS_FREQUENCIES: dict[Any, Any] = {"r": "rare", "c": "common", "f": "frequent"}


def _looks_like_coco(path: Path) -> bool:
    """By its keys, without parsing: caption files lack categories, and a torn file must still be named."""
    if not path.stat().st_size:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        has = {key: data.find(f'"{key}"'.encode()) >= 0 for key in ("images", "annotations", "categories", "bbox")}
    return has["annotations"] and (has["categories"] or has["images"] and has["bbox"])


def annotation_files(folder: Folder) -> list[Path]:
    """COCO's own download has keypoint, stuff and panoptic files beside the instance files."""
    if folder.chosen:
        return [folder.chosen]
    paths = folder.ending(".json")
    instances = [path for path in paths if path.name.startswith("instances_")]
    others = ("captions_", "person_keypoints_", "stuff_", "panoptic_", "image_info_") if instances else ()
    return [path for path in paths if path in instances or not path.name.startswith(others) and _looks_like_coco(path)]


def _bounds(annotation: dict[str, Any]) -> list[float]:
    """x, y, width and height. Tools that draw polygons may leave the box out."""
    if annotation.get("bbox"):
        if len(annotation["bbox"]) != 4:
            raise ValueError(f"the bbox of annotation {annotation.get('id')} is not x, y, width and height")
        return list(map(number, annotation["bbox"]))
    polygons = annotation.get("segmentation")
    if not polygons or not isinstance(polygons, list):
        raise ValueError(f"annotation {annotation.get('id')} has neither a bbox nor a polygon")
    values = [number(value) for part in polygons for value in (part if isinstance(part, list) else [part])]
    xs, ys = values[::2], values[1::2]
    return [min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)]


def key(id: Any) -> str:
    """An id of any type, so that 7, 7.0 and "7" meet."""
    return str(int(id) if isinstance(id, float) and id.is_integer() else id).strip()


def _box(annotation: dict[str, Any], label: int) -> Box:
    x, y, width, height = _bounds(annotation)
    area = number(annotation.get("area") or 0)
    crowd, ignore = (bool(number(annotation.get(flag) or 0)) for flag in ("iscrowd", "ignore"))
    return Box(label, (x, y, x + width, y + height), area if area > 0 else None, crowd, ignore)


def _labels(categories: list[dict[str, Any]], known: list[Category], stuff: bool, by_id: bool) -> dict[str, int]:
    """A file's category ids to our labels. Classes meet by name, since files may number them differently."""
    by_name, labels = {category.name: label for label, category in enumerate(known)}, {}
    for category in sorted(categories, key=lambda category: (len(key(category["id"])), key(category["id"]))):
        id, name = key(category["id"]), unicodedata.normalize("NFC", str(category["name"]).strip())
        if category["name"] is None or not name:
            raise ValueError(f"category {id} has no name")
        if id in labels:
            raise ValueError(f"two categories have the id {id}")
        if by_id and name in by_name:
            name = f"{name} ({id})"
        if name not in by_name:
            by_name[name] = len(known)
            frequency = LVIS_FREQUENCIES.get(category.get("frequency"))
            known.append(Category(name, id, "stuff" if stuff else "thing", frequency))
        labels[id] = by_name[name]
    return labels


@dataclass(frozen=True)
class CocoFile:
    records: list[Record]
    """`source_id` is the file's image id, and `id` the image's name as written."""
    labels: dict[str, int]
    is_lvis: bool
    unlisted: int
    """Boxes of images that the file does not list."""


def _parse(data: Any, known: list[Category], stuff: bool, by_id: bool) -> CocoFile:
    labels = _labels(data["categories"], known, stuff, by_id)
    images = {key(image["id"]): image for image in data["images"]}
    if len(images) < len(data["images"]):
        raise ValueError("two images have the same id")
    boxes = defaultdict(list)
    for annotation in data["annotations"]:
        if (category := key(annotation["category_id"])) not in labels:
            raise ValueError(f"annotation {annotation.get('id')} has the unknown category {category}")
        boxes[key(annotation["image_id"])].append(_box(annotation, labels[category]))
    records = [
        Record(
            id=str(image.get("file_name") or image.get("coco_url") or id),
            width=round(number(image.get("width") or 0)),
            height=round(number(image.get("height") or 0)),
            boxes=tuple(boxes.pop(id, ())),
            source_id=id,
            negative_labels=tuple(labels[key(c)] for c in image.get("neg_category_ids") or ()),
            non_exhaustive_labels=tuple(labels[key(c)] for c in image.get("not_exhaustive_category_ids") or ()),
        )
        for id, image in images.items()
    ]
    is_lvis = any("neg_category_ids" in image for image in images.values())
    return CocoFile(records, labels, is_lvis, sum(map(len, boxes.values())))


def read_file(path: Path, known: list[Category], stuff: bool = False, by_id: bool = False) -> CocoFile:
    """Classes that are not yet in `known` are added to it. `by_id` keeps two of one name apart."""
    try:
        return _parse(read_json(path), known, stuff, by_id)
    except KeyError as error:
        raise InputError(f"{path} is not a whole COCO file: {error} is missing") from None
    except (ValueError, TypeError, AttributeError, RecursionError, OverflowError) as error:
        raise InputError(f"{path} is not valid COCO: {error}") from None


def _by_split(paths: list[Path], folder: Folder) -> dict[str, Path]:
    files = dict[str, Path]()
    for path in paths:
        split = folder.split_of(path) or "train"
        if split in files:
            raise InputError(f"{files[split]} and {path} could both be the {split} split: name one, or remove one")
        files[split] = path
    return {split: files[split] for split in SPLITS if split in files}


def _add_stuff(folder: Folder, source: Source) -> None:
    paths = [path for path in folder.ending(".json") if path.name.startswith("stuff_") and _looks_like_coco(path)]
    source.notes["images with no COCO-Stuff file, which have things alone"] += 0 if paths else len(source.entries)
    for split, path in _by_split(paths, folder).items():
        stuff = {record.source_id: record.boxes for record in read_file(path, source.categories, stuff=True).records}
        for at, entry in enumerate(source.entries):
            if entry.split == split:
                boxes = stuff.get(entry.record.source_id, ())
                named = [box for box in boxes if source.categories[box.label].name != "other"]
                source.dropped["COCO-Stuff's `other` regions, which are the things"] += len(boxes) - len(named)
                source.entries[at] = replace(entry, record=entry.record.with_boxes([*entry.record.boxes, *named]))


def read(folder: Folder, stuff: bool = False) -> Source:
    source = Source("coco", [])
    for split, path in _by_split(annotation_files(folder), folder).items():
        file = read_file(path, source.categories)
        source.format = "lvis" if file.is_lvis else source.format
        source.dropped["boxes of images that the file does not list"] += file.unlisted
        for record in file.records:
            found = folder.find_image(record.id, path, split)
            source.entries.append(Entry(split, replace(record, id=folder.name_of(found)) if found else record, found))
    if stuff:
        _add_stuff(folder, source)
    return source
