"""The `geodiffusion` command. Each subcommand imports only what it uses."""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path

from detection.data.errors import InputError
from flows.environment import prepare_environment

PRESETS = ("smoke", "cpu", "nuimages")


def _init(args: argparse.Namespace) -> int:
    from flows.workspace import create

    create(args.dir, args.preset, args.data)
    print(f"Made the workspace {args.dir}. Its settings are in params.yaml; start it there with `geodiffusion run`.")
    return 0


def _run(args: argparse.Namespace) -> int:
    from flows.run import run
    from flows.workspace import enter

    return run(enter(), args.stage, args.set)


def _status(args: argparse.Namespace) -> int:
    from flows.plan import make_plan
    from flows.workspace import enter

    stages = make_plan(enter(), "report")
    names = {"stale": [s.name for s in stages if s.stale], "cached": [s.name for s in stages if not s.stale]}
    lines = [
        *(f"stale  {name}" for name in names["stale"]),
        f"{len(names['stale'])} stale, {len(names['cached'])} cached",
    ]
    print(json.dumps(names) if args.json else "\n".join(lines))
    return 0


def _ingest(args: argparse.Namespace) -> int:
    from flows.standalone import ingest_folder

    ingest_folder(args.source, args.out, args.format)
    return 0


def _stage(args: argparse.Namespace) -> int:
    from flows.stage import job_from, run_stage

    run_stage(job_from(args))
    return 0


def parser() -> argparse.ArgumentParser:
    main = argparse.ArgumentParser(
        prog="geodiffusion", description="Make training images for object detectors, and measure whether they help."
    )
    commands = main.add_subparsers(required=True, metavar="COMMAND")

    init = commands.add_parser("init", help="make a workspace: git, DVC, dvc.yaml and params.yaml")
    init.add_argument("dir", type=Path, metavar="DIR")
    init.add_argument("--preset", choices=PRESETS, default="cpu", help="the starting settings (default: cpu)")
    init.add_argument("--data", type=Path, metavar="PATH", help="a dataset's folder (default: drawn street scenes)")
    init.set_defaults(command=_init)

    run = commands.add_parser("run", help="run what is stale in this workspace")
    run.add_argument("stage", nargs="?", default="report", metavar="STAGE", help="stop at this stage or kind of stage")
    run.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="change params.yaml first")
    run.set_defaults(command=_run)

    status = commands.add_parser("status", help="list the stages that a run would compute")
    status.add_argument("--json", action="store_true", help='print {"stale": [names], "cached": [names]}')
    status.set_defaults(command=_status)

    ingest = commands.add_parser("ingest", help="turn a dataset into Parquet shards, with no workspace")
    ingest.add_argument("source", type=Path, metavar="SOURCE")
    ingest.add_argument("out", type=Path, metavar="OUT")
    ingest.add_argument("--format", choices=("auto", "nuimages", "coco", "voc", "yolo"), default="auto")
    ingest.set_defaults(command=_ingest)

    stage = commands.add_parser("stage", description="Run one stage. dvc.yaml calls this; you need not.")
    stage.add_argument("kind")
    for name, kind in (("detector", str), ("arm", str), ("budget", int), ("draw", int), ("seed", int)):
        stage.add_argument(f"--{name}", type=kind)
    stage.set_defaults(command=_stage)
    return main


def main(argv: Sequence[str] | None = None) -> int:
    args = parser().parse_args(argv)
    prepare_environment()
    try:
        return args.command(args)
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("Interrupted. The same command carries on from here.", file=sys.stderr)
        return 130
