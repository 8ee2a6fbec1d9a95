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
