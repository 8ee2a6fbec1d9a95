"""How soon our planned Faster R-CNN reaches the mAP that Ultralytics YOLO11n has after some minutes on the same cores.

YOLO starts from scratch, and our backbone from ImageNet. YOLO has the recipe of `examples/yolo.py`, as its default one
takes few optimiser steps, and learns less in minutes. Each time is a whole process's.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

from benchmarks.measure import goal, show, speed_goal
from benchmarks.stages import change
from detection.base.files import read_json
from flows import api
from flows.environment import prepare_environment
from flows.workspace.home import enter
from tasks.engine.progress import timed
from tasks.graph import Job

YOLO_STEPS = {"bccd": 700, "road_vehicles": 2800}
YOLO_BATCH = 8
LADDER = (50, 100, 200, 400, 800, 1600, 3200)
EXAMPLE = Path(__file__).parents[1] / "examples/yolo.py"


def _call(*words: object) -> float:
    return timed(lambda: subprocess.run(list(map(str, words)), check=True, stdout=subprocess.DEVNULL))[0]


def race(data: Path, python: str, folder: Path) -> None:
    _call("geodiffusion", "init", folder, "--preset", "cpu", "--data", data)
    enter(folder)
    change("budgets=[100]", "arms=[real]", "draws=[0]", "detectors=[faster_rcnn]", "runtime.jobs=1")
    _call("geodiffusion", "run", "split")
    _call("geodiffusion", "export", "split@100-0", "data", "--format", "yolo")
    _call("geodiffusion", "export", "split@100-0", "coco", "--format", "coco")
    Path("yolo").mkdir()
    theirs = _call(python, EXAMPLE, "train", folder / "data", "yolo", 0, YOLO_STEPS[data.name], YOLO_BATCH)
    _call(python, EXAMPLE, "predict", "yolo", "data/images/val", "results.json")
    wanted = api.evaluate("coco/annotations/instances_val.json", "results.json", first_class=0)["mAP"]
    show(f"{data.name}, YOLO11n", seconds=theirs, mAP=wanted)

    work, against = f"Time to {wanted:.1f} mAP on `{data.name}`", f"YOLO11n from scratch: {theirs:.0f} s"
    train, evaluate = (Job(kind, "faster_rcnn", "real", 100, 0, 0) for kind in ("train", "evaluate"))
    for steps in LADDER:
        change(f"faster_rcnn.train={{steps: {steps}, steps_images: null}}")
        _call("geodiffusion", "stage", "stamp")
        seconds = _call(*train.command.split())
        _call(*evaluate.command.split())
        score = read_json(evaluate.output / "summary.json")["mAP"]
        show(f"{data.name}, ours", steps=steps, seconds=seconds, mAP=score)
        if score >= wanted:
            return speed_goal(work, against, 2, theirs / seconds)
        if seconds > theirs / 2:
            return goal(work, against, "2×", f"{score:.1f} mAP after {seconds:.0f} s", False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=lambda name: Path(name).resolve())
    parser.add_argument("python", help="of an environment with Ultralytics")
    parser.add_argument("--only", nargs="+", choices=YOLO_STEPS, default=list(YOLO_STEPS))
    args = parser.parse_args()
    prepare_environment()
    with tempfile.TemporaryDirectory() as scratch:
        for name in args.only:
            race(args.data / name, args.python, Path(scratch, name))
