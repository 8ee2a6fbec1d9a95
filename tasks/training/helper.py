"""The process that `tasks.training.distributed` starts for each rank after the first."""

import importlib
import json
import sys
from pathlib import Path

from detection.base.errors import InputError
from tasks.engine.context import context_for
from tasks.engine.signals import ignore_signals, stop_when_closed
from tasks.graph import Job
from tasks.params import load_params
from tasks.training.distributed import join


def main(job: str, workspace: str, scratch: str, rank: str) -> None:
    ignore_signals()
    stop_when_closed(0)
    work = context_for(Job(**json.loads(job)), load_params(Path()), Path(workspace), Path(scratch))
    join(work, int(rank))
    try:
        importlib.import_module(f"tasks.stages.{work.job.kind}").run(work)
    except InputError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main(*sys.argv[1:])
