"""Progress as whole lines, which stay readable when stages run side by side or write to a log."""

import os
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any

PREFIX = "progress: "
EVERY_SECONDS = 20


def duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    """A call's seconds, and its result."""
    began = time.perf_counter()
    result = work()
    return time.perf_counter() - began, result


class Progress:
    """Call it with the count done so far. `start` is what an earlier, interrupted run did."""

    def __init__(self, unit: str, total: int, start: int = 0) -> None:
        self._unit = unit
        self._total = total
        self._start = start
        self._began = self._shown = time.monotonic()
        self._silent = os.environ.get("LOCAL_RANK", "0") != "0"
        if start and not self._silent:
            print(f"{PREFIX}resuming after {start}/{total} {unit}", flush=True)

    def __call__(self, done: int, note: str = "") -> None:
        now = time.monotonic()
        if now - self._shown >= EVERY_SECONDS and done > self._start and not self._silent:
            self._shown = now
            left = (now - self._began) / (done - self._start) * (self._total - done)
            print(f"{PREFIX}{done}/{self._total} {self._unit}{note}, {duration(left)} left", flush=True)
