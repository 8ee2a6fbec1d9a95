"""On BCCD: mmdet's Faster R-CNN beside torchvision's, and DiffusionDet by boxes and steps from one checkpoint."""

import sys
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from benchmarks.measure import show
from benchmarks.stages import SPLIT, change, run, workspace
from tasks.jobs import Job

DIFFUSIONDET_STEPS = 3000


def _score(detector: str, seed: int) -> float:
    job = Job("train", detector, "real", 100, 0, seed)
    return round(run(job, replace(job, kind="evaluate"))["mAP"], 1)


def main(data: Path) -> None:
    with workspace(f"data.path={data / 'bccd'}", f"diffusiondet.train.steps={DIFFUSIONDET_STEPS}"):
        run(Job("ingest"), SPLIT)
        for name, setting in (("torchvision", "null"), ("mmdet", "faster_rcnn")):
            change(f"faster_rcnn.mmdet={setting}")
            scores = [_score("faster_rcnn", seed) for seed in range(3)]
            show(name, mAP=fmean(scores), by_seed=scores)
        for boxes in (50, 100, 200, 500):
            by_steps = {}
            for steps in (1, 2, 4, 8):
                change(f"evaluate.diffusiondet={{boxes: {boxes}, steps: {steps}}}")
                by_steps[f"{steps} steps"] = _score("diffusiondet", 0)
            show(f"DiffusionDet, {boxes} boxes", **by_steps)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
