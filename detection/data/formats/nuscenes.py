"""nuScenes through its devkit: each camera's key frames, with 3D boxes projected into them."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from detection.base.errors import InputError, first_few
from detection.data.formats.folder import Folder
from detection.data.formats.nuimages import BACKGROUND, CLASSES, LABELS, view_of
from detection.data.formats.source import Entry, Source
from detection.data.record import Box, Category, Record
from detection.data.settings import Data

NEAREST = 0.1
"""Metres. A corner nearer to the camera's plane than this has no useful projection."""


def versions(folder: Folder) -> list[str]:
    tables = (path for path in folder.files if path.name == "sample_annotation.json")
    return [path.parent.name for path in tables if path.parents[1] == folder.root]


def conditions(description: str) -> tuple[str, str]:
    """Weather and time of day, from a scene's description. `After rain` is a wet road under no rain."""
    words = description.lower()
    raining = re.search(r"\brain", words.replace("after rain", ""))
    return "rain" if raining else "sunny", "night" if re.search(r"\bnight", words) else "daytime"


def _projected(corners: np.ndarray, intrinsic: np.ndarray, label: int, size: tuple[int, int]) -> Box | None:
    """Camera-frame corners [3, 8] to the bounds of what the image shows of their hull."""
    from shapely import MultiPoint, box

    ahead = corners[:, corners[2] > 0]
    points = ((intrinsic @ ahead)[:2] / ahead[2]).T
    shown = MultiPoint(points).convex_hull.intersection(box(0, 0, *size))
    if not shown.area:
        return None
    return Box(label, shown.bounds, corners_3d=tuple(points.ravel().tolist()) if corners[2].min() > NEAREST else None)


def _boxes(tables: Any, frame: dict[str, Any], source: Source) -> tuple[Box, ...]:
    from nuscenes.utils.geometry_utils import BoxVisibility

    _, cuboids, intrinsic = tables.get_sample_data(frame["token"], BoxVisibility.NONE)
    boxes = []
    for cuboid in cuboids:
        if cuboid.name not in LABELS and cuboid.name not in BACKGROUND:
            raise ValueError(f"sample_annotation {cuboid.token} has the unknown category {cuboid.name}")
        box = _projected(cuboid.corners(), intrinsic, LABELS.get(cuboid.name, -1), (frame["width"], frame["height"]))
        if box and box.label < 0:
            source.dropped["boxes outside the 10 classes"] += 1
        elif box:
            source.notes["boxes with a corner behind the camera, kept as 2D"] += box.corners_3d is None
            boxes.append(box)
    return tuple(boxes)


def _read_tables(tables: Any, images: set[Path], source: Source) -> None:
    from nuscenes.utils import splits

    held_out = set(splits.mini_val if tables.version == "v1.0-mini" else splits.val)
    for sample in tables.sample:
        scene = tables.get("scene", sample["scene_token"])
        weather, time = conditions(scene["description"])
        for channel, token in sorted(sample["data"].items()):
            if (frame := tables.get("sample_data", token))["sensor_modality"] != "camera":
                continue
            record = Record(
                id=frame["filename"],
                width=frame["width"],
                height=frame["height"],
                boxes=_boxes(tables, frame, source),
                source_id=token,
                view=view_of(channel),
                weather=weather,
                time=time,
                group=tables.get("log", scene["log_token"])["logfile"],
            )
            path = Path(tables.dataroot, frame["filename"])
            split = "val" if scene["name"] in held_out else "train"
            source.entries.append(Entry(split, record, path if path in images else None))


def read(folder: Folder, data: Data) -> Source:
    from nuscenes import NuScenes

    labelled = [version for version in versions(folder) if version != "v1.0-test"]
    if "v1.0-trainval" not in labelled and len(labelled) != 1:
        found = first_few(versions(folder)) or "no tables"
        raise InputError(
            f"{folder.root} has {found} of nuScenes: it needs v1.0-trainval, or one other labelled version"
        )
    version = "v1.0-trainval" if "v1.0-trainval" in labelled else labelled[0]
    source = Source("nuscenes", [Category(name) for name in CLASSES])
    try:
        _read_tables(NuScenes(version, str(folder.root), verbose=False), set(folder.images), source)
    except KeyError as error:
        raise InputError(f"{folder.root / version}: the tables lack the row or field {error}") from None
    except (ValueError, TypeError, AssertionError, FileNotFoundError) as error:
        raise InputError(f"{folder.root / version}: {error}") from None
    return source
