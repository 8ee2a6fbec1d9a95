"""Run stages through DVC, as child processes that end when this one does."""

import os
import subprocess
import time
from collections import deque
from pathlib import Path

from detection.data.files import read_json
from flows.environment import END_WITH_STDIN
from flows.messages import counts, say
from flows.plan import Planned
from tasks.progress import PREFIX, duration
from tasks.scratch import STATE, clear_scratch


class StageFailed(Exception):
    """Its message is the cause, and where the log is."""


def _cause(last_lines: deque[str]) -> str:
    """Our own one-line error; or else what the stage said last; or else what DVC said."""
    ours = [line.removeprefix("error: ") for line in last_lines if line.startswith("error: ")]
    crashed = [
        line for line in last_lines if line[:1].isalpha() and line.split(":")[0].endswith(("Error", "Exception"))
    ]
    return (ours or crashed or list(last_lines) or ["no output"])[-1]


class Repro:
    """A stage waits on a pipe from here, which closes on `stop()`, and also on `kill -9`."""

    def __init__(self, workspace: Path, total: int) -> None:
        self._workspace, self._total, self._finished = workspace, total, list[str]()
        self._read_end, self._write_end = os.pipe()

    def stop(self) -> None:
        os.close(self._write_end)

    def __call__(self, stage: Planned) -> None:
        log, began = self._workspace / STATE / "logs" / f"{stage.name}.log", time.monotonic()
        log.parent.mkdir(parents=True, exist_ok=True)
        last_lines = deque[str](maxlen=40)
        with (
            log.open("w", encoding="utf-8", buffering=1) as file,
            subprocess.Popen(
                ["dvc", "--wait-for-lock", "repro", "--single-item", stage.name],
                cwd=self._workspace,
                env={**os.environ, END_WITH_STDIN: "1", "SHELL": "/bin/sh"},  # Cron's user may have no login shell.
                stdin=self._read_end,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                errors="replace",
            ) as process,
        ):
            for line in process.stdout or ():
                file.write(line)
                if line.startswith(PREFIX):
                    say(f"        {stage.name}: {line.removeprefix(PREFIX).strip()}")
                elif line.strip():
                    last_lines.append(line.rstrip())
        if process.returncode:
            raise StageFailed(f"{_cause(last_lines)} (log: {log})")
        outcome = ""
        if stage.job and stage.job.kind != "stamp":
            clear_scratch(self._workspace, stage.job)
            outcome = counts(read_json(self._workspace / stage.job.output / "summary.json"))
        self._finished.append(stage.name)
        place, took = f"[{len(self._finished)}/{self._total}]", duration(time.monotonic() - began)
        say(f"{place:<7} {stage.name} done in {took}" + (f": {outcome}" if outcome else ""))
