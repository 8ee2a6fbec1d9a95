"""Does the paper's own method learn? The small model gets location tokens alone, on drawn scenes of plain shapes.

It also measures the paper's re-weighting there, on the small objects.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from benchmarks.measure import show
from benchmarks.stages import FINETUNE, SPLIT, change, run, workspace
from detection.base.seeds import rng_for
from detection.data.exports.coco import write_file
from detection.data.geometry import corners, overlaps
from detection.data.record import Box, Category, Record
from tasks.graph import Job

SIDE = 32
KINDS = {"large": ((230, 40, 40), (12, 20)), "small": ((40, 60, 230), (6, 9))}
"""Each class's colour, and the range of its sides."""
SETTINGS = [
    f"generator={{conditioning: tokens, size: [{SIDE}, {SIDE}], grid: [{SIDE}, {SIDE}]}}",
    "generator.scratch={widths: [48, 48], text_width: 48, prompt_tokens: 32}",
    "finetune={steps: 1800, batch: 16, lr_batch: 16, lr: 6.0e-3, text_lr: 3.0e-3}",
    "sampler={name: ddim, steps: 4, guidance: 1.0}",
    "judge={size: [64, 64], anchor: 12, train: {steps: 300}}",
    "fidelity={images: null, moved: false, dinov2: null}",
    "runtime.jobs=1",
]
TRIALS = {
    "the paper's re-weighting": ["finetune.reweighting={w: 2.0, p: 0.2}"],
    "no re-weighting": ["finetune.reweighting={w: 1.0, p: 0.0}"],
    "cells that do not know where they are": [
        "finetune.reweighting={w: 2.0, p: 0.2}",
        "generator.scratch.positions=false",
    ],
}


def scene(rng: np.random.Generator) -> tuple[Image.Image, tuple[Box, ...]]:
    """One or two rectangles on grey, which do not touch."""
    image = Image.new("RGB", (SIDE, SIDE), (128, 128, 128))
    boxes = list[Box]()
    for label in rng.integers(len(KINDS), size=2).tolist():
        colour, sides = list(KINDS.values())[label]
        size = rng.integers(*sides, 2)
        start = rng.integers(SIDE - size + 1)
        xyxy = np.concatenate([start, start + size])
        if not overlaps(xyxy[None] + [-1, -1, 1, 1], corners(boxes))[0].any():
            ImageDraw.Draw(image).rectangle((xyxy - [0, 0, 1, 1]).tolist(), colour)
            boxes.append(Box(label, tuple(xyxy.tolist())))
    return image, tuple(boxes)


def write_scenes(folder: Path) -> None:
    for split, count in (("train", 2000), ("val", 200)):
        (folder / split).mkdir(parents=True)
        records = []
        for at in range(count):
            image, boxes = scene(rng_for("shapes", split, at))
            image.save(folder / (name := f"{split}/{at}.png"))
            records.append(Record(name, SIDE, SIDE, boxes, file_name=name))
        write_file(folder / f"instances_{split}.json", records, list(map(Category, KINDS)))


def main(settings: list[str]) -> None:
    with tempfile.TemporaryDirectory() as data:
        write_scenes(Path(data))
        # Shapes this plain look like copies of each other, so each image is declared a group of its own.
        with workspace(f"data={{path: {data}, group: '.*', score_duplicates: true}}", *SETTINGS, *settings):
            run(Job("ingest"), Job("encode"), SPLIT, Job("judge"))
            for name, changes in TRIALS.items():
                change(*changes)
                scores = run(FINETUNE, Job("fidelity", None, "subset", 100, 0))
                sides = {side: scores[side] for side in ("oracle", "generated")}
                figures = {f"{side} mAP": each["mAP"] for side, each in sides.items()}
                show(
                    name, **figures, **{f"{side} small": each["classes"]["small"]["AP"] for side, each in sides.items()}
                )


if __name__ == "__main__":
    main(sys.argv[1:])
