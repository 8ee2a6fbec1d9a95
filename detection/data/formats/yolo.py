"""YOLO: a text file of boxes for each image, and class names in a YAML or a text file."""

import posixpath
from pathlib import Path, PurePosixPath
from typing import Any

from ruamel.yaml import YAML, YAMLError

from detection.data.errors import InputError, first_few
from detection.data.formats.folder import Folder
from detection.data.formats.source import SPLIT_WORDS, Entry, Source, number
from detection.data.record import Box, Category, Record


def _lines(path: Path) -> list[str]:
    try:
        return [line.strip() for line in path.read_text("utf-8-sig").splitlines()]
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text") from None


def _yaml(path: Path) -> Any:
    try:
        return YAML(typ="base", pure=True).load(path.read_bytes())  # All text: a class may be `no` or `007`.
    except (YAMLError, RecursionError) as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None


def descriptions(folder: Folder) -> dict[Path, dict[str, Any]]:
    """The files that name the classes, with their contents."""
    yamls = folder.ending(".yaml", ".yml")
    loaded = {path: _yaml(path) for path in ([folder.chosen] if folder.chosen in yamls else yamls)}
    found = {path: data for path, data in loaded.items() if isinstance(data, dict) and "names" in data}
    lists = [path for path in folder.files if path.name == "classes.txt" or path.suffix == ".names"]
    return found or {
        path: {**_darknet_lists(path, folder), "names": list(filter(None, _lines(path)))} for path in lists
    }


def _darknet_lists(names: Path, folder: Folder) -> dict[str, str]:
    """The `train = ...` and `valid = ...` lines of a `.data` file beside the class names."""
    files = [path for path in folder.ending(".data") if path.parent == names.parent]
    pairs = [[side.strip() for side in line.split("=", 1)] for path in files for line in _lines(path) if "=" in line]
    beside = {key: names.with_name(PurePosixPath(value.replace("\\", "/")).name or "none") for key, value in pairs}
    return {key: path.name for key, path in beside.items() if key in SPLIT_WORDS and path in folder.files}


def is_present(folder: Folder) -> bool:
    texts = set(folder.ending(".txt"))
    return any(_label_file(image, texts, folder) for image in folder.images)


def _label_file(image: Path, texts: set[Path], folder: Folder) -> Path | None:
    """Beside the image, or at the same place under `labels` as the image is under `images`."""
    parts = image.with_suffix(".txt").relative_to(folder.root).parts
    swaps = [at for at in reversed(range(len(parts) - 1)) if parts[at] in ("images", "JPEGImages")]
    places = [*((*parts[:at], "labels", *parts[at + 1 :]) for at in swaps), parts]
    return next((path for place in places if (path := folder.root.joinpath(*place)) in texts), None)


def _class_names(path: Path, names: Any) -> list[str]:
    if isinstance(names, dict) and set(names) == set(map(str, range(len(names)))):
        names = [names[str(label)] for label in range(len(names))]
    if not isinstance(names, list) or not names or not all(isinstance(name, str) for name in names):
        raise InputError(f"{path}: names must be a list of classes, or map 0, 1, 2, ... to them")
    if len(set(names)) < len(names):
        raise InputError(f"{path} names a class twice")
    return names


def _images(written: str, description: Path, base: str, folder: Folder) -> list[tuple[str, Path | None]]:
    """The images of a folder or a list. A stale path is tried with more and more of its start cut off."""
    parts = PurePosixPath(posixpath.normpath(posixpath.join(base, written.replace("\\", "/")))).parts
    parts = tuple(part for part in parts if part not in ("..", "/"))
    shortest = min(2, len([part for part in written.replace("\\", "/").split("/") if part not in ("", ".", "..")]))
    for start in range(len(parts) - shortest + 1):
        for home in (description.parent, folder.root):
            path = home.joinpath(*parts[start:])
            if path.is_dir():
                return [(folder.name_of(image), image) for image in folder.images if image.is_relative_to(path)]
            if path.is_file() and path in folder.files:
                return [(line, folder.find_image(line, path, None)) for line in _lines(path) if line]
    return []


def _boxes(path: Path, classes: int, pose: bool) -> tuple[Box, ...]:
    boxes = []
    for at, line in enumerate(_lines(path), 1):
        if not line:
            continue
        try:
            label, *values = map(number, line.split()[: 5 if pose else None])  # Key points would pass for a polygon.
        except ValueError:
            raise InputError(f"{path}, line {at}: expected numbers separated by spaces") from None
        if not label.is_integer() or not 0 <= label < classes:
            raise InputError(f"{path}, line {at}: class {label:g} is not one of the {classes} named")
        if len(values) != 4 and (len(values) < 6 or len(values) % 2):
            raise InputError(f"{path}, line {at}: expected a class and then x, y, width, height, or a polygon")
        if max(values) > 2:
            raise InputError(f"{path}, line {at}: coordinates must be fractions of the image, not pixels")
        xs, ys = values[::2], values[1::2]
        if len(values) == 4:
            x, y, width, height = values
            boxes.append(Box(int(label), (x - width / 2, y - height / 2, x + width / 2, y + height / 2)))
        else:
            boxes.append(Box(int(label), (min(xs), min(ys), max(xs), max(ys))))
    return tuple(boxes)


def read(folder: Folder) -> Source:
    found = descriptions(folder)
    if not found:
        raise InputError(f"{folder.root} has YOLO labels, but no data.yaml or classes.txt that names the classes")
    (path, about), *others = found.items()
    if any(other != about for _, other in others):
        raise InputError(f"{first_few(list(found))} describe different YOLO datasets: keep one in the folder")
    names = _class_names(path, about["names"])
    source = Source("yolo", [Category(name, str(label)) for label, name in enumerate(names)])

    listed: list[tuple[str, str, Path | None]] = []
    for key in SPLIT_WORDS:
        for written in about[key] if isinstance(about.get(key), list) else [about.get(key)]:
            if written in (None, "", "null", "~"):
                continue
            images = _images(str(written), path, str(about.get("path", "")).replace("\\", "/"), folder)
            if not images and SPLIT_WORDS[key] != "test":  # Roboflow names a test split whether or not it has one.
                raise InputError(f"{path}: {key} names {written}, which holds no image inside {folder.root}")
            listed += [(SPLIT_WORDS[key], *image) for image in images]
    if not listed:
        listed = [(folder.split_of(image.parent) or "train", folder.name_of(image), image) for image in folder.images]

    texts, used = set(folder.ending(".txt")), set[Path]()
    for split, written, image in listed:
        if labels := _label_file(image, texts, folder) if image else None:
            used.add(labels)
        source.notes["images with no label file, read as having no objects"] += bool(image and not labels)
        boxes = _boxes(labels, len(names), "kpt_shape" in about) if labels else ()
        record = Record(folder.name_of(image) if image else written, 0, 0, boxes, image.stem if image else None)
        source.entries.append(Entry(split, record, image, relative=True))
    homes = {labels.parent for labels in used}
    unused = [text for text in texts - used if text.parent in homes and text.stem not in ("classes", *SPLIT_WORDS)]
    source.dropped["label files that have no image"] += len(unused)
    return source
