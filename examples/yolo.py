"""Ultralytics YOLO as a detector of `kind: command`. docs/models.md has the settings that call it.

Run it with the Python of a separate environment that has `ultralytics`, which is under the AGPL.
"""

import itertools
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch

START = "yolo11n.yaml"
"""From scratch. Name a local `yolo11n.pt` to start from COCO's weights."""
SIZE = 256
RATE = 0.002
THREADS = torch.get_num_threads()
"""Left alone, Ultralytics would choose its own number, whatever share of the cores this stage has."""

# With a settings folder of its own and no network, Ultralytics reports no usage, and leaves your settings alone.
scratch = tempfile.TemporaryDirectory()
os.environ.update(YOLO_CONFIG_DIR=scratch.name, YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false")
from ultralytics import YOLO, settings, utils  # noqa: E402

settings.update({"sync": False})
for font in ("Arial.ttf", "Arial.Unicode.ttf"):  # It would download these, though nothing is plotted.
    Path(utils.USER_CONFIG_DIR, font).touch()


def train(data: str, model: str, seed: str, steps: str, batch: str) -> None:
    """Ultralytics counts epochs, and picks its optimiser by the size of the dataset. Arms differ in size, so here the
    optimiser is fixed, and the rate and the end follow the steps."""
    total = int(steps)
    taken = itertools.count(1)

    def before_step(trainer: Any) -> None:
        step = next(taken)
        trainer.stop = step >= total
        for group in trainer.optimizer.param_groups:
            group["lr"] = RATE * min(step / 50, 1.01 - step / total)

    yolo = YOLO(START)
    yolo.add_callback("on_train_batch_start", before_step)
    yolo.add_callback("on_train_start", lambda _: torch.set_num_threads(THREADS))
    given = {"data": Path(data, "data.yaml"), "seed": int(seed), "batch": int(batch), "nbs": int(batch)}
    fixed = {"epochs": total, "optimizer": "AdamW", "warmup_epochs": 0, "close_mosaic": 0, "patience": 0}
    quiet = {"val": False, "plots": False, "amp": False, "project": scratch.name}
    yolo.train(imgsz=SIZE, **given, **fixed, **quiet)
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
