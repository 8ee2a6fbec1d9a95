"""Run one stage through DVC, on this machine, as a child process that ends when the flow does."""

import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from flows.environment import END_WITH_STDIN, OUTCOME, prepare_environment
from flows.running import fork_server
from flows.running.stage import Outcome
from tasks.engine.scratch import STATE


class StageFailed(Exception):
    """Its message is the cause, and where the log is."""


class BadInput(StageFailed):
    """Another try would fail in the same way."""


@dataclass(frozen=True)
class Run:
    """What a stage needs to know of its run, wherever it is placed."""

    workspace: Path
    alive: Path
    """A file that the flow keeps locked for as long as it wants stages to run."""
    fork_address: str | None = None

    def is_over(self) -> bool:
        with suppress(Timeout), FileLock(self.alive).acquire(blocking=False):
            return True
        return False


@contextmanager
def _lifeline(run: Run) -> Iterator[int]:
    """A pipe that closes when the run is over, or when this process dies."""
    (read_end, write_end) = os.pipe()
    done = threading.Event()

    def watch() -> None:
        while not done.wait(0.25) and not run.is_over():
            pass
        os.close(write_end)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield read_end
    finally:
        done.set()
        os.close(read_end)


def _failure(outcome: Outcome | None, last_line: str, log: Path) -> StageFailed:
    """If no stage of ours failed, then DVC or a stage of the user's did, and only its last line tells why."""
    if outcome is None or outcome.state == "done":
        return StageFailed(f"{last_line} (log: {log})")
    cause = outcome.cause or "its process was ended, perhaps for lack of memory"
    return (BadInput if outcome.state == "refused" else StageFailed)(f"{cause} (log: {log})")


def repro(name: str, run: Run, gpus: Sequence[str], heard: Callable[[str], None], force: bool = False) -> bool:
    """`heard` gets each line of output. Returns whether a stage of ours ran, which DVC spares it if it can."""
    if run.is_over():
        raise BadInput("the run has ended")
    prepare_environment()  # A Dask worker was not started by our command.
    log = run.workspace / STATE / "logs" / f"{name.replace('/', '-')}.log"
    log.parent.mkdir(parents=True, exist_ok=True)
    (told := log.with_name(f".{log.stem}.outcome")).unlink(missing_ok=True)
    last_line = "no output"
    command = ["dvc", "--wait-for-lock", "repro", "--single-item", *["--force"] * force, name]
    environment = {**os.environ, END_WITH_STDIN: "1", OUTCOME: str(told), "DVC_ROOT": str(run.workspace)}
    environment["SHELL"] = "/bin/sh"  # Cron's user may have no login shell.
    if gpus:
        environment["CUDA_VISIBLE_DEVICES"] = ",".join(gpus)
    if run.fork_address:
        command = [sys.executable, "-P", "-m", fork_server.__name__, *command]
        environment |= {fork_server.ADDRESS: run.fork_address, **fork_server.NO_GPU}
    with (
        log.open("a", encoding="utf-8", buffering=1) as file,
        _lifeline(run) as pipe,
        subprocess.Popen(
            command,
            cwd=run.workspace,
            env=environment,
            stdin=pipe,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        ) as process,
    ):
        for line in filter(str.strip, process.stdout or ()):
            with suppress(OSError):  # A full disk: the stage itself will say so.
                file.write(line)
            heard(last_line := line.rstrip())
    outcome = Outcome.read(told)
    if process.returncode:
        raise BadInput("the run has ended") if run.is_over() else _failure(outcome, last_line, log)
    return outcome is not None
