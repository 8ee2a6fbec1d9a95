"""The process that DVC starts for one stage."""

import argparse
import os
from pathlib import Path

from detection.base.errors import InputError
from flows.environment import END_WITH_STDIN
from tasks.engine.execute import execute
from tasks.engine.signals import stop_on_signals, stop_when_closed
from tasks.engine.stamps import write_stamps
from tasks.graph import SETTINGS_READ, Job
from tasks.params import load_params


def job_from(args: argparse.Namespace) -> Job:
    if args.kind not in ("stamp", *SETTINGS_READ):
        raise InputError(f"there is no kind of stage named {args.kind}")
    return Job(args.kind, args.detector, args.arm, args.budget, args.draw, args.seed)


def run_stage(job: Job) -> None:
    stop_on_signals()
    if os.environ.get(END_WITH_STDIN):
        stop_when_closed(0)
    # Under `dvc exp run --temp` the current folder is a copy that will be thrown away.
    workspace = Path(os.environ.get("DVC_ROOT", ".")).resolve()
    if job.kind == "stamp":
        write_stamps(load_params(Path()), workspace)
    else:
        execute(job, workspace)
