"""On BCCD: mmdet's Faster R-CNN beside torchvision's, and DiffusionDet by boxes and steps from one checkpoint."""

import sys
from dataclasses import replace
from itertools import product
from pathlib import Path
from statistics import fmean

from benchmarks.measure import show
from benchmarks.stages import SPLIT, change, run, workspace
from tasks.engine.context import Summary
from tasks.graph import Job

DIFFUSIONDET_STEPS = 3000


def _scores(detector: str, seed: int) -> Summary:
    job = Job("train", detector, "real", 100, 0, seed)
    return run(job, replace(job, kind="evaluate"))


def main(data: Path) -> None:
    with workspace(f"data.path={data / 'bccd'}", f"diffusiondet.train.steps={DIFFUSIONDET_STEPS}"):
        run(Job("ingest"), SPLIT)
        for anchor, (name, setting) in product((8, 12), {"torchvision": "null", "mmdet": "faster_rcnn"}.items()):
            change(f"faster_rcnn={{mmdet: {setting}, anchor: {anchor}}}")
            runs = [_scores("faster_rcnn", seed) for seed in range(3)]
            first = {name: round(scores["AP"], 1) for name, scores in runs[0]["classes"].items()}
            show(f"{name}, anchor {anchor}", mAP=fmean(scores["mAP"] for scores in runs), first_seed=first)
        for boxes in (50, 100, 200, 500):
            by_steps = {}
            for steps in (1, 2, 4, 8):
                change(f"evaluate.diffusiondet={{boxes: {boxes}, steps: {steps}}}")
                by_steps[f"{steps} steps"] = round(_scores("diffusiondet", 0)["mAP"], 1)
            show(f"DiffusionDet, {boxes} boxes", **by_steps)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
