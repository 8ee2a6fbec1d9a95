"""COCO and LVIS instance files, one for each split, and COCO-Stuff's beside them."""

import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from detection.base.documents import load_json
from detection.base.errors import InputError, setting
from detection.data.formats.conventions import MAX_CLUES, Clue, Convention, bounds, rotated, settle, spread
from detection.data.formats.folder import Folder, Mention
from detection.data.formats.json_files import JsonFiles
from detection.data.formats.source import Entry, Source, class_name, number, placed_at, reading
from detection.data.record import Box, Category, Corners, Record
from detection.data.settings import Data
from detection.data.shards import SPLITS

USUAL = Convention("xywh")
LVIS_FREQUENCIES: dict[Any, Any] = {"r": "rare", "c": "common", "f": "frequent"}
NO_STUFF = "COCO-Stuff regions, as data.stuff is false"
MERGED = "instances_stuff"
STUFF_IDS = range(92, 184)
"""The last is `other`, which covers the things."""
Annotation = dict[str, Any]


def key(id: Any) -> str:
    """An id of any type, so that 7, 7.0 and "7" meet."""
    return str(int(id) if isinstance(id, float) and id.is_integer() else id).strip()


def in_order(ids: Iterable[str]) -> list[str]:
    return sorted(ids, key=lambda id: (len(id), id))


def _load(path: Path) -> Any:
    """Polygons are most of a large file. Only the first are kept, as evidence of what the boxes mean."""
    polygons = 0

    def lighter(item: dict[str, Any]) -> dict[str, Any]:
        nonlocal polygons
        if item.get("bbox") and isinstance(item.get("segmentation"), list) and (polygons := polygons + 1) > MAX_CLUES:
            del item["segmentation"]
        return item

    return load_json(path, lighter)


def _outline(annotation: Annotation) -> Corners | None:
    polygons = annotation.get("segmentation")
    if not isinstance(polygons, list):
        return None
    values = [number(value) for part in polygons for value in (part if isinstance(part, list) else [part])]
    return bounds(values) if len(values) > 1 else None


def _numbers(annotation: Annotation) -> list[float]:
    if len(annotation["bbox"]) != 4:
        raise ValueError(
            f"the bbox of annotation {annotation.get('id')} is not x, y, width and height: "
            "write a rotated rectangle as a polygon"
        )
    return list(map(number, annotation["bbox"]))


def _rotation(annotation: Annotation) -> float:
    """CVAT's, in degrees. Its bbox is the rectangle before it was turned."""
    attributes = annotation.get("attributes")
    return number(attributes.get("rotation") or 0) if isinstance(attributes, dict) else 0.0


def _corners(annotation: Annotation, convention: Convention) -> Corners:
    """Tools that draw polygons may leave the box out. Others give an angle, with no word of its unit or its pivot."""
    turned = annotation.get("rotation") or annotation.get("angle")
    if not annotation.get("bbox") or turned:
        if (outline := _outline(annotation)) is None:
            lacks = "is a rotated rectangle with no polygon" if turned else "has neither a bbox nor a polygon"
            raise ValueError(f"annotation {annotation.get('id')} {lacks}")
        return outline
    xyxy: Corners = convention.corners(_numbers(annotation))
    return rotated(xyxy, degrees) if (degrees := _rotation(annotation)) else xyxy


def _box(annotation: Annotation, label: int, convention: Convention, size: tuple[int, int], data: Data) -> Box:
    x1, y1, x2, y2 = xyxy = _corners(annotation, convention)
    area = number(annotation.get("area") or 0)
    if convention.relative:
        if not all(size):
            raise ValueError(f"its boxes are in {convention.units}, but image {annotation['image_id']} states no size")
        xyxy = (x1 * size[0], y1 * size[1], x2 * size[0], y2 * size[1]) if max(xyxy) <= 2 else xyxy
    if convention != USUAL and not 0.05 <= area / max(Box(label, xyxy).area, 1e-9) <= 1.02:
        area = 0  # It was worked out from the numbers as they stand.
    crowd = bool(number(annotation.get("iscrowd") or 0))
    ignore = bool(number(annotation.get("ignore") or 0))
    return Box(label, xyxy, area if area > 0 else None, crowd and data.crowds != "objects", ignore)


def _labels(
    categories: Sequence[Annotation], uses: Counter[str], known: list[Category], stuff: Container[str], by_id: bool
) -> dict[str, int]:
    """A file's category ids to our labels. Classes meet by name, since files may number them differently."""
    listed = {key(category["id"]): category for category in categories}
    if len(listed) < len(categories):
        raise ValueError(f"two categories have the id {Counter(key(c['id']) for c in categories).most_common(1)[0][0]}")
    names = {id: class_name(listed[id]["name"]) for id in in_order(listed)}
    # Roboflow lists an empty parent category first, which may have a class's name. The class keeps its own id.
    owners = {names[id]: id for id in sorted(names, key=lambda id: (uses[id] > 0, id != "0", -len(id)))}
    by_name = {category.name: label for label, category in enumerate(known)}
    for id, name in names.items():
        if listed[id]["name"] is None or not name:
            raise ValueError(f"category {id} has no name")
        if by_id and owners[name] != id:
            names[id] = name = f"{name} ({id})"
        if name not in by_name and owners.get(name, id) == id:
            by_name[name] = len(known)
            frequency = LVIS_FREQUENCIES.get(listed[id].get("frequency"))
            known.append(Category(name, id, "stuff" if id in stuff else "thing", frequency))
    return {id: by_name[name] for id, name in names.items()}


def ids_by_place(ids: Iterable[str], first: int) -> dict[str, str]:
    """For boxes that number the classes by their place in the list: each such number's category id."""
    return {str(place): id for place, id in enumerate(in_order(ids), first)}


@dataclass(frozen=True)
class CocoFile:
    records: list[Record]
    """`source_id` is the file's image id, and `id` the image's name as written."""
    labels: dict[str, int]
    is_lvis: bool
    unlisted: int
    """Boxes of images that the file does not list."""
    convention: Convention
    masked_crowds: Counter[int]
    """By label, the crowds that have a mask."""
    from_cvat: bool
    stuff_left_out: int | None
    """For a file that has COCO-Stuff beside the things: how many of its regions were not read."""


def _merged_stuff(path: Path, categories: Sequence[Annotation]) -> set[str]:
    """The ids of COCO-Stuff's classes, if the file has them beside the things, as GeoDiffusion's authors merge them."""
    names = {key(category["id"]): category["name"] for category in categories}
    is_merged = MERGED in path.name or (names.get("92"), names.get("182")) == ("banner", "wood")
    return names.keys() & set(map(str, STUFF_IDS)) if is_merged else set()


def _parse(path: Path, known: list[Category], data: Data, stuff: bool, by_id: bool) -> CocoFile:
    document = _load(path)
    stuff_ids = {key(each["id"]) for each in document["categories"]} if stuff else set()
    merged = set() if stuff else _merged_stuff(path, document["categories"])
    unread = merged & {str(STUFF_IDS[-1])} if data.stuff else merged
    annotations = [each for each in document["annotations"] if key(each["category_id"]) not in unread]
    document["categories"] = [each for each in document["categories"] if key(each["id"]) not in unread]
    images = {key(image["id"]): image for image in document["images"]}
    if len(images) < len(document["images"]):
        raise ValueError("two images have the same id")
    categories = [key(annotation["category_id"]) for annotation in annotations]
    if data.first_class is not None:
        meant = ids_by_place((key(category["id"]) for category in document["categories"]), data.first_class)
        categories = [meant.get(id, f"number {id}") for id in categories]
    labels = _labels(document["categories"], Counter(categories), known, stuff_ids | merged, by_id)
    sizes = {
        id: (round(number(image.get("width") or 0)), round(number(image.get("height") or 0)))
        for id, image in images.items()
    }
    clues = [
        Clue(_numbers(each), sizes.get(key(each["image_id"]), (0, 0)), number(each.get("area") or 0), _outline(each))
        for each in spread(annotations)
        if each.get("bbox") and not _rotation(each)
    ]
    convention = settle(clues, USUAL, data, path)
    boxes = defaultdict(list)
    masked = Counter[int]()
    for annotation, category in zip(annotations, categories, strict=True):
        if category not in labels:
            raise ValueError(
                f"annotation {annotation.get('id')} has the unknown category {category}. If its boxes number the "
                f"classes by their place in the list, set {setting('first_class')} to the first one's number"
            )
        image = key(annotation["image_id"])
        boxes[image].append(box := _box(annotation, labels[category], convention, sizes.get(image, (1, 1)), data))
        masked[box.label] += box.crowd and isinstance(annotation.get("segmentation"), dict)
    records = [
        Record(
            str(image.get("file_name") or image.get("coco_url") or id),
            *sizes[id],
            boxes=tuple(boxes.pop(id, ())),
            source_id=id,
            negative_labels=tuple(labels[key(c)] for c in image.get("neg_category_ids") or ()),
            non_exhaustive_labels=tuple(labels[key(c)] for c in image.get("not_exhaustive_category_ids") or ()),
        )
        for id, image in images.items()
    ]
    is_lvis = any("neg_category_ids" in image for image in images.values())
    from_cvat = any("occluded" in (annotation.get("attributes") or ()) for annotation in spread(annotations))
    left_out = len(document["annotations"]) - len(annotations) if merged else None
    return CocoFile(records, labels, is_lvis, sum(map(len, boxes.values())), convention, +masked, from_cvat, left_out)


def read_file(
    path: Path, known: list[Category], data: Data | None = None, stuff: bool = False, by_id: bool = False
) -> CocoFile:
    """Classes that are not yet in `known` are added to it. `by_id` keeps two of one name apart."""
    with reading(path, "COCO"):
        return _parse(path, known, data or Data(), stuff, by_id)


def check_crowds(files: dict[Path, CocoFile], categories: Sequence[Category], masks_only: bool = False) -> None:
    """Crowds are neither taught nor scored. Some tools mark every mask as one, which would lose those objects.

    With `masks_only`, a class is suspect only if its crowds have masks: one small file may hold just a true crowd.
    """
    boxes = [box for file in files.values() for record in file.records for box in record.boxes if not box.ignore]
    totals = Counter(box.label for box in boxes)
    crowds = Counter(box.label for box in boxes if box.crowd)
    for label, count in crowds.items():
        name = categories[label].name
        path, file = max(files.items(), key=lambda item: item[1].masked_crowds[label])
        masked = file.masked_crowds[label] > 0
        mostly = count > totals[label] / 2
        suspect = (masked and file.from_cvat) or (mostly and (masked or not masks_only))
        if suspect and not re.search("crowd|ignore|don.?t.?care", name, re.IGNORECASE):
            raise InputError(
                f"{path}: {count} of the {totals[label]} boxes of {name!r} are marked iscrowd, as CVAT marks every "
                f"mask. Set {setting('crowds')} to objects if each is one object, or to ignore if they are crowds"
            )


def by_split(paths: Sequence[Path], folder: Folder) -> dict[str, Path]:
    files = dict[str, Path]()
    for path in paths:
        split = folder.split_of(path) or "train"
        if split in files:
            raise InputError(f"{files[split]} and {path} could both be the {split} split: name one, or remove one")
        files[split] = path
    return {split: files[split] for split in SPLITS if split in files}


def _add_stuff(folder: Folder, source: Source) -> None:
    paths = [path for path in folder.ending(".json") if path.name.startswith("stuff_") and "pixelmaps" not in path.name]
    source.notes["images with no COCO-Stuff file, which have things alone"] += 0 if paths else len(source.entries)
    for split, path in by_split([path for path in paths if "image_info" not in path.name], folder).items():
        file = read_file(path, source.categories, stuff=True)
        stuff = {record.source_id: record.boxes for record in file.records}
        for at, entry in enumerate(source.entries):
            if entry.split == split:
                boxes = stuff.get(entry.record.source_id, ())
                named = [box for box in boxes if source.categories[box.label].name != "other"]
                source.dropped["COCO-Stuff's `other` regions, which are the things"] += len(boxes) - len(named)
                source.entries[at] = replace(entry, record=entry.record.with_boxes([*entry.record.boxes, *named]))


def read(folder: Folder, data: Data) -> Source:
    source = Source("coco", [])
    json_files = JsonFiles(folder)
    merged = {folder.split_of(path) for path in json_files.coco if MERGED in path.name}
    within = {path for path in json_files.coco if MERGED not in path.name and folder.split_of(path) in merged}
    paths = by_split(
        [folder.chosen] if folder.chosen else [each for each in json_files.coco if each not in within], folder
    )
    files = {path: read_file(path, source.categories, data) for path in paths.values()}
    json_files.refuse_unread({*files, *within}, "COCO")
    conventions = {file.convention: path for path, file in files.items() if any(r.boxes for r in file.records)}
    if len(conventions) > 1:
        seen = ", but ".join(f"those of {path} as {convention}" for convention, path in conventions.items())
        raise InputError(f"boxes read differently: {seen}. Set {setting('box_format')} and {setting('box_units')}")
    if data.crowds == "auto":
        check_crowds(files, source.categories)
    listed = [(split, path, record) for split, path in paths.items() for record in files[path].records]
    found = folder.find_images([Mention(record.id, path, folder.split_of(path)) for _, path, record in listed])
    for (split, _, record), image in zip(listed, found, strict=True):
        source.entries.append(Entry(split, placed_at(record, image, folder.root), image))
    for file in files.values():
        source.format = "lvis" if file.is_lvis else source.format
        source.dropped["boxes of images that the file does not list"] += file.unlisted
        source.notes[f"files whose boxes are read as {file.convention}"] += file.convention != USUAL
        source.dropped["COCO-Stuff's `other` regions, which are the things" if data.stuff else NO_STUFF] += (
            file.stuff_left_out or 0
        )
    if data.stuff and all(file.stuff_left_out is None for file in files.values()):
        _add_stuff(folder, source)
    return source
