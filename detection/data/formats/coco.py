"""COCO instance files, one for each split."""

import mmap
from collections import defaultdict
from pathlib import Path
from typing import Any

from detection.data.errors import InputError
from detection.data.files import read_json
from detection.data.formats.folder import Folder
from detection.data.formats.source import Entry, Source, number
from detection.data.record import Box, Category, Record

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
    paths = folder.ending(".json")
    instances = [path for path in paths if path.name.startswith("instances_")]
    others = ("captions_", "person_keypoints_", "stuff_", "panoptic_", "image_info_") if instances else ()
    return [path for path in paths if path in instances or not path.name.startswith(others) and _looks_like_coco(path)]


def _box(annotation: dict[str, Any], label: int) -> Box:
    x, y, width, height = map(number, annotation["bbox"])
    area = number(annotation.get("area") or 0)
    crowd, ignore = (bool(number(annotation.get(flag) or 0)) for flag in ("iscrowd", "ignore"))
    return Box(label, (x, y, x + width, y + height), area if area > 0 else None, crowd, ignore)


def _labels(categories: list[dict[str, Any]], source: Source) -> dict[str, int]:
    """A file's category ids to our labels. Classes meet by name, since files may number them differently."""
    known = {category.name: label for label, category in enumerate(source.categories)}
    labels = {}
    for category in sorted(categories, key=lambda category: (len(str(category["id"])), str(category["id"]))):
        id, name = str(category["id"]), str(category["name"]).strip()
        if category["name"] is None or not name:
            raise ValueError(f"category {id} has no name")
        if id in labels:
            raise ValueError(f"two categories have the id {id}")
        if name not in known:
            known[name] = len(source.categories)
            kind: Any = "thing" if category.get("isthing", 1) else "stuff"
            source.categories.append(Category(name, id, kind, LVIS_FREQUENCIES.get(category.get("frequency"))))
        labels[id] = known[name]
    return labels


def _read_file(path: Path, split: str, folder: Folder, source: Source) -> None:
    data = read_json(path)
    labels = _labels(data["categories"], source)
    images = {str(image["id"]): image for image in data["images"]}
    if len(images) < len(data["images"]):
        raise ValueError("two images have the same id")
    boxes = defaultdict(list)
    for annotation in data["annotations"]:
        image, category = str(annotation["image_id"]), str(annotation["category_id"])
        if category not in labels:
            raise ValueError(f"annotation {annotation.get('id')} has the unknown category {category}")
        if image not in images:
            source.dropped["boxes of images that the file does not list"] += 1
        else:
            boxes[image].append(_box(annotation, labels[category]))
    for id, image in images.items():
        written = image.get("file_name") or image["coco_url"]
        found = folder.find_image(written, path, split)
        record = Record(
            id=folder.name_of(found) if found else written,
            width=round(number(image.get("width") or 0)),
            height=round(number(image.get("height") or 0)),
            boxes=tuple(boxes[id]),
            source_id=id,
            negative_labels=tuple(labels[str(c)] for c in image.get("neg_category_ids", ())),
            non_exhaustive_labels=tuple(labels[str(c)] for c in image.get("not_exhaustive_category_ids", ())),
        )
        source.notes["images with LVIS's partial labels, treated as fully labelled"] += "neg_category_ids" in image
        source.entries.append(Entry(split, record, found))


def read(folder: Folder) -> Source:
    source, files = Source("coco", []), dict[str, Path]()
    for path in annotation_files(folder):
        split = folder.split_of(path) or "train"
        if split in files:
            raise InputError(f"{files[split]} and {path} could both be the {split} split: keep one in the folder")
        files[split] = path
    for split in ("train", "val", "test"):
        if split in files:
            try:
                _read_file(files[split], split, folder, source)
            except KeyError as error:
                raise InputError(f"{files[split]} is not a whole COCO file: {error} is missing") from None
            except (ValueError, TypeError, AttributeError, RecursionError) as error:
                raise InputError(f"{files[split]} is not valid COCO: {error}") from None
    return source
