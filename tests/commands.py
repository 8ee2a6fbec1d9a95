"""Running the real command, for the tests of workspaces."""

import contextlib
import csv
import subprocess
import time

from samples import NAMES, square, write_coco

from detection.base.files import read_json
from flows.running.staleness import make_plan
from flows.workspace.home import create
from flows.workspace.params_file import edited, parse_setting
from tasks.engine.execute import execute, key_of
from tasks.engine.stamps import write_stamps
from tasks.graph import GATHERS, jobs
from tasks.params import load_params


def command(folder, *words, status=0, env=None):
    done = subprocess.run(words, cwd=folder, capture_output=True, text=True, env=env, timeout=400)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def change(folder, *settings):
    (folder / "params.yaml").write_text(edited(folder / "params.yaml", list(map(parse_setting, settings)))[0])


def run_here(folder, target="report"):
    """Run the stages up to one, or to the last of a kind, in this process and with no DVC. Returns those that ran."""
    params, ran = load_params(folder), []
    stages = [(name, job) for name, job in jobs(params).items() if job.kind != "stamp"]
    last = max(at for at, (name, job) in enumerate(stages) if target in (name, job.kind))
    with contextlib.chdir(folder):
        write_stamps(params, folder)
        for _, job in stages[: last + 1]:
            if job.kind in GATHERS or not job.record.exists() or read_json(job.record)["key"] != key_of(job, params):
                execute(job, folder)
                ran.append(job)
    return ran


def stale(folder):
    return {stage.name for stage in make_plan(folder, "report") if stage.stale}


def rows(folder, name):
    return list(csv.DictReader((folder / "artifacts/report" / name).read_text().splitlines()))


def digests(folder):
    """Of every stage but the report's, which quote hours."""
    records = (path for path in (folder / "artifacts/records").iterdir() if not path.name.startswith("report"))
    return {path.stem: read_json(path)["digest"] for path in records}


def small_workspace(root, *settings, names=NAMES):
    for split, count in (("train", 12), ("val", 4)):
        write_coco(root / "data", split, [square(f"{split}{i}", [count, i]) for i in range(count)], names)
    create(root / "w", "smoke", root / "data")
    change(root / "w", "data.path=../data", *settings)
    return root / "w"


def wait_for(found, process, seconds=200):
    deadline = time.monotonic() + seconds
    while not (result := found()):
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.05)
    return result
