"""The commands of a workspace."""

import json
import sys
from argparse import Namespace


def init(args: Namespace) -> None:
    from flows.workspace.home import create

    create(args.dir, args.preset, args.data)
    print(f"Made the workspace {args.dir}. Its settings are in params.yaml; start it there with `geodiffusion run`.")


def run(args: Namespace) -> int:
    from flows.running.run import run
    from flows.workspace.home import enter

    failures = run(enter(), args.stage, args.set)
    sys.stderr.writelines(f"error: {line}\n" for line in failures)
    return int(bool(failures))


def status(args: Namespace) -> None:
    from flows.running.staleness import make_plan
    from flows.workspace.home import enter

    stages = make_plan(workspace := enter(), "report")
    stale, cached = [stage for stage in stages if stage.stale], [stage.name for stage in stages if not stage.stale]
    about: dict[str, object] = {"stale": [stage.name for stage in stale], "cached": cached}
    lines = [*(f"stale  {stage.name}" for stage in stale), f"{len(stale)} stale, {len(cached)} cached"]
    if args.estimate:
        from flows.running.estimate import estimate, estimate_lines

        about["estimate"] = figures = estimate(workspace, stale, len(stages))
        lines += estimate_lines(figures)
    print(json.dumps(about) if args.json else "\n".join(lines))


def serve(args: Namespace) -> None:
    from flows.running.serve import serve
    from flows.workspace.home import enter

    serve(enter(), args.cron, args.timezone, min(args.port, 65535))


def stage(args: Namespace) -> None:
    from flows.running.stage import job_from, run_stage

    run_stage(job_from(args))
