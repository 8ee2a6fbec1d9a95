"""Write drawn scenes as a nuScenes dataset that the devkit loads: with 3D boxes, and with rain."""

import math
from pathlib import Path
from typing import Any

from PIL import Image

from detection.base.files import write_json
from detection.base.seeds import rng_for
from detection.data.streets.scene import CAMERA_YAWS, SIZE, Thing, draw_scene
from detection.data.streets.tables import Tables, fixed_tables, token_of

VERSION = "v1.0-drawn"
ENDS = {"prev": "", "next": ""}


def _annotation(thing: Thing, camera: str, sample: str, token: str) -> dict[str, Any]:
    """A scene's x is to the camera's right and its y ahead. The car stands at the origin, facing along x."""
    turn = math.radians(CAMERA_YAWS[camera]) - math.pi / 2
    cos = math.cos(turn)
    sin = math.sin(turn)
    half = (thing.heading + turn) / 2
    length, width, height = thing.kind.metres
    return {
        "token": token,
        "sample_token": sample,
        "instance_token": token,
        "attribute_tokens": [],
        "translation": [thing.x * cos - thing.y * sin, thing.x * sin + thing.y * cos, height / 2],
        "size": [width, length, height],
        "rotation": [math.cos(half), 0, 0, math.sin(half)],
        **ENDS,
    }


def _add_sample(tables: Tables, root: Path, scene: str, camera: str, night: bool, rain: bool, seed: int) -> None:
    """Each sample has one camera, so that no object is seen twice."""
    token = token_of(scene, camera)
    name = f"samples/{camera}/{scene}__{camera}.jpg"
    image, things = draw_scene(rng_for("scene", seed, scene, camera), camera, night, rain)
    (root / name).parent.mkdir(parents=True, exist_ok=True)
    image.save(root / name, quality=92)
    tables["sample"].append({"token": token, "timestamp": 0, "scene_token": token_of(scene), **ENDS})
    tables["ego_pose"].append({"token": token, "timestamp": 0, "rotation": [1, 0, 0, 0], "translation": [0, 0, 0]})
    links = {"sample_token": token, "ego_pose_token": token, "calibrated_sensor_token": token_of("calibration", camera)}
    picture = {"filename": name, "fileformat": "jpg", "width": SIZE[0], "height": SIZE[1], "is_key_frame": True}
    tables["sample_data"].append({"token": token, "timestamp": 0, **links, **picture, **ENDS})
    for index, thing in enumerate(things):
        tables["sample_annotation"].append(_annotation(thing, camera, token, token_of(token, index)))
        tables["instance"].append({"token": token_of(token, index), "category_token": token_of(thing.kind.category)})


def render_nuscenes(root: Path, images: int, seed: int = 0) -> None:
    """Write `images` frames, a quarter of them in scenes that have the names of nuScenes' validation scenes."""
    from nuscenes.utils import splits

    tables = fixed_tables()
    cameras = list(CAMERA_YAWS)
    del tables["object_ann"], tables["surface_ann"]
    held_out = min(images // 4, len(cameras) * len(splits.val))
    for names, count in (([f"drawn-{at}" for at in range(images)], images - held_out), (splits.val, held_out)):
        for at, first in enumerate(range(0, count, len(cameras))):
            scene = names[at]
            night = at % 4 == 1
            rain = at % 4 == 3
            words = "Night, drawn" if night else "Rain, drawn" if rain else "Drawn"
            tables["log"].append({"token": token_of(scene), "logfile": scene})
            tables["scene"].append(
                {"token": token_of(scene), "log_token": token_of(scene), "name": scene, "description": words}
            )
            for camera in cameras[: count - first]:
                _add_sample(tables, root, scene, camera, night, rain, seed)
    (root / "maps").mkdir(exist_ok=True)
    Image.new("L", (8, 8)).save(root / "maps/blank.png")
    logs = [log["token"] for log in tables["log"]]
    tables.update(map=[{"token": token_of("map"), "log_tokens": logs, "filename": "maps/blank.png"}], visibility=[])
    for name, rows in tables.items():
        write_json(root / VERSION / f"{name}.json", rows, indent=None)
