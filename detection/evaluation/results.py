"""A file of COCO results, read against its ground truth, which also shows whether it is being read rightly."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, count
from operator import attrgetter
from pathlib import Path
from posixpath import splitext
from typing import Any, Literal

import msgspec
import numpy as np

from detection.base.documents import MAX_JSON_BYTES, check_size
from detection.base.errors import InputError
from detection.data.formats.coco import check_crowds, ids_by_place, key, read_file
from detection.data.formats.conventions import LAYOUTS, Convention
from detection.data.formats.source import class_name, reading
from detection.data.geometry import overlaps
from detection.data.record import Category, Record
from detection.data.settings import Data
from detection.evaluation.detections import Detections
from detection.evaluation.metrics import Scorer

MAX_IMAGES_EXAMINED = 200


@dataclass(frozen=True)
class Truth:
    records: list[Record]
    categories: Sequence[Category]
    labels: dict[str, int]
    """By the category id that results use."""
    lvis: bool
    others: list[Record] = field(default_factory=list)
    """Images of the dataset that are not scored. Detections in them are left out."""
    dropped: dict[str, int] = field(default_factory=dict)

    def scorer(self, found: Sequence[Detections]) -> Scorer:
        return Scorer(self.records, found, self.categories, self.lvis)


@dataclass(frozen=True)
class Options:
    """What the user says of the results, where the evidence would otherwise decide or refuse."""

    box_format: str | None = None
    box_units: str | None = None
    first_class: int | Literal["ids"] | None = None


Id = int | float | str


class _Row(msgspec.Struct, gc=False):
    """A file has millions, which msgspec reads several times as fast as the standard parser."""

    bbox: tuple[float, float, float, float]
    score: float
    category_id: Id | None = None
    image_id: Id | None = None
    file_name: str | None = None
    category_name: Id | None = None


class _WholeFile(msgspec.Struct):
    """A COCO file with scores, whose own lists say what its ids mean."""

    annotations: list[_Row]
    images: list[dict[str, Any]] = []
    categories: list[dict[str, Any]] = []


def _rows(path: Path) -> list[_Row]:
    check_size(path, MAX_JSON_BYTES)
    data = path.read_bytes()
    text = data.decode(json.detect_encoding(data))
    del data
    try:
        read = msgspec.json.decode(text, type=list[_Row] | _WholeFile, strict=False)
    except (msgspec.MsgspecError, RecursionError) as error:
        raise ValueError(
            f"{error}. Each result has a bbox of four finite numbers, a finite score, and its ids"
        ) from None
    if isinstance(read, list):
        return read
    files = {key(image["id"]): image.get("file_name") for image in read.images}
    names = {key(category["id"]): category["name"] for category in read.categories}
    for row in read.annotations:
        row.file_name = row.file_name or files.get(key(row.image_id))
        row.category_name = names.get(key(row.category_id)) if row.category_name is None else row.category_name
    return list(read.annotations)


class _Images:
    """An image's place among the truth's records, by its id or by its file's name."""

    def __init__(self, records: Sequence[Record]) -> None:
        self._ids = {record.source_id: at for at, record in enumerate(records)}
        self._names = defaultdict[str, set[int]](set)
        for at, record in enumerate(records):
            parts = (record.file_name or "").replace("\\", "/").split("/")
            stem = splitext(parts[-1])[0]
            for name in {stem, stem.lstrip("0") or "0", *("/".join(parts[start:]) for start in range(len(parts)))}:
                self._names[name].add(at)
        self.have_names = any(record.file_name for record in records)

    def by_id(self, id: Any) -> int | None:
        return self._ids.get(key(id))

    def by_name(self, written: Any, among: int | None = None) -> int | None:
        """The longest end of the path decides. Between namesakes, those before the place `among` come first."""
        parts = key(written).replace("\\", "/").split("/")
        for name in [*("/".join(parts[start:]) for start in range(len(parts))), splitext(parts[-1])[0]]:
            if places := self._names.get(name):
                places = {at for at in places if among is None or at < among} or places
                if len(places) > 1:
                    raise ValueError(f"{written} could be any of {len(places)} images of the ground truth")
                return min(places)
        return None


@dataclass(frozen=True)
class _Table:
    """One row for each detection."""

    images: np.ndarray
    """Places among the truth's records."""
    numbers: np.ndarray
    scores: np.ndarray
    classes: np.ndarray
    """Places in the list of the file's distinct category ids."""

    def where(self, rows: np.ndarray) -> "_Table":
        return _Table(self.images[rows], self.numbers[rows], self.scores[rows], self.classes[rows])

    def by_image(self) -> list[np.ndarray]:
        order = np.argsort(self.images, kind="stable")
        return np.split(order, np.flatnonzero(np.diff(self.images[order])) + 1) if len(order) else []


def _distinct(rows: Sequence[_Row], *fields: str) -> tuple[list[Any], np.ndarray]:
    """The distinct tuples of these fields, and each row's place among them."""
    places = defaultdict[Hashable, int](count().__next__)
    codes = np.fromiter(map(places.__getitem__, map(attrgetter(*fields), rows)), int, len(rows))
    return list(places), codes


def _firsts(table: _Table) -> np.ndarray:
    """True for each row that repeats no earlier one. Only rows that share a sum with another need comparing."""
    sums = table.scores + table.numbers[:, 0] * np.pi + table.images * np.e
    ordered = np.sort(sums)
    shared = ordered[1:][ordered[1:] == ordered[:-1]]
    first = ~np.isin(sums, shared)
    rest = table.where(places := np.flatnonzero(~first))
    whole = np.column_stack([rest.images, rest.classes, rest.scores, rest.numbers])
    first[places[np.unique(whole.view(f"V{whole.itemsize * 7}"), return_index=True)[1]]] = True
    return first


class _Agreement:
    """How well the most confident detections of some images lie on those images' boxes."""

    def __init__(self, table: _Table, records: Sequence[Record]) -> None:
        self._table = table
        self._parts = []
        groups = [rows for rows in table.by_image() if table.images[rows[0]] < len(records)]
        for rows in groups[:: len(groups) // MAX_IMAGES_EXAMINED + 1]:
            if targets := (record := records[table.images[rows[0]]]).targets:
                best = rows[np.argsort(-table.scores[rows], kind="stable")[: min(len(targets), 100)]]
                self._parts.append((record, best, np.array([box.xyxy for box in targets], float)))
        self.count = sum(len(best) for _, best, _ in self._parts)

    def _ious(self, convention: Convention) -> list[np.ndarray]:
        ious = []
        for record, best, boxes in self._parts:
            xyxy = convention.in_pixels(self._table.numbers[best], np.array([[record.width, record.height]]))
            ious.append(overlaps(xyxy, boxes)[0] * (xyxy[:, 2:] > xyxy[:, :2]).all(1, keepdims=True))
        return ious

    def mean_iou(self, convention: Convention) -> float:
        return sum(float(each.max(1).sum()) for each in self._ious(convention)) / max(self.count, 1)

    def pairs(self, convention: Convention) -> Counter[tuple[int, int]]:
        """How often a detection of each class lies on a box of each label."""
        return Counter(
            (int(self._table.classes[row]), record.targets[int(iou.argmax())].label)
            for (record, best, _), ious in zip(self._parts, self._ious(convention), strict=True)
            for row, iou in zip(best, ious, strict=True)
            if iou.max() >= 0.5
        )


def _image_places(rows: Sequence[_Row], table: _Table, truth: Truth, known: dict[str, int]) -> np.ndarray:
    """By `file_name` where rows have one. An `image_id` may be an id, or a file's name or number as Ultralytics
    writes it. `known` has the places of files that were recognised by their content."""
    images = _Images([*truth.records, *truth.others])
    named, codes = _distinct(rows, "file_name", "image_id")

    def places(find: Callable[[Any], int | None]) -> list[int | None]:
        return [
            (known[name] if name in known else images.by_name(name, len(truth.records)))
            if name and images.have_names
            else find(id)
            for name, id in named
        ]

    by_id = places(images.by_id)
    try:
        by_name = places(lambda id: images.by_name(id, len(truth.records)))
    except ValueError:
        if None in by_id:
            raise
        by_name = by_id
    readings = [np.array(each, int)[codes] for each in (by_id, by_name) if None not in each]
    if not readings:
        name, id = named[min(by_id, by_name, key=lambda each: each.count(None)).index(None)]
        raise ValueError(f"the ground truth has no image {name or id}")
    if by_id == by_name or len(readings) == 1:
        return readings[0]
    conventions = [Convention(layout, units) for layout in LAYOUTS for units in ("pixels", "fractions")]
    fits = [max(map(_Agreement(replace(table, images=r), truth.records).mean_iou, conventions)) for r in readings]
    return readings[fits[1] > 1.2 * fits[0]]


def _convention(table: _Table, agreement: _Agreement, options: Options) -> Convention:
    numbers = table.numbers
    fractional = len(numbers) and np.abs(numbers).max() <= 2 and (numbers % 1).any()
    usual = Convention(options.box_format or "xywh", options.box_units or ("fractions" if fractional else "pixels"))
    layouts = [options.box_format] if options.box_format else list(LAYOUTS)
    if (numbers[:, 2:] < numbers[:, :2]).any():
        layouts = [layout for layout in layouts if layout != "xyxy"] or layouts
    percent = not options.box_units and not fractional and np.abs(numbers).max(initial=0) <= 101
    readings = [
        Convention(layout, units) for layout in layouts for units in [usual.units, *["percent"] * bool(percent)]
    ]
    best = max(readings, key=agreement.mean_iou)
    as_usual = agreement.mean_iou(usual)
    margin = 0.1 if agreement.count >= 20 else 0.25
    if agreement.count >= 2 and agreement.mean_iou(best) > max(as_usual + margin, 1.25 * as_usual):
        raise ValueError(
            f"its boxes lie on the ground truth's far better as {best} than as {usual}: "
            f"say which they are, as with --box-format {best.layout} --box-units {best.units}"
        )
    return usual


def _labels(ids: list[str], pairs: Counter[tuple[int, int]], truth: Truth, options: Options) -> list[int]:
    """Each distinct category id's label, or −1. Trainers often number the classes from 0, whatever their ids."""

    def labels(meant: dict[str, str]) -> list[int]:
        return [truth.labels.get(meant.get(id, ""), -1) for id in ids]

    if isinstance(options.first_class, int):
        return labels(ids_by_place(truth.labels, options.first_class))
    written = [truth.labels.get(id, -1) for id in ids]
    numbered = {id: int(id) for id in truth.labels if id.isdecimal()}
    others = {
        **{f"counted from {n}: give --first-class {n}": labels(ids_by_place(truth.labels, n)) for n in (0, 1, -1, 2)},
        **{f"each {n:+} off: correct them": labels({str(v + n): id for id, v in numbered.items()}) for n in (-1, 1)},
    }

    def agreeing(meant: list[int]) -> Counter[int]:
        return Counter({label: number for (at, label), number in pairs.items() if meant[at] == label})

    for how, other in others.items():
        if options.first_class or -1 in other or other == written:
            continue
        gain = agreeing(other).total() - agreeing(written).total()
        unknown_zero = "0" in ids and "0" not in truth.labels and gain >= 0
        if unknown_zero or (gain > 0.3 * pairs.total() and (-1 in written or len(agreeing(other)) > 1)):
            raise ValueError(
                f"its category ids fit the ground truth better as classes {how}. "
                "If they are right as they stand, give --first-class ids"
            )
    return written


def _read(
    rows: list[_Row], truth: Truth, options: Options, known: dict[str, int]
) -> tuple[list[Detections], dict[str, int]]:
    numbers = np.fromiter(chain.from_iterable(map(attrgetter("bbox"), rows)), float, 4 * len(rows)).reshape(-1, 4)
    scores = np.fromiter(map(attrgetter("score"), rows), float, len(rows))
    if not (np.isfinite(numbers).all() and np.isfinite(scores).all()):
        raise ValueError("it has a box or score that is not finite")
    categories, classes = _distinct(rows, "category_id", "category_name")
    if (None, None) in categories:
        raise ValueError("a result has no category_id")
    table = _Table(np.zeros(len(rows), int), numbers, scores, classes)
    table = replace(table, images=_image_places(rows, table, truth, known))
    agreement = _Agreement(table, truth.records)
    convention = _convention(table, agreement, options)

    by_name = {category.name: label for label, category in enumerate(truth.categories)}
    labels = [by_name.get(class_name(name), -1) if name is not None else -1 for _, name in categories]
    if options.first_class is not None or max(labels, default=-1) < 0 or any(name is None for _, name in categories):
        labels = _labels([key(id) for id, _ in categories], agreement.pairs(convention), truth, options)
    if rows and max(labels) < 0:
        raise ValueError("none of its category ids is in the ground truth")
    table = replace(table, classes=np.array(labels, int)[table.classes])

    first = _firsts(table)
    scored = table.images < len(truth.records)
    listed = table.classes >= 0
    dropped = {
        "detections in images that are not scored": int((~scored).sum()),
        "detections of classes that the ground truth does not list": int((scored & ~listed).sum()),
        "detections that repeat another exactly": int((scored & listed & ~first).sum()),
    }
    table = table.where(scored & listed & first)
    sizes = np.array([(record.width, record.height) for record in truth.records], float).reshape(-1, 2)[table.images]
    if convention.relative and not sizes.all():
        id = truth.records[table.images[sizes.min(1).argmin()]].id
        raise ValueError(f"its boxes are in {convention.units}, but the ground truth states no size for {id}")
    xyxy = convention.in_pixels(table.numbers, sizes)
    if (backwards := (xyxy[:, 2] < xyxy[:, 0]) | (xyxy[:, 3] < xyxy[:, 1])).any():
        id = truth.records[table.images[backwards.argmax()]].id
        raise ValueError(f"image {id} has a box with a negative width or height")
    found = [
        Detections(truth.records[table.images[some[0]]].id, xyxy[some], table.scores[some], table.classes[some])
        for some in table.by_image()
    ]
    return found, dropped


def read_results(
    truth: Truth, path: Path, options: Options | None = None, known: dict[str, int] | None = None
) -> tuple[list[Detections], dict[str, int]]:
    """The detections, and counts of those that were left out. `known` has, by a file's name, its image's place among
    the truth's records and then its others."""
    with reading(path, "COCO results"):
        found, dropped = _read(_rows(path), truth, options or Options(), known or {})
    return found, {what: number for what, number in dropped.items() if number}


def read_truth(path: Path, data: Data | None = None) -> Truth:
    """A COCO or LVIS file, as pycocotools or LVIS's own tool would take it. `data` says how to read it."""
    categories = list[Category]()
    data = data or Data()
    try:
        file = read_file(path, categories, data, by_id=True)
        if data.crowds == "auto":
            check_crowds({path: file}, categories, masks_only=True)
    except InputError as error:
        raise InputError(re.sub(r"data\.\w+ \(--([\w-]+)\)", r"--truth-\1", str(error))) from None
    records = [
        replace(
            r, id=str(r.source_id), file_name=r.id if r.id != r.source_id else None, boxes=(*dict.fromkeys(r.boxes),)
        )
        for r in file.records
    ]
    records.sort(key=lambda r: (len(r.id) * r.id.isdecimal(), r.id))  # Equal scores rank in the order of image ids.
    repeats = sum(len(record.boxes) for record in file.records) - sum(len(record.boxes) for record in records)
    dropped = {
        "boxes of images that the ground truth does not list": file.unlisted,
        "boxes of the ground truth that repeat another exactly": repeats,
    }
    return Truth(records, categories, file.labels, file.is_lvis, dropped={k: n for k, n in dropped.items() if n})
