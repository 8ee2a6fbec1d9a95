"""Ultralytics YOLO as a detector of `kind: command`. docs/detectors.md has the settings that call it.

Run it with the Python of a separate environment that has `ultralytics`, which is under the AGPL.
"""

import json
import math
import os
import shutil
import sys
import tempfile
from pathlib import Path

START = "yolo11n.yaml"
"""From scratch. Name a local `yolo11n.pt` to start from COCO's weights."""
SIZE = 320
NEVER_AUTOMATIC = {"val": False, "plots": False, "amp": False, "optimizer": "AdamW", "lr0": 0.002}
"""Left alone, Ultralytics picks its optimiser by the size of the dataset, which differs between arms."""

scratch = tempfile.TemporaryDirectory()
# With its own settings folder and no network, it reports no usage, and leaves your settings alone.
os.environ.update(YOLO_CONFIG_DIR=scratch.name, YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false")
from ultralytics import YOLO, settings  # noqa: E402

settings.update({"sync": False})


def train(data: str, model: str, seed: str, steps: str, batch: str) -> None:
    """Ultralytics counts epochs, and arms differ in size. So this lists as many images as the steps will show."""
    import random

    images = sorted(Path(data, "images/train").iterdir())
    wanted = int(steps) * int(batch)
    shuffled = random.Random(int(seed)).sample(images, len(images)) * math.ceil(wanted / len(images))
    Path(data, "shown.txt").write_text("".join(f"{path}\n" for path in shuffled[:wanted]))
    listing = Path(data, "data.yaml")
    listing.write_text(listing.read_text().replace("train: images/train", "train: shown.txt"))
    yolo = YOLO(START)
    warmup = {"warmup_epochs": 0.05, "warmup_bias_lr": 0.0, "close_mosaic": 0, "lrf": 1.0}
    length = {"epochs": 1, "batch": int(batch), "nbs": int(batch), "seed": int(seed), "imgsz": SIZE}
    yolo.train(data=listing, project=scratch.name, **length, **warmup, **NEVER_AUTOMATIC)
    shutil.copyfile(yolo.trainer.last, Path(model, "last.pt"))


def predict(model: str, images: str, out: str) -> None:
    rows = []
    for found in YOLO(Path(model, "last.pt")).predict(images, imgsz=SIZE, conf=0.001, stream=True, verbose=False):
        for x1, y1, x2, y2, score, label in found.boxes.data.tolist():
            box = {"bbox": [x1, y1, x2 - x1, y2 - y1], "score": score, "category_id": int(label)}
            rows.append({"file_name": Path(found.path).name, **box})
    Path(out).write_text(json.dumps(rows))


if __name__ == "__main__":
    {"train": train, "predict": predict}[sys.argv[1]](*sys.argv[2:])
