"""BDD100K's detection labels, with their weather and time of day: one JSON file for each split, or for each image."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from detection.base.documents import load_json
from detection.base.errors import InputError
from detection.data.formats.folder import Folder, Mention
from detection.data.formats.json_files import JsonFiles
from detection.data.formats.source import (
    Entry,
    Source,
    class_name,
    ignored_region,
    labels_for,
    number,
    placed_at,
    reading,
)
from detection.data.record import Box, Category, Record
from detection.data.settings import Data

CONDITIONS = {"rainy": "rain", "clear": "sunny", "undefined": None}
"""Where a generator's prompts have another word. The others, such as `snowy` and `dawn/dusk`, stay as they are."""
DISTRACTORS = {"other person": "pedestrian", "other vehicle": "car", "trailer": "truck"}
"""The benchmark ignores these as regions of the class that they resemble."""

Frame = dict[str, Any]


def _frames(path: Path) -> list[Frame]:
    document = load_json(path)
    if isinstance(document, list):
        return document
    frames = document.get("frames", [document])
    return [{**document, **frame} for frame in frames]  # A file for one image has its name and conditions on top.


def _boxed(frame: Frame) -> list[dict[str, Any]]:
    return [each for each in frame.get("labels") or frame.get("objects") or () if each.get("box2d")]


def _record(frame: Frame, labels: dict[str, int], data: Data) -> Record:
    boxes = []
    for each in _boxed(frame):
        x1, y1, x2, y2 = (number(each["box2d"][name]) for name in ("x1", "y1", "x2", "y2"))
        name = class_name(each["category"])
        crowd = bool((each.get("attributes") or {}).get("crowd"))
        if name in labels:
            boxes.append(Box(labels[name], (x1, y1, x2, y2), crowd=crowd and data.crowds != "objects"))
        else:
            boxes += ignored_region((x1, y1, x2, y2), [labels[DISTRACTORS[name]]])
    said = frame.get("attributes") or {}
    weather, time = (
        CONDITIONS.get(word := str(said.get(key) or "undefined"), word) for key in ("weather", "timeofday")
    )
    name = str(frame["name"])
    video = frame.get("videoName")
    return Record(name, 0, 0, tuple(boxes), name, weather=weather, time=time, group=video and str(video))


def read(folder: Folder, data: Data) -> Source:
    json_files = JsonFiles(folder)
    frames = dict[Path, list[Frame]]()
    homes = {path.parent for path in json_files.bdd100k}
    empty = [path for path in json_files.without_boxes("timeofday") if path.parent in homes]
    for path in sorted({*json_files.bdd100k, *empty}):
        with reading(path, "BDD100K"):
            frames[path] = _frames(path)
    json_files.refuse_unread(set(frames), "BDD100K")
    names = set[str]()
    listers = defaultdict[tuple[str, str], list[Path]](list)
    for path, some in frames.items():
        with reading(path, "BDD100K"):
            names |= {class_name(each["category"]) for frame in some for each in _boxed(frame)}
            for frame in some:
                listers[str(frame.get("videoName")), str(frame["name"])].append(path)
    for paths in listers.values():
        if len(set(paths)) > 1 and len(set(map(folder.split_of, paths))) == 1:
            raise InputError(f"{paths[0]} and {paths[-1]} label the same images: keep one of them")
    labels = labels_for(name for name in names if DISTRACTORS.get(name) not in names)
    source = Source("bdd100k", list(map(Category, labels)))
    listed = list[tuple[Path, Record]]()
    for path, some in frames.items():
        with reading(path, "BDD100K"):
            listed += [(path, _record(frame, labels, data)) for frame in some]
            shapes = sum(len(frame.get("labels") or frame.get("objects") or ()) - len(_boxed(frame)) for frame in some)
        source.dropped["lanes and areas, which have no box"] += shapes
    # The download has some of the same images again in `images/10k`.
    mentions = [
        Mention(f"{record.group or f'100k/{folder.split_of(path)}'}/{record.id}", path, folder.split_of(path))
        for path, record in listed
    ]
    for (path, record), image in zip(listed, folder.find_images(mentions), strict=True):
        source.entries.append(Entry(folder.split_of(path) or "train", placed_at(record, image, folder.root), image))
    return source
