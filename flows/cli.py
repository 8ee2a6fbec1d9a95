"""The `geodiffusion` command. Each subcommand imports only what it uses."""

import argparse
import importlib
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from detection.data.errors import InputError
from flows import warm
from flows.environment import prepare_environment

PRESETS = ("smoke", "cpu", "gpu", "nuimages", "nuscenes", "coco", "lvis")
FORMATS = ("auto", "nuimages", "nuscenes", "coco", "voc", "yolo")


def _whole(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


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
    add("--preset", choices=PRESETS, default="cpu", help="the starting settings (default: cpu)")
    add("--data", type=Path, metavar="PATH", help="a dataset's folder or annotation file (default: drawn scenes)")

    add = command("run", "experiment", "run what is stale in this workspace")
    add("stage", nargs="?", default="report", metavar="STAGE", help="stop at this stage or kind of stage")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="change params.yaml first")

    add = command("status", "experiment", "list the stages that a run would compute")
    add("--json", action="store_true", help='print {"stale": [names], "cached": [names]}')
    add("--estimate", action="store_true", help="time a few steps here, and quote hours and disk for them")

    add = command("serve", "experiment", "run on a schedule, with Prefect's pages")
    add("--cron", required=True, metavar="EXPR", help="such as '0 2 * * *'")
    add("--timezone", metavar="ZONE", help="such as Europe/Paris (default: UTC)")
    add("--port", type=_whole, default=4200, help="on loopback (default: 4200; 0 takes a free one)")

    add = command("ingest", "data", "turn a dataset into Parquet shards, with no workspace", "SOURCE", "OUT")
    add("--format", choices=FORMATS, default="auto")
    add("--skip-broken", action="store_true", help="go on without images that are missing or cannot be read")

    add = command("inspect", "data", "describe a stage's output, shards, a generator, a detector or scores", "PATH")
    add("--json", action="store_true")
    add("--html", type=Path, metavar="FILE", help="also write a gallery")

    add = command("export", "data", "write shards as a COCO, YOLO or VOC dataset", "SHARDS", "OUT")
    add("--format", choices=("coco", "yolo", "voc"), required=True)
    add("--add", type=Path, action="append", default=[], metavar="SHARDS", help="more shards to mix in")

    add = command("generate", "models", "draw images for your own layouts")
    add("checkpoint", metavar="CHECKPOINT", help="a generator's folder, or a released one's name on Hugging Face")
    add("layouts", type=Path, metavar="LAYOUTS.json")
    add("out", type=Path, metavar="OUT")
    add("--seed", type=_whole, default=0)
    add("--sampler", choices=("plms", "dpm", "ddim"), help="these three default to the checkpoint's")
    add("--steps", type=_whole)
    add("--guidance", type=float)
    add("--batch", type=_whole, default=4)

    add = command("detect", "models", "run a trained detector on a folder of images", "CHECKPOINT", "IMAGES", "OUT")
    add("--least-score", type=float, default=0.3, help="of the detections that overlays show (default: 0.3)")
    add("--boxes", type=_whole, help="DiffusionDet's boxes (default: as in training)")
    add("--steps", type=_whole, help="DiffusionDet's steps (default: 1)")

    add = command("evaluate", "scores", "score detections against COCO or LVIS ground truth", "TRUTH", "DETECTIONS")
    add("--json", action="store_true")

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
    if args.command == "stage" and warm.ADDRESS in os.environ:
        return warm.forward(["geodiffusion", *words])
    prepare_environment()
    if argv is None:
        signal.signal(signal.SIGTERM, _interrupt)
    try:
        return getattr(importlib.import_module(f"flows.commands.{args.module}"), args.command)(args) or 0
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    except OSError as error:  # The flow tries a stage again after a fault, and not after an error.
        print(f"{'fault' if args.command == 'stage' else 'error'}: {error}", file=sys.stderr)
    except BaseException as error:
        if not isinstance(error, KeyboardInterrupt) and type(error).__name__ != "TerminationSignal":  # Prefect's.
            raise
        print("Interrupted. The same command carries on from here.", file=sys.stderr)
        return 130
    return 2
