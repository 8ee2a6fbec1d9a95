"""YOLO: a text file of boxes for each image, and class names in a YAML or a text file."""

import posixpath
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from detection.base.documents import load_lines, load_yaml
from detection.base.errors import InputError, first_few, setting
from detection.data.formats.conventions import LAYOUTS, Clue, Convention, bounds, settle, spread
from detection.data.formats.folder import MASK_FOLDER, Folder, Mention
from detection.data.formats.source import SPLIT_WORDS, Entry, Source, number
from detection.data.photos import size_of
from detection.data.record import Box, Category, Record
from detection.data.settings import Data

USUAL = Convention("cxcywh", "fractions")
EXTRA_COLUMNS = (
    f"Set {setting('box_format')} to cxcywh to read the first four as a box and leave out the rest, "
    "or to polygon if they are points"
)


@dataclass(frozen=True, slots=True)
class _Row:
    path: Path
    line: int
    label: float
    values: list[float]

    def error(self, what: str) -> InputError:
        return InputError(f"{self.path}, line {self.line}: {what}")


def descriptions(folder: Folder) -> dict[Path, dict[str, Any]]:
    """The files that name the classes, with their contents. All values are text: a class may be `no` or `007`."""
    yamls = folder.ending(".yaml", ".yml")
    loaded = {path: load_yaml(path, "base") for path in ([folder.chosen] if folder.chosen in yamls else yamls)}
    found = {path: data for path, data in loaded.items() if isinstance(data, dict) and "names" in data}
    lists = [path for path in folder.files if path.name == "classes.txt" or path.suffix == ".names"]
    return found or {
        path: {**_darknet_lists(path, folder), "names": "\n".join(load_lines(path)).rstrip().split("\n")}
        for path in lists
    }


def _darknet_lists(names: Path, folder: Folder) -> dict[str, str]:
    """The `train = ...` and `valid = ...` lines of a `.data` file beside the class names."""
    files = [path for path in folder.ending(".data") if path.parent == names.parent]
    lines = [line for path in files for line in load_lines(path) if "=" in line]
    pairs = [[side.strip() for side in line.split("=", 1)] for line in lines]
    beside = {key: names.with_name(PurePosixPath(value.replace("\\", "/")).name or "none") for key, value in pairs}
    return {key: path.name for key, path in beside.items() if key in SPLIT_WORDS and path in folder.files}


class LabelFiles:
    """Each image's text file lies beside it, or at the same place under `labels` as the image is under `images`."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._texts = {folder.name_of(path): path for path in folder.ending(".txt")}
        self._folded = {name.lower(): path for name, path in self._texts.items()}

    def of(self, image: Path) -> list[Path]:
        *folders, name = self._folder.name_of(image).split("/")
        swaps = [at for at in reversed(range(len(folders))) if folders[at].lower() in ("images", "jpegimages")]
        homes = [*([*folders[:at], "labels", *folders[at + 1 :]] for at in swaps), folders]
        places = ["/".join([*home, f"{stem}.txt"]) for home in homes for stem in (name.rpartition(".")[0], name)]
        return [path for place in places if (path := self._texts.get(place) or self._folded.get(place.lower()))]


def is_present(folder: Folder) -> bool:
    return any(map(LabelFiles(folder).of, folder.images))


def looks_like_labels(path: Path) -> bool:
    with path.open("rb") as file:
        return bool(re.match(rb"(\xef\xbb\xbf)?\s*\d+(\s+[\d.e-]+){4}", file.read(200)))


def _class_names(path: Path, about: dict[str, Any], used: set[float]) -> list[str]:
    names = about["names"]
    if isinstance(names, dict) and set(names) == set(map(str, range(len(names)))):
        names = [names[str(label)] for label in range(len(names))]
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names) or not any(names):
        raise InputError(f"{path}: names must be a list of classes, or map 0, 1, 2, ... to them")
    blanks = {at for at, name in enumerate(names) if not name}
    if blanks and not blanks & used and max(used, default=0) > min(blanks):
        raise InputError(
            f"{path}: line {min(blanks) + 1} is empty, so later classes have two numbers: remove or name it"
        )
    names = list(filter(None, names))
    if len(set(names)) < len(names):
        raise InputError(f"{path} names a class twice")
    return names


def _images(written: str, description: Path, base: str, folder: Folder) -> list[Path | Mention]:
    """The images of a folder or a list. A stale path is tried with more and more of its start cut off."""
    parts = PurePosixPath(posixpath.normpath(posixpath.join(base, written.replace("\\", "/")))).parts
    parts = tuple(part for part in parts if part not in ("..", "/"))
    shortest = min(2, len([part for part in written.replace("\\", "/").split("/") if part not in ("", ".", "..")]))
    for start in range(len(parts) - shortest + 1):
        for home in (description.parent, folder.root):
            path = home.joinpath(*parts[start:])
            if path.is_dir():
                return [image for image in folder.images if image.parts[: len(path.parts)] == path.parts]
            if path.is_file() and path in folder.files:
                return [Mention(line, path) for line in load_lines(path) if line]
    return []


def _listed(path: Path, about: dict[str, Any], folder: Folder) -> list[tuple[str, str, Path | None]]:
    """Each image's split, name and file."""
    listed: list[tuple[str, Path | Mention]] = []
    for key, split in SPLIT_WORDS.items():
        for written in about[key] if isinstance(about.get(key), list) else [about.get(key)]:
            if written in (None, "", "null", "~"):
                continue
            images = _images(str(written), path, str(about.get("path", "")).replace("\\", "/"), folder)
            if not images and split != "test":  # Roboflow names a test split whether or not it has one.
                raise InputError(f"{path}: {key} names {written}, which holds no image inside {folder.root}")
            listed += [(split, image) for image in images]
    if not listed:
        photos = [image for image in folder.images if not MASK_FOLDER.fullmatch(image.parent.name)]
        listed = [(folder.split_of(image.parent) or "train", image) for image in photos]
    mentions = [each for _, each in listed if isinstance(each, Mention)]
    found = dict(zip(mentions, folder.find_images(mentions), strict=True))
    files = [found[each] if isinstance(each, Mention) else each for _, each in listed]
    return [
        (split, folder.name_of(file) if file else getattr(each, "written", ""), file)
        for (split, each), file in zip(listed, files, strict=True)
    ]


def _label_files(images: Sequence[Path], folder: Folder, source: Source) -> dict[Path, Path]:
    """No file may serve two images, and an image may lack one only if none of its name lies elsewhere."""
    texts = LabelFiles(folder)
    owners = dict[Path, Path]()
    for image in images:
        paths = texts.of(image)
        if len(paths) > 1 and len({path.read_bytes() for path in paths}) > 1:
            raise InputError(f"{image} could have the labels of any of {first_few(paths)}: keep one of them")
        if paths and (other := owners.setdefault(paths[0], image)) != image:
            raise InputError(f"{paths[0]} could be the labels of {other} or of {image}: keep one of them")
    labels = {image: path for path, image in owners.items()}
    unlabelled = {image.stem: image for image in images if image not in labels}
    spare = set(folder.ending(".txt")) - set(owners)
    if any(path.stem in unlabelled for path in spare):
        for path in sorted(spare - {path for image in folder.images for path in texts.of(image)}):
            if path.stem in unlabelled and looks_like_labels(path):
                raise InputError(
                    f"{unlabelled[path.stem]} has no label file, and {path} has no image: put a label file beside "
                    "its image, or at the same place under labels/ as the image is under images/"
                )
    homes = {path.parent for path in owners}
    unused = [path for path in spare if path.parent in homes and path.stem not in ("classes", *SPLIT_WORDS)]
    source.dropped["label files that have no image"] += len(unused)
    return labels


def _rows(path: Path) -> list[_Row]:
    rows = []
    for at, line in enumerate(load_lines(path), 1):
        if line:
            try:
                label, *values = map(number, line.split())
            except ValueError:
                raise InputError(f"{path}, line {at}: expected numbers separated by spaces") from None
            rows.append(_Row(path, at, label, values))
    return rows


def _check_polygons(rows: Sequence[_Row]) -> None:
    """A box with a confidence and a track id, or with key points, has as many numbers as some polygon."""
    length, count = Counter(len(row.values) for row in rows).most_common(1)[0]
    alike = [row for row in rows if len(row.values) == length]
    if count <= len(rows) / 2 or length % 2:
        return
    values = np.array([row.values for row in spread(alike)])
    centres = values[:, None, :2]
    halves = values[:, None, 2:4] / 2
    extra = values[:, 4:]
    points = values.reshape(len(values), -1, 2)
    inside = (np.abs(points - centres) <= halves + 0.01).all(2) | (points == 0).all(2)
    boxes_fit = (np.abs(centres - 0.5) + halves <= 0.52).all((1, 2)).mean() >= 0.9
    has_ids = length == 6 and (extra % 1 == 0).all(0).any()
    has_visibility = extra.shape[1] % 3 == 0 and np.isin(extra[:, 2::3], (0, 1, 2)).all()
    has_key_points = inside[:, 2:].all(1).mean() >= 0.9 and inside[:, 1].mean() < 0.7
    if boxes_fit and (has_ids or has_visibility or has_key_points):
        raise alike[0].error(
            f"its {length} numbers may be a polygon, or a box with extra columns, such as a confidence and a track id "
            f"or key points. {EXTRA_COLUMNS}"
        )


def _box(row: _Row, classes: int, convention: Convention, is_polygon: bool, data: Data) -> Box:
    label = row.label - (data.first_class or 0)
    if not label.is_integer() or not 0 <= label < classes:
        advice = f"; if they are numbered from 1, set {setting('first_class')} to 1" if label == classes else ""
        raise row.error(f"class {row.label:g} is not one of the {classes} named{advice}")
    if len(row.values) < 4:
        raise row.error("expected a class and then x, y, width, height, or a polygon")
    if is_polygon and len(row.values) % 2:
        raise row.error(f"it has extra columns, such as a confidence or an angle. {EXTRA_COLUMNS.partition(', or')[0]}")
    values = row.values if is_polygon else row.values[:4]
    if convention.units == "fractions" and max(values) > 2:
        raise row.error(f"coordinates must be fractions of the image; if they are pixels, set {setting('box_units')}")
    if is_polygon:
        return Box(int(label), Convention("xyxy", convention.units).corners(bounds(values)))
    return Box(int(label), convention.corners(values))


def read(folder: Folder, data: Data) -> Source:
    found = descriptions(folder)
    if not found:
        raise InputError(f"{folder.root} has YOLO labels, but no data.yaml or classes.txt that names the classes")
    (path, about), *others = found.items()
    if any(other != about for _, other in others):
        raise InputError(f"{first_few(list(found))} describe different YOLO datasets: keep one in the folder")
    if not folder.images:
        raise InputError(f"{folder.root} has YOLO labels but none of their images")
    source = Source("yolo", [])
    listed = _listed(path, about, folder)
    files = _label_files([image for *_, image in listed if image], folder, source)
    rows = {image: _rows(file) for image, file in files.items()}
    names = _class_names(path, about, {row.label - (data.first_class or 0) for some in rows.values() for row in some})
    source.categories = [Category(name, str(label)) for label, name in enumerate(names, data.first_class or 0)]

    all_boxes = data.box_format in LAYOUTS or "kpt_shape" in about
    long = [row for some in rows.values() for row in some if len(row.values) > 4]
    if long and not all_boxes and data.box_format != "polygon":
        _check_polygons(long)
    source.notes["rows whose extra columns were left out"] += len(long) * all_boxes
    boxed = [(image, row) for image, some in rows.items() for row in some if len(row.values) == 4]
    pixels = data.box_units == "pixels"
    clues = [Clue(row.values, size_of(image) if pixels else (0, 0)) for image, row in spread(boxed)]
    usable = [clue for clue in clues if data.box_units != "auto" or max(clue.numbers) <= 2]
    convention = settle(usable, USUAL, data, boxed[0][1].path.parent if boxed else path)
    source.notes[f"label files whose boxes are read as {convention}"] += len(files) * (convention != USUAL)

    for split, name, image in listed:
        own = rows.get(image, []) if image else []
        source.notes["images with no label file, read as having no objects"] += bool(image and image not in rows)
        boxes = [_box(row, len(names), convention, len(row.values) > 4 and not all_boxes, data) for row in own]
        record = Record(name, 0, 0, tuple(boxes), image.stem if image else None)
        source.entries.append(Entry(split, record, image, convention.relative))
    return source
