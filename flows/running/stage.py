"""The process that DVC starts for one stage."""

import argparse
import os
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from detection.base.errors import InputError
from detection.base.files import read_json, write_json
from flows.disk import explain
from flows.environment import END_WITH_STDIN, OUTCOME
from tasks.engine.signals import stop_on_signals, stop_when_closed
from tasks.graph import AXES, STAGES, Job
from tasks.params import load_params


@dataclass(frozen=True)
class Outcome:
    """What a stage tells the flow, in a file. There is none if DVC did not run the stage."""

    state: Literal["started", "done", "refused", "failed"]
    """`refused` is for bad input, on which another try would fail in the same way."""
    cause: str = ""

    def write(self) -> None:
        if path := os.environ.get(OUTCOME):
            write_json(Path(path), asdict(self))

    @classmethod
    def read(cls, path: Path) -> "Outcome | None":
        return cls(**read_json(path)) if path.exists() else None


def job_from(args: argparse.Namespace) -> Job:
    if args.kind not in STAGES:
        raise InputError(f"there is no kind of stage named {args.kind}")
    return Job(args.kind, *(getattr(args, axis) for axis in AXES))


def _run(job: Job, workspace: Path) -> None:
    if job.kind != "stamp":
        from tasks.engine.execute import execute

        execute(job, workspace)
        return
    from flows.workspace.dvc_file import check_for_dvc
    from tasks.engine.stamps import write_stamps

    check_for_dvc(Path(), params := load_params(Path()))
    write_stamps(params, workspace)


def run_stage(job: Job) -> None:
    stop_on_signals()
    if os.environ.get(END_WITH_STDIN):
        stop_when_closed(0)
    # Under `dvc exp run --temp` the current folder is a copy that will be thrown away.
    workspace = Path(os.environ.get("DVC_ROOT", ".")).resolve()
    Outcome("started").write()
    try:
        _run(job, workspace)
    except Exception as error:
        with suppress(OSError):  # On a full disk, the flow finds the cause for itself.
            if isinstance(error, InputError):
                Outcome("refused", str(error)).write()
            else:
                first_line = str(error).strip().partition("\n")[0]
                Outcome("failed", explain(error, workspace) or f"{type(error).__name__}: {first_line}").write()
        raise
    Outcome("done").write()
