"""Timing and memory, and the form of a result."""

import json
import os
import resource
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tasks.engine.progress import timed

TABLE = "GEODIFFUSION_BENCHMARK_TABLE"


def peak_gb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def measured(words: Sequence[str | Path], folder: Path | None = None) -> tuple[float, float]:
    """A command's seconds, and its peak memory in GB."""
    # A child's peak starts from its parent's size, so a small process stands between.
    between = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True, stdout=s.DEVNULL)"
    script = f"{between}; print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    seconds, peak = timed(lambda: subprocess.check_output([sys.executable, "-S", "-c", script, *words], cwd=folder))
    return seconds, int(peak) * 1024 / 1e9


def show(name: str, **figures: Any) -> None:
    rounded = {key: float(f"{value:.4g}") if isinstance(value, float) else value for key, value in figures.items()}
    print(f"{name}: {json.dumps(rounded, ensure_ascii=False)}", flush=True)


def goal(work: str, against: str, wanted: str, found: str, is_met: bool) -> None:
    """A row of the table that `python -m benchmarks` ends with."""
    row = f"| {work} | {against} | {wanted} | {found}{'' if is_met else ': **missed**'} |"
    print(row, flush=True)
    if path := os.environ.get(TABLE):
        with open(path, "a", encoding="utf-8") as file:
            print(row, file=file)


def speed_goal(work: str, against: str, wanted: float, ratio: float, also: str = "", holds: bool = True) -> None:
    goal(work, against, f"{wanted:g}×", f"{ratio:.{1 if ratio > 3 else 2}f}×{also}", ratio >= wanted and holds)
