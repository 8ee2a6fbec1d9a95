"""Controls for outside sources, on a real dataset and through the real command.

The sources are the training images outside the budget, the same with their classes swapped, and the budget itself.
Only the first should help.
"""

import argparse
import subprocess
from pathlib import Path

from benchmarks.measure import show
from detection.base.files import read_json
from detection.data.exports.dataset import Part, export
from detection.data.shards import Shards
from flows.api import load_report
from flows.workspace.params_file import inline
from tasks.graph import Job

EXAMPLE = Path(__file__).parents[1] / "examples/yolo.py"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("workspace", type=Path, help="it is made if it is missing, and else resumed")
    parser.add_argument("--budget", type=int, default=10)
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--yolo", metavar="PYTHON", help="train examples/yolo.py with this Python instead")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    args = parser.parse_args()
    folder = args.workspace.resolve()
    if not folder.exists():
        subprocess.run(["geodiffusion", "init", folder, "--preset", "demo", "--data", args.data], check=True)

    def run(target: str, *settings: str) -> None:
        subprocess.run(["geodiffusion", "run", target, *(f"--set={each}" for each in settings)], cwd=folder, check=True)

    run("split", f"budgets=[{args.budget}]")
    train = Shards(folder / Job("ingest").output, "train")
    budget = set(read_json(folder / Job("split", budget=args.budget, draw=0).output / "ids.json"))
    parts = {"more": lambda record: record.id not in budget, "copy": lambda record: record.id in budget}
    for name, keep in parts.items():
        if not (out := folder.with_name(f"{folder.name}-{name}")).exists():
            export([Part("train", train.where(keep))], out, "coco")
    names = [thing.name for thing in train.header.things]
    sources: dict[str, object] = {name: {"path": f"../{folder.name}-{name}"} for name in parts}
    sources["swapped"] = {
        "path": f"../{folder.name}-more",
        "classes": dict(zip(names, names[1:] + names[:1], strict=True)),
    }
    settings = [f"sources={inline(sources)}", "arms=[real, more, swapped, copy]", "verdict.arm=more", "seeds=[0, 1, 2]"]
    settings += [f"faster_rcnn.train.steps={args.steps}"]
    if args.yolo:
        words = [args.yolo, str(EXAMPLE)]
        yolo = {"kind": "command", "format": "yolo", "val_percent": 0}
        train_words = [*words, "train", "{data}", "{model}", "{seed}", "{steps}", "{batch}"]
        commands = {"train": train_words, "predict": [*words, "predict", "{model}", "{images}", "{out}"]}
        settings += [f"models.yolo={inline(yolo | commands)}", "detectors=[yolo]", "verdict.detector=yolo"]
    run("report", *settings, *args.set)
    for row in load_report(folder).verdicts:
        show(row.arm, gain=row.gain, low=row.low, high=row.high, confidence=row.confidence, verdict=row.verdict)


if __name__ == "__main__":
    main()
