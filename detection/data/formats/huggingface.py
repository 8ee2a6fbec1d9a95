"""Hugging Face detection datasets: Parquet files that hold the images, or an image folder with a metadata file."""

import ast
import csv
import io
import json
import posixpath
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from detection.base.documents import MAX_JSON_BYTES, check_size, load_text, parse_json
from detection.base.errors import InputError, setting
from detection.base.files import Names
from detection.data.formats.conventions import Clue, settle, spread
from detection.data.formats.folder import Folder
from detection.data.formats.source import Entry, Source, class_name, number, reading
from detection.data.photos import size_of
from detection.data.record import Box, Category, Record
from detection.data.settings import Data

FORM = "Hugging Face"
BOX_KEYS = ("bbox", "bboxes", "boxes", "box")
CLASS_KEYS = ("category", "categories", "category_id", "category_ids", "label", "labels", "class", "classes")
Row = dict[str, Any]


@dataclass(frozen=True)
class _Image:
    split: str
    id: str
    path: Path | None
    objects: list[Row]
    """Each has `bbox` and `class`, and may have `area` and `iscrowd`."""


def label_files(folder: Folder) -> list[Path]:
    paths = [folder.chosen] if folder.chosen else folder.files
    return [
        path for path in paths if path.suffix.lower() == ".parquet" or path.name in ("metadata.jsonl", "metadata.csv")
    ]


def _first(row: Row, keys: tuple[str, ...]) -> str:
    if not (key := next((key for key in keys if key in row), None)):
        raise ValueError(f"its objects have none of the columns {', '.join(keys)}")
    return key


def _objects(row: Row) -> list[Row]:
    """They may be a list of objects or an object of lists, under any name or at the top of the row."""
    holders = [value for value in (*row.values(), row) if value]
    for holder in holders:
        sample = holder[0] if isinstance(holder, list) else holder
        if isinstance(sample, dict) and sample.keys() & BOX_KEYS:
            break
    else:
        return []
    box_key = _first(sample, BOX_KEYS)
    class_key = _first(sample, CLASS_KEYS)
    if isinstance(holder, dict):
        keys = [key for key in (box_key, class_key, "area", "iscrowd") if holder.get(key)]
        holder = [dict(zip(keys, values, strict=True)) for values in zip(*map(holder.get, keys), strict=True)]
    return [{**each, "bbox": each[box_key], "class": each[class_key]} for each in holder]


def _class_list(features: Any, key: str | None = None) -> list[str] | None:
    """The names of the `ClassLabel` of the objects' class column, wherever it lies in a description of features."""
    if isinstance(features, dict) and key in CLASS_KEYS and "names" in features:
        return list(map(class_name, features["names"]))
    parts = features.items() if isinstance(features, dict) else []
    if isinstance(features, list):
        parts = [("feature", each) for each in features]
    # A class of the whole image, at the top, must not be taken for the objects'.
    ordered = sorted(parts, key=lambda part: part[0] in CLASS_KEYS)
    found = (_class_list(value, key if name == "feature" else name) for name, value in ordered)
    return next(filter(None, found), None)


def _rows(path: Path) -> Iterator[Row]:
    if path.suffix.lower() == ".parquet":
        with pq.ParquetFile(path) as file:
            for batch in file.iter_batches(64):
                yield from batch.to_pylist()
    elif path.suffix == ".csv":
        for row in csv.DictReader(io.StringIO(load_text(path))):
            yield {key: _cell(value) if value[:1] in ("{", "[") else value for key, value in row.items()}
    else:
        check_size(path, MAX_JSON_BYTES)
        yield from (parse_json(path, line) for line in path.read_bytes().splitlines() if line.strip())


def _cell(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (SyntaxError, RecursionError, MemoryError):
        raise ValueError(f"the cell {text!r:.60} is no list or object") from None


def _names_in(path: Path) -> list[str] | None:
    about = (pq.read_schema(path).metadata or {}) if path.suffix.lower() == ".parquet" else {}
    if b"geodiffusion" in about:
        raise InputError(f"{path} is a shard that geodiffusion made: export it, and name the export")
    return _class_list(json.loads(about.get(b"huggingface", "{}")))


def _images(path: Path, folder: Folder, unpack_in: Path, listed: set[Path]) -> Iterator[_Image]:
    """An image that a Parquet file holds is written out, since ingest reads files."""
    names = Names()
    home = folder.name_of(path).removesuffix(path.suffix)
    for at, row in enumerate(_rows(path)):
        held = next((value for value in row.values() if isinstance(value, dict) and "bytes" in value), {})
        written = held.get("path") or row.get("file_name") or row.get("image_file_name")
        file: Path | None
        if held.get("bytes"):
            id = f"{home}/{names.stem(str(written or f'{at:06d}'))}"
            (file := unpack_in / id).parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(held["bytes"])
        elif written:
            id = posixpath.normpath(posixpath.join(folder.name_of(path.parent), str(written).replace("\\", "/")))
            file = folder.root / id if folder.root / id in listed else None
        else:
            raise ValueError(f"row {at + 1} has neither an image nor a file_name")
        split = folder.split_of(path) or folder.split_of((folder.root / id).parent) or "train"
        yield _Image(split, id, file, _objects(row))


def _label_table(images: list[_Image], names: list[str] | None, data: Data) -> tuple[list[Category], dict[Any, int]]:
    if names:
        first = data.first_class or 0
        table: dict[Any, int] = {label + first: label for label in range(len(names))}
        categories = [Category(name, str(label + first)) for label, name in enumerate(names)]
        return categories, table | {name: label for label, name in enumerate(names)}
    used = sorted({each["class"] for image in images for each in image.objects})
    categories = [Category(class_name(each), str(each) if isinstance(each, int) else None) for each in used]
    return categories, {each: label for label, each in enumerate(used)}


def read(folder: Folder, data: Data, unpack_in: Path) -> Source:
    paths = label_files(folder)
    images = list[_Image]()
    lists = dict[Path, list[str]]()
    listed = set(folder.images)
    for path in paths:
        try:
            with reading(path, FORM):
                lists |= {path: names} if (names := _names_in(path)) else {}
                images += _images(path, folder, unpack_in, listed)
        except (pa.ArrowException, csv.Error) as error:
            raise InputError(f"{path} is not valid {FORM}: {error}") from None
    if len(set(map(tuple, lists.values()))) > 1:
        raise InputError(f"{paths[0].parent} has Parquet files that list different classes: keep one dataset's")
    where = paths[0] if len(paths) == 1 else folder.root
    with reading(where, FORM):
        categories, labels = _label_table(images, next(iter(lists.values()), None), data)
        found = [(image.path, each) for image in images if image.path for each in image.objects]
        if any(len(each["bbox"]) != 4 for _, each in found):
            raise ValueError("a bbox is not four numbers")
        clues = [Clue(list(map(number, e["bbox"])), size_of(file), e.get("area")) for file, e in spread(found)]
        convention = settle(clues, None, data, where)
        source = Source("huggingface", categories)
        source.notes[f"files whose boxes are read as {convention}"] += len(paths)
        for image in images:
            boxes = []
            for each in image.objects:
                if each["class"] not in labels:
                    raise ValueError(
                        f"{image.id} has the class {each['class']}, which is not one of the {len(categories)} named; "
                        f"if they are numbered from 1, set {setting('first_class')} to 1"
                    )
                xyxy = convention.corners(list(map(number, each["bbox"])))
                crowd = bool(each.get("iscrowd"))
                boxes.append(Box(labels[each["class"]], xyxy, crowd=crowd and data.crowds != "objects"))
            record = Record(image.id, 0, 0, tuple(boxes))
            source.entries.append(Entry(image.split, record, image.path, convention.relative))
    return source
