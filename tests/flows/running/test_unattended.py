"""Schedules, Dask, the wheel and the fault drill, each for real and on loopback."""

import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import sysconfig
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest
from commands import command, rows, small_workspace, wait_for

from benchmarks.drill import drill
from detection.base.files import read_json
from flows.running.gpus import Pool, idle_gpus
from tasks.graph import Job

pytestmark = pytest.mark.slow
CHECKOUT = Path(__file__).parents[3]
LEAST = ("arms=[real]", "detectors=[faster_rcnn]")


@contextmanager
def started(folder, log, *words):
    with (
        log.open("w") as file,
        subprocess.Popen(words, cwd=folder, stdout=file, stderr=file, start_new_session=True) as process,
    ):
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            print(log.read_text())


def test_scheduled_ticks_run_what_is_stale_and_never_overlap(tmp_path):
    folder, log = small_workspace(tmp_path, *LEAST), tmp_path / "serve.log"
    (folder / "tasks.py").write_text("raise SystemExit('a file of the user shadowed the package')")

    def ticks():
        with sqlite3.connect(folder / ".geodiffusion/prefect/prefect.db") as database:
            done = "deployment_id not null and state_type = 'COMPLETED'"
            return sorted(database.execute(f"select start_time, end_time from flow_run where {done}"))

    with started(folder, log, "geodiffusion", "serve", "--cron", "* * * * * */12", "--port", "0") as server:
        wait_for(lambda: "Nothing to do" in log.read_text() and len(ticks()) >= 2, server, seconds=400)
    assert log.read_text().count("7 stages to run") == 1 and len(rows(folder, "results.csv")) == 1
    assert all(earlier[1] <= later[0] for earlier, later in zip(ticks(), ticks()[1:], strict=False))


def test_a_dask_worker_that_is_killed_mid_stage_loses_nothing(tmp_path):
    import psutil

    folder = small_workspace(
        tmp_path, *LEAST, "faster_rcnn.train.steps=150", "runtime={checkpoint_seconds: 0.3, threads: 1}"
    )
    about, local = (
        tmp_path / "scheduler.json",
        ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"),
    )
    with ExitStack() as running:

        def start(name, *words):
            return running.enter_context(started(folder, tmp_path / f"{name}.log", *words))

        scheduler = start("scheduler", "dask", "scheduler", "--port", "0", "--scheduler-file", about, *local)
        address = wait_for(lambda: about.exists() and about.stat().st_size and read_json(about)["address"], scheduler)
        workers = [start(name, "dask", "worker", address, "--nthreads", "1", "--no-nanny", *local) for name in "ab"]
        run = start("run", "geodiffusion", "run", "train", "--set", f"runtime.dask={address}")
        wait_for(lambda: list(folder.glob(".geodiffusion/scratch/*/checkpoints/*.safetensors")), run)
        [busy] = [worker for worker in workers if psutil.Process(worker.pid).children()]
        os.killpg(busy.pid, signal.SIGKILL)
        assert run.wait(300) == 0
    assert "resuming after" in (folder / ".geodiffusion/logs/train@faster_rcnn-real-50-0-0.log").read_text()
    assert read_json(folder / Job("train", "faster_rcnn", "real", 50, 0, 0).output / "summary.json")["steps"] == 150


def test_the_wheel_runs_outside_the_checkout(tmp_path):
    """Its own environment borrows this one's libraries, but not the checkout. `benchmarks.install` borrows nothing.

    Each stage is a new process here, as on a machine with a GPU.
    """
    source, home = tmp_path / "source", tmp_path / "chez moi é"
    for name in ("flows", "tasks", "geodiffusion", "detection"):
        shutil.copytree(CHECKOUT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(CHECKOUT / name, source)
    pip = (sys.executable, "-m", "pip", "--disable-pip-version-check")
    command(tmp_path, *pip, "wheel", "--no-deps", "--no-build-isolation", "--no-index", source)
    command(tmp_path, sys.executable, "-m", "venv", "--without-pip", home / "env")
    command(
        tmp_path,
        *pip,
        "--python",
        home / "env/bin/python",
        "install",
        "--no-deps",
        "--no-index",
        *tmp_path.glob("*.whl"),
    )
    (next(home.glob("env/lib/*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    assert str(home) in command(home, home / "env/bin/python", "-c", "import flows; print(flows.__file__)")
    installed = home / "env/bin/geodiffusion"
    command(home, installed, "init", "w", "--preset", "smoke")
    assert "The scenes are drawn" in command(
        home / "w", installed, "run", *(f"--set={each}" for each in (*LEAST, "runtime.fork=false"))
    )
    command(home / "w", installed, "inspect", "ingest", "--html", "page.html")


def test_a_short_fault_drill(tmp_path):
    settings = ["detectors=[faster_rcnn]", "arms=[subset]", "data.drawn_images=12", "fidelity.moved=false"]
    assert drill(tmp_path, kills=2, seed=0, settings=[*settings, "judge.train.steps=4"])["kills"] == 2


def test_stages_get_gpus_that_are_free():
    assert idle_gpus("GPU-a, 70000, 80000\nGPU-b, 4, 80000\nGPU-c, 900, 80000\n") == ["GPU-b", "GPU-c"]
    pool = Pool(["a", "b", "c"], processes=2)
    taken = [pool.take(Job(kind)) for kind in ("train", "train", "evaluate", "evaluate", "split")]
    assert taken == [["a", "b"], None, ["c"], None, []]
    pool.give_back(taken[0])
    assert pool.take(Job("sample")) == ["a", "b"] and Pool([], 2).take(Job("train")) == []


@pytest.mark.parametrize(
    "setting, message",
    [("runtime.device=cuda", "shows no GPU"), ("faster_rcnn.mmdet=no_such.py", "no_such.py is neither")],
)
def test_what_cannot_run_is_refused_before_any_stage(setting, message, tmp_path):
    folder = small_workspace(tmp_path, setting)
    assert message in command(folder, "geodiffusion", "run", status=2, env={**os.environ, "CUDA_VISIBLE_DEVICES": ""})
    assert not (folder / "artifacts").exists()
