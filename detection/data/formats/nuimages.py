"""nuImages through nuscenes-devkit: key frames, with 23 categories mapped to the benchmark's 10."""

import re
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from detection.base.errors import InputError, first_few
from detection.data.formats.folder import Folder
from detection.data.formats.source import Entry, Source, number
from detection.data.record import Box, Category, Record
from detection.data.settings import Data

CLASSES = {
    "car": ["vehicle.car"],
    "truck": ["vehicle.truck"],
    "trailer": ["vehicle.trailer"],
    "bus": ["vehicle.bus.bendy", "vehicle.bus.rigid"],
    "construction_vehicle": ["vehicle.construction"],
    "bicycle": ["vehicle.bicycle"],
    "motorcycle": ["vehicle.motorcycle"],
    "pedestrian": [f"human.pedestrian.{kind}" for kind in ("adult", "child", "construction_worker", "police_officer")],
    "traffic_cone": ["movable_object.trafficcone"],
    "barrier": ["movable_object.barrier"],
}
BACKGROUND = [
    "animal",
    *(f"human.pedestrian.{kind}" for kind in ("personal_mobility", "stroller", "wheelchair")),
    "movable_object.debris",
    "movable_object.pushable_pullable",
    "static_object.bicycle_rack",
    "vehicle.emergency.ambulance",
    "vehicle.emergency.police",
]
LABELS = {category: label for label, categories in enumerate(CLASSES.values()) for category in categories}
DAYTIME_HOURS = range(6, 19)


def versions(folder: Folder) -> list[str]:
    return [
        path.parent.name for path in folder.files if path.name == "object_ann.json" and path.parents[1] == folder.root
    ]


def view_of(channel: str) -> str:
    return channel.removeprefix("CAM_").replace("_", " ").lower()


def _time_of_day(frame: dict[str, Any]) -> str | None:
    """From the local hour: the timestamp is UTC, and the file's name carries the offset."""
    offset = re.search(r"([+-]\d\d)(\d\d)__", frame["filename"])
    if not offset:
        return None
    local = datetime.fromtimestamp(frame["timestamp"] / 1e6, UTC) + timedelta(hours=int(offset[1]))
    return "daytime" if local.hour in DAYTIME_HOURS else "night"


def _boxes_by_frame(tables: Any, source: Source, keep_maskless: bool) -> dict[str, list[Box]]:
    boxes = defaultdict(list)
    for row in sorted(tables.object_ann, key=lambda row: row["token"]):
        category = tables.get("category", row["category_token"])["name"]
        if category in BACKGROUND:
            source.dropped["boxes outside the 10 classes"] += 1
        elif category not in LABELS:
            raise ValueError(f"object_ann {row['token']} has the unknown category {category}")
        elif row["mask"] is None and not keep_maskless:
            source.dropped["boxes with no mask"] += 1
        else:
            source.notes["boxes with no mask, kept"] += row["mask"] is None
            x1, y1, x2, y2 = map(number, row["bbox"])
            boxes[row["sample_data_token"]].append(Box(LABELS[category], (x1, y1, x2, y2)))
    return boxes


def _read_version(tables: Any, split: str, images: set[Path], source: Source, keep_maskless: bool) -> None:
    boxes = _boxes_by_frame(tables, source, keep_maskless)
    for sample in tables.sample:
        frame = tables.get("sample_data", sample["key_camera_token"])
        if not frame["is_key_frame"]:
            raise ValueError(f"sample {sample['token']} points to sample_data {frame['token']}, which is no key frame")
        sensor = tables.get("sensor", tables.get("calibrated_sensor", frame["calibrated_sensor_token"])["sensor_token"])
        record = Record(
            id=frame["filename"],
            width=frame["width"],
            height=frame["height"],
            boxes=tuple(boxes.pop(frame["token"], ())),
            source_id=frame["token"],
            view=view_of(sensor["channel"]),
            time=_time_of_day(frame),
            group=tables.get("log", sample["log_token"])["logfile"],
        )
        path = Path(tables.dataroot, frame["filename"])
        source.entries.append(Entry(split, record, path if path in images else None))
    source.dropped["boxes on frames that are not key frames"] += sum(map(len, boxes.values()))


def read(folder: Folder, data: Data) -> Source:
    from nuimages import NuImages  # It imports OpenCV, matplotlib and scikit-learn.

    present = versions(folder)
    if "v1.0-train" in present:
        splits = {"v1.0-train": "train"} | ({"v1.0-val": "val"} if "v1.0-val" in present else {})
    elif "v1.0-mini" in present:
        splits = {"v1.0-mini": "train"}
    else:
        found = first_few(present) or "no tables"
        raise InputError(f"{folder.root} has {found} of nuImages, but neither v1.0-train nor v1.0-mini")
    source = Source("nuimages", [Category(name) for name in CLASSES])
    for version, split in splits.items():
        try:
            _read_version(NuImages(version, str(folder.root)), split, set(folder.images), source, data.keep_maskless)
        except KeyError as error:
            raise InputError(f"{folder.root / version}: the tables lack the row or field {error}") from None
        except (ValueError, TypeError, AssertionError) as error:  # The devkit asserts that a table exists.
            raise InputError(f"{folder.root / version}: {error}") from None
    return source
