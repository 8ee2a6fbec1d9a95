"""The process that DVC starts for one stage."""

import argparse
import os
import threading
from pathlib import Path

from detection.data.errors import InputError
from flows.environment import END_WITH_STDIN
from tasks.execute import execute
from tasks.jobs import SETTINGS_READ, Job
from tasks.params import load_params
from tasks.stamp import write_stamps


def job_from(args: argparse.Namespace) -> Job:
    if args.kind not in ("stamp", *SETTINGS_READ):
        raise InputError(f"there is no kind of stage named {args.kind}")
    return Job(args.kind, args.detector, args.arm, args.budget, args.draw, args.seed)


def _end_with_stdin() -> None:
    os.read(0, 1)
    os._exit(1)  # Everything is written by rename, so there is nothing to tidy.


def run_stage(job: Job) -> None:
    if os.environ.get(END_WITH_STDIN):
        threading.Thread(target=_end_with_stdin, daemon=True).start()
    # Under `dvc exp run --temp` the current folder is a copy that will be thrown away.
    workspace = Path(os.environ.get("DVC_ROOT", ".")).resolve()
    if job.kind == "stamp":
        write_stamps(load_params(Path()), workspace)
    else:
        execute(job, workspace)
