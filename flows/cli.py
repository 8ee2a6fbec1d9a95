"""The `geodiffusion` command. Each subcommand imports only what it uses."""

import argparse
import importlib
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from detection.base.errors import InputError
from flows import startup
from flows.environment import prepare_environment
from flows.running import fork_server

PRESETS = ("smoke", "demo", "cpu", "gpu", "nuimages", "nuscenes", "coco", "lvis")
FORMATS = ("auto", "coco", "voc", "yolo", "kitti", "bdd100k", "huggingface", "nuimages", "nuscenes")
LAYOUTS = ("xywh", "xyxy", "cxcywh")
DEVICES = ("auto", "cpu", "cuda")
UNITS = ("pixels", "fractions", "percent")
MAX_HOURS = 10_000
HOURS = "how long the run may take (default: as last given, or 1 for the cpu preset and 12 for gpu)"
REHEARSAL = "a few steps of every stage first (default: auto, for a run of over an hour)"
SYNTHETIC = "labelled images made elsewhere, to test in place of our generator's. Give it once for each source"
FIRST_CLASS = "if boxes number the classes by their place in the list: the first one's number"


def _whole(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


def _hours(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) <= MAX_HOURS:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of hours above 0 and up to {MAX_HOURS}, such as 1.5")


def _source(text: str) -> tuple[str, Path]:
    name, _, path = text.partition("=")
    if not (name and path):
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=PATH, such as renders=../renders")
    return name, Path(path)


def _first_class(text: str) -> int | str:
    return text if text == "ids" else int(text)


def _share(text: str) -> float | str:
    if text != "pooled" and not 0 < float(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not between 0 and 1")
    return text if text == "pooled" else float(text)


def _add_label_options(add: Any, prefix: str = "") -> None:
    """For what a file of labels leaves in doubt. Each is also a key of the `data` section."""
    add(f"--{prefix}box-format", choices=(*LAYOUTS, "polygon"), help="what a box's numbers mean")
    add(f"--{prefix}box-units", choices=UNITS)
    add(f"--{prefix}first-class", type=int, metavar="N", help=FIRST_CLASS)
    add(f"--{prefix}crowds", choices=("ignore", "objects"), help="what boxes marked as crowds are")


def _add_scoring_options(add: Any) -> None:
    add("--json", action="store_true")
    add("--split", choices=("val", "test"), help="of shards (default: the workspace's evaluate.split, or val)")
    add("--box-format", choices=LAYOUTS, help="of the detections (default: xywh)")
    add("--box-units", choices=UNITS)
    add("--first-class", type=_first_class, metavar="N", help=f"{FIRST_CLASS}; or `ids`")
    _add_label_options(add, "truth-")


def parser() -> argparse.ArgumentParser:
    main = argparse.ArgumentParser(
        prog="geodiffusion", description="Make training images for object detectors, and measure whether they help."
    )
    commands = main.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, module: str, help: str | None, *paths: str) -> Any:
        """The function `name` in `flows/commands/MODULE.py` does the work."""
        added = commands.add_parser(name, description=help, **({"help": help} if help else {}))  # type: ignore[arg-type]
        added.set_defaults(module=module, command=name)
        for path in paths:
            added.add_argument(path.lower(), type=Path, metavar=path)
        return added.add_argument

    add = command("init", "experiment", "make a workspace: git, DVC, dvc.yaml and params.yaml", "DIR")
    add("--preset", choices=PRESETS, help="the starting settings (default: gpu if there is a GPU, else cpu)")
    add("--data", type=Path, metavar="PATH", help="a dataset's folder or annotation file (default: drawn scenes)")
    add("--hours", type=_hours, metavar="H", help=HOURS)
    add("--synthetic", type=_source, action="append", default=[], metavar="NAME=PATH", help=SYNTHETIC)

    add = command("plan", "experiment", "fit params.yaml to the data, this machine and the time")
    add("--hours", type=_hours, metavar="H", help=HOURS)
    add("--json", action="store_true", help='print {"hours": h, "steps": {stage: n}, ...}')

    add = command("run", "experiment", "run what is stale in this workspace")
    add("stage", nargs="?", default="report", metavar="STAGE", help="stop at this stage or kind of stage")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="change params.yaml first")
    add("--rehearsal", choices=("auto", "only", "never"), default="auto", help=REHEARSAL)

    add = command("status", "experiment", "list the stages that a run would compute, and why")
    add("--json", action="store_true", help='print {"stale": [names], "cached": [names], "reasons": {name: why}}')
    add("--estimate", action="store_true", help="time a few steps here, and quote hours and disk for them")

    add = command("upgrade", "experiment", "bring a workspace up to this release, and say what will rerun and why")
    add("--dry-run", action="store_true", help="only say so")
    add("--keep", action="append", default=[], metavar="STAGE", help="accept a stage, or a kind of stage, as it is")

    add = command("serve", "experiment", "run on a schedule, with Prefect's pages")
    add("--cron", required=True, metavar="EXPR", help="such as '0 2 * * *'")
    add("--timezone", metavar="ZONE", help="such as Europe/Paris (default: UTC)")
    add("--port", type=_whole, default=4200, help="on loopback (default: 4200; 0 takes a free one)")

    add = command("ingest", "data", "turn a dataset into Parquet shards, with no workspace", "SOURCE", "OUT")
    add("--format", choices=FORMATS, default="auto")
    add("--skip-broken", action="store_true", help="go on without images that are missing or cannot be read")
    _add_label_options(add)
    add("--pixel-range", type=float, nargs=2, metavar=("BLACK", "WHITE"), help="of images with more than 8 bits")
    add("--group", metavar="PATTERN", help="images whose paths give the same match stay in one split")
    add("--val-percent", type=_whole, metavar="N", help="to hold out if there is no val split (default: 20)")
    add("--test-percent", type=_whole, metavar="N", help="to hold out if there is no test split (default: 0)")
    add("--seed", type=_whole, help="of those splits")
    add("--score-duplicates", action="store_true", help="do not mark held-out images that repeat a training image")

    add = command("inspect", "data", "describe a stage's output, shards, a generator, a detector or scores", "PATH")
    add("--json", action="store_true")
    add("--html", type=Path, metavar="FILE", help="also write a gallery")

    add = command("export", "data", "write shards as a COCO, YOLO or VOC dataset", "SHARDS", "OUT")
    add("--format", choices=("coco", "yolo", "voc"), required=True)
    add("--add", type=Path, action="append", default=[], metavar="SHARDS", help="more shards to mix in")
    add("--share", type=_share, help="of the training images that are synthetic, or `pooled` (default: as measured)")
    add("--stale", action="store_true", help="export a stage even though its settings or inputs have changed")

    add = command("generate", "models", "draw images for your own layouts")
    add("checkpoint", metavar="CHECKPOINT", help="a generator's folder, or a released one's name on Hugging Face")
    add("layouts", type=Path, metavar="LAYOUTS.json")
    add("out", type=Path, metavar="OUT")
    add("--seed", type=_whole, default=0)
    add("--sampler", choices=("plms", "dpm", "ddim"), help="these three default to the checkpoint's")
    add("--steps", type=_whole)
    add("--guidance", type=float)
    add("--reuse", type=_whole, metavar="N", help="run the whole U-Net at only one step in N (default: 1)")
    add("--variation", type=float, help="with exemplars: from 0, a near copy, to 1, a free drawing (default: 0)")
    add("--batch", type=_whole, default=4)
    add("--device", choices=DEVICES, default="auto")
    add("--precision", choices=("auto", "fp32", "bf16", "fp16"), help="default: its workspace's, or auto")

    add = command("detect", "models", "run a trained detector on a folder of images", "CHECKPOINT", "IMAGES", "OUT")
    add("--device", choices=DEVICES, default="auto")
    add("--least-score", type=float, default=0.3, help="of the detections that overlays show (default: 0.3)")
    add("--boxes", type=_whole, help="DiffusionDet's boxes (default: its workspace's, or as in training)")
    add("--steps", type=_whole, help="DiffusionDet's steps (default: its workspace's, or 1)")

    add = command("evaluate", "scores", "score detections against shards, COCO or LVIS", "TRUTH", "DETECTIONS")
    _add_scoring_options(add)

    add = command("compare", "scores", "give a verdict from detections that were made elsewhere", "TRUTH")
    add("--baseline", type=Path, nargs="+", required=True, metavar="FILE", help="COCO results, one for each seed")
    add("--candidate", type=Path, nargs="+", required=True, metavar="FILE", help="as many, in the same order of seeds")
    add("--metric", choices=("mAP", "AP50", "AP75"))
    add("--classes", nargs="+", metavar="NAME", help="to average over (default: those with 10 boxes or more)")
    add("--smallest-gain", type=float, metavar="POINTS", help="that would be of use to you (default: 1)")
    add("--group", metavar="PATTERN", help="images whose names give the same match, such as a clip's, count as one")
    _add_scoring_options(add)

    add = command("stage", "experiment", None)
    add("kind")
    for name, kind in (("detector", str), ("arm", str), ("budget", int), ("draw", int), ("seed", int)):
        add(f"--{name}", type=kind)
    return main


def _interrupt(*_: object) -> None:
    raise KeyboardInterrupt


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    args = parser().parse_args(words)
    if args.command == "stage" and fork_server.ADDRESS in os.environ:
        return fork_server.forward(["geodiffusion", *words])
    prepare_environment()
    if argv is None:
        signal.signal(signal.SIGTERM, _interrupt)
        startup.own_process()
    try:
        return getattr(importlib.import_module(f"flows.commands.{args.module}"), args.command)(args) or 0
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    except MemoryError:
        print("error: this machine has too little free memory for that input", file=sys.stderr)
    except BaseException as error:
        from flows.disk import explain
        from flows.running.prefect_adapter import is_termination

        if isinstance(error, KeyboardInterrupt) or is_termination(error):
            print("Interrupted. The same command carries on from here.", file=sys.stderr)
            return 130
        if not (cause := explain(error, getattr(args, "out", None) or getattr(args, "dir", Path.cwd()))):
            raise
        print(f"error: {cause}", file=sys.stderr)
    return 2
