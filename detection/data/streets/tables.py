"""Write drawn scenes as a nuImages dataset that the devkit loads."""

import base64
import hashlib
from collections import defaultdict
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import Any

import numpy as np
from pycocotools import mask

from detection.base.files import write_json
from detection.base.seeds import rng_for
from detection.data.formats.nuimages import BACKGROUND, LABELS
from detection.data.streets.scene import CAMERA_YAWS, FOCAL, HORIZON, SIZE, Thing, draw_scene

FRAMES_PER_LOG = 6
FIRST_LOG = datetime(2020, 1, 1, tzinfo=timezone(timedelta(hours=8)))
Tables = dict[str, list[dict[str, Any]]]


def token_of(*names: object) -> str:
    return hashlib.sha256(repr(names).encode()).hexdigest()[:32]


def fixed_tables() -> Tables:
    tables: Tables = defaultdict(list, attribute=[], surface_ann=[], object_ann=[])
    for name in sorted([*LABELS, *BACKGROUND, "flat.driveable_surface", "vehicle.ego"]):
        tables["category"].append({"token": token_of(name), "name": name, "description": ""})
    for camera, yaw in CAMERA_YAWS.items():
        tables["sensor"].append({"token": token_of(camera), "channel": camera, "modality": "camera"})
        cos, sin = np.cos(np.radians(yaw) / 2), np.sin(np.radians(yaw) / 2)
        tables["calibrated_sensor"].append(
            {
                "token": token_of("calibration", camera),
                "sensor_token": token_of(camera),
                "translation": [0.0, 0.0, 2.0],
                "rotation": [(cos + sin) / 2, -(cos + sin) / 2, (cos - sin) / 2, (sin - cos) / 2],
                "camera_intrinsic": [[FOCAL, 0, SIZE[0] / 2], [0, FOCAL, HORIZON], [0, 0, 1]],
                "camera_distortion": [0.0] * 5,
            }
        )
    return tables


def _annotation(thing: Thing, frame: str, index: int) -> dict[str, Any]:
    """Its mask is its box: only boxes are read."""
    x1, y1, x2, y2 = thing.bounds().round().clip(0, SIZE * 2).astype(int).tolist()
    inside = np.zeros(SIZE[::-1], np.uint8, order="F")
    inside[y1:y2, x1:x2] = 1
    rle: Any = mask.encode(inside)
    return {
        "token": token_of(frame, index),
        "sample_data_token": frame,
        "category_token": token_of(thing.kind.category),
        "attribute_tokens": [],
        "bbox": [x1, y1, x2, y2],
        "mask": {"size": rle["size"], "counts": base64.b64encode(rle["counts"]).decode()},
    }


def _add_sample(tables: Tables, root: Path, log: str, camera: str, when: datetime, seed: int) -> None:
    """A key frame with its objects, and the unlabelled frame after it, whose image nuImages ships apart."""
    timestamp = int(when.timestamp() * 1e6)
    sample, key, sweep = (token_of(kind, seed, timestamp) for kind in ("sample", "key frame", "sweep"))
    tables["sample"].append(
        {"token": sample, "timestamp": timestamp, "log_token": token_of(log), "key_camera_token": key}
    )
    for token, folder, at in ((key, "samples", timestamp), (sweep, "sweeps", timestamp + 500_000)):
        still = {"translation": [0.0] * 3, "rotation_rate": [0.0] * 3, "acceleration": [0.0] * 3, "speed": 0.0}
        tables["ego_pose"].append(
            {"token": token_of("pose", token), "timestamp": at, "rotation": [1, 0, 0, 0], **still}
        )
        tables["sample_data"].append(
            {
                "token": token,
                "sample_token": sample,
                "ego_pose_token": token_of("pose", token),
                "calibrated_sensor_token": token_of("calibration", camera),
                "filename": f"{folder}/{camera}/{log}__{camera}__{at}.jpg",
                "fileformat": "jpg",
                "width": SIZE[0],
                "height": SIZE[1],
                "timestamp": at,
                "is_key_frame": token == key,
                "prev": "" if token == key else key,
                "next": sweep if token == key else "",
            }
        )
    image, things = draw_scene(rng_for("scene", seed, timestamp), camera, night=when.hour >= 19)
    path = root / tables["sample_data"][-2]["filename"]
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, quality=92)
    tables["object_ann"] += [_annotation(thing, key, index) for index, thing in enumerate(things)]


def render_nuimages(root: Path, images: int, seed: int = 0) -> None:
    """Write `images` key frames: three quarters in `v1.0-train`, the rest in `v1.0-val`, in logs of their own."""
    day = 0
    for version, count in (("v1.0-train", images - images // 4), ("v1.0-val", images // 4)):
        tables = fixed_tables()
        for first in range(0, count, FRAMES_PER_LOG):
            start = FIRST_LOG + timedelta(days=day, hours=21 if day % 4 == 1 else 11)
            log = f"drawn-{start:%Y-%m-%d-%H-%M-%S%z}"
            day = day + 1
            about = {"logfile": log, "vehicle": "drawn", "date_captured": f"{start:%Y-%m-%d}", "location": "drawn"}
            tables["log"].append({"token": token_of(log), **about})
            for at, camera in enumerate(list(CAMERA_YAWS)[: count - first]):
                _add_sample(tables, root, log, camera, start + timedelta(minutes=at), seed)
        for name, rows in tables.items():
            write_json(root / version / f"{name}.json", rows, indent=None)
