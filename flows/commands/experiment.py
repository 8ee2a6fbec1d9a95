"""The commands of a workspace."""

import json
import sys
from argparse import Namespace

from detection.base.errors import InputError


def init(args: Namespace) -> None:
    from flows.running.gpus import usable_gpus
    from flows.workspace.home import create
    from flows.workspace.presets import PLANNED
    from tasks.engine.runtime import Runtime

    preset = args.preset or ("gpu" if args.data and usable_gpus(Runtime()) else "cpu")
    if args.hours and preset not in PLANNED:
        raise InputError(f"--hours: the {preset} preset is not planned, so it takes as long as it takes")

    if len(dict(args.synthetic)) < len(args.synthetic):
        raise InputError("--synthetic: two sources have the same name")

    def first_plan() -> None:
        from flows.running.planning import plan_workspace
        from flows.workspace.plan_file import PlanRecord

        PlanRecord(preset=preset, hours=args.hours).write(args.dir)
        try:
            print(*plan_workspace(args.dir.resolve()).lines(), sep="\n")
        except InputError as error:  # The remedy is often a key of params.yaml, so the workspace must stay.
            print(f"Not planned yet: {error}\nPut that right. `geodiffusion plan` or the first run then plans it.")

    create(args.dir, preset, args.data, first_plan if preset in PLANNED else lambda: None, dict(args.synthetic))
    print(f"Made the workspace {args.dir}. Its settings are in params.yaml; start it there with `geodiffusion run`.")


def plan(args: Namespace) -> None:
    from flows.running.planning import plan_workspace
    from flows.workspace.home import enter, only_run

    with only_run(workspace := enter()):
        outcome = plan_workspace(workspace, args.hours)
    print(json.dumps(outcome.as_data()) if args.json else "\n".join(outcome.lines()))


def run(args: Namespace) -> int:
    from flows.running.run import run
    from flows.workspace.home import enter

    failures = run(enter(), args.stage, args.set, args.rehearsal)
    sys.stderr.writelines(f"error: {line}\n" for line in failures)
    return int(bool(failures))


def status(args: Namespace) -> None:
    from flows.running.staleness import make_plan
    from flows.workspace.home import enter

    stages = make_plan(workspace := enter(), "report")
    stale = [stage for stage in stages if stage.stale]
    cached = [stage.name for stage in stages if not stage.stale]
    reasons = {stage.name: stage.why for stage in stale}
    about: dict[str, object] = {"stale": list(reasons), "cached": cached, "reasons": reasons}
    width = max(map(len, reasons), default=0)
    lines = [f"stale  {name:<{width}}  {why}" for name, why in reasons.items()]
    lines.append(f"{len(stale)} stale, {len(cached)} cached")
    if args.estimate:
        from flows.running.estimate import estimate, estimate_lines

        about["estimate"] = figures = estimate(workspace, stale, len(stages))
        lines += estimate_lines(figures)
    print(json.dumps(about) if args.json else "\n".join(lines))


def upgrade(args: Namespace) -> None:
    from flows.messages import say
    from flows.workspace.home import enter
    from flows.workspace.upgrade import upgrade

    upgrade(enter(), args.keep, args.dry_run, say)


def serve(args: Namespace) -> None:
    from flows.running.schedule import serve
    from flows.workspace.home import enter

    serve(enter(), args.cron, args.timezone, min(args.port, 65535))


def stage(args: Namespace) -> None:
    from flows.running.stage import job_from, run_stage

    run_stage(job_from(args))
