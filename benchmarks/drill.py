"""The fault drill: kill a small run at seeded random moments, and compare what it ends with to an unbroken run."""

import argparse
import contextlib
import os
import random
import signal
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from detection.base.files import read_json
from flows.environment import prepare_environment
from flows.workspace.home import create
from flows.workspace.params_file import edited, parse_setting
from tasks.engine.digests import folder_digest

SETTINGS = ["finetune.steps=40", "layouts.per_shard=2", "runtime.checkpoint_seconds=0.2", "runtime.threads=1"]
SETTINGS += [f"{name}.train.steps=40" for name in ("faster_rcnn", "diffusiondet", "judge")]
FAULTS = {
    "kill -9 of everything": (os.killpg, signal.SIGKILL),
    "kill -9 of the flow": (os.kill, signal.SIGKILL),
    "Ctrl-C": (os.killpg, signal.SIGINT),
    "SIGTERM": (os.killpg, signal.SIGTERM),
}
LONGEST_WAIT = 6.0


def _workspace(folder: Path, settings: Sequence[str]) -> Path:
    create(folder, "smoke", None)
    text, _ = edited(folder / "params.yaml", list(map(parse_setting, [*SETTINGS, *settings])))
    (folder / "params.yaml").write_text(text)
    return folder


def _finish(folder: Path) -> dict[str, str]:
    """Digests of every output, read from the files. The report's own files quote hours, apart from its scores."""
    done = subprocess.run(["geodiffusion", "run"], cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stdout + done.stderr)
    outputs = [path.parent for path in folder.glob("artifacts/**/summary.json") if ".incoming" not in path.parts]
    kept = [path for path in outputs if not read_json(path / "summary.json")["stage"].startswith("report")]
    scores = {name: (folder / "artifacts/report" / name).read_text() for name in ("results.csv", "fidelity.csv")}
    return {str(path.relative_to(folder)): folder_digest(path) for path in kept} | scores


def _own_session() -> None:
    os.setsid()
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # A shell's background jobs ignore it, and so would the run.


def _interrupt(folder: Path, rng: random.Random) -> str | None:
    """One fault, mostly while stages run and sometimes during start-up. None if the run finished first."""
    name, began, log = rng.choice(list(FAULTS)), time.time(), folder.with_suffix(".log")
    with (
        log.open("w") as file,
        subprocess.Popen(["geodiffusion", "run"], cwd=folder, stdout=file, stderr=file, preexec_fn=_own_session) as run,
    ):
        after_start = rng.random() < 0.85
        while (
            after_start
            and run.poll() is None
            and not any(p.stat().st_mtime > began for p in folder.glob(".geodiffusion/logs/*.log"))
        ):
            time.sleep(0.05)
        with contextlib.suppress(subprocess.TimeoutExpired):
            if run.wait(rng.uniform(0.3, LONGEST_WAIT)):
                raise RuntimeError(log.read_text())
            return None
        send, number = FAULTS[name]
        send(run.pid, number)
    return name if run.returncode else None


def drill(root: Path, kills: int, seed: int, settings: Sequence[str] = ()) -> dict[str, int]:
    """A run that finishes early is compared, and a new one takes the remaining faults."""
    expected, rng, faults, runs = (
        _finish(_workspace(root / "unbroken", settings)),
        random.Random(seed),
        Counter[str](),
        0,
    )
    while faults.total() < kills:
        folder, runs = _workspace(root / f"broken-{runs}", settings), runs + 1
        while faults.total() < kills and (fault := _interrupt(folder, rng)):
            faults[fault] += 1
        found = _finish(folder)
        if differing := [name for name in expected.keys() | found.keys() if expected.get(name) != found.get(name)]:
            raise AssertionError(f"after {dict(faults)}, these differ from the unbroken run's: {differing}")
    return {"kills": faults.total(), "runs": runs, "outputs compared": len(expected), **faults}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    prepare_environment()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        print("Equal to the unbroken run:", drill(Path(scratch), args.kills, args.seed))
