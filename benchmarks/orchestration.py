"""What the command, Prefect and DVC cost: in the demo, in a run with nothing stale, and for `--help`."""

import json
import sqlite3
import subprocess
import tempfile
from datetime import datetime
from pathlib import Path
from statistics import median

from benchmarks.measure import measured, show
from detection.base.files import read_json
from flows.environment import prepare_environment
from flows.workspace.home import create
from tasks.params import load_params


def _demo(folder: Path) -> None:
    """Overhead is the time before the first stage and after the last, and each stage's time outside its own work."""
    create(folder, "demo", None)
    seconds, _ = measured(["geodiffusion", "run"], folder)
    with sqlite3.connect(folder / ".geodiffusion/prefect/prefect.db") as database:
        spans = [
            list(map(datetime.fromisoformat, row))
            for row in database.execute("select start_time, end_time from task_run")
        ]
    work = sum(read_json(path)["seconds"] for path in (folder / "artifacts/records").iterdir())
    outside = seconds - (max(end for _, end in spans) - min(start for start, _ in spans)).total_seconds()
    around = (sum((end - start).total_seconds() for start, end in spans) - work) / load_params(folder).runtime.jobs
    show("demo", seconds=seconds, overhead_share=(outside + around) / seconds)
    print((folder / "artifacts/report/curves.csv").read_text(), (folder / "artifacts/report/fidelity.csv").read_text())


def _nothing_stale(folder: Path) -> None:
    create(folder, "smoke", None)
    measured(["geodiffusion", "run", "--set", "budgets=[20,40,60,80,100]"], folder)
    seconds = median(measured(["geodiffusion", "run"], folder)[0] for _ in range(3))
    status = json.loads(subprocess.check_output(["geodiffusion", "status", "--json"], cwd=folder))
    show("nothing stale", stale=len(status["stale"]), cached=len(status["cached"]), seconds=seconds)


def main() -> None:
    prepare_environment()
    show("--help", seconds=median(measured(["geodiffusion", "--help"])[0] for _ in range(9)))
    with tempfile.TemporaryDirectory() as scratch:
        _nothing_stale(Path(scratch, "many"))
        _demo(Path(scratch, "demo"))


if __name__ == "__main__":
    main()
