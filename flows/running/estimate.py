"""`status --estimate`: hours and disk for the stale stages, on this hardware."""

import contextlib
import os
import shutil
import sys
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from flows.running.gpus import usable_gpus
from flows.running.staleness import Planned
from tasks.engine.progress import duration
from tasks.graph import Job
from tasks.params import load_params

START_SECONDS = 1.0
SECONDS_PER_PLANNED_STAGE = 0.035
"""What DVC adds to each stage. It reads and writes the whole graph, so that grows with the experiment."""


def estimate(workspace: Path, stale: Sequence[Planned], planned: int) -> dict[str, Any]:
    """Each stage is put on the first lane that is free once those before it are done."""
    params = load_params(workspace)
    gpus = usable_gpus(params.runtime)
    runtime = params.runtime
    lanes = [0.0] * (min(runtime.jobs, len(gpus) // runtime.processes) if gpus else runtime.jobs)
    ends = dict[str, float]()
    kinds = defaultdict[str, float](float)
    disk = 0.0
    if stale:
        os.environ.update(runtime.thread_environment, **({"CUDA_VISIBLE_DEVICES": gpus[0]} if gpus else {}))
        from tasks.planning.estimate import Cost, Estimator

        with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(sys.stderr):
            jobs = {stage.job for stage in stale}
            estimator = Estimator(params, workspace, Path(scratch), ingested=Job("ingest") not in jobs)
            twins = {job for job in jobs if job and job.twin and job.twin in jobs and job.slug > job.twin.slug}
            costs = {s.name: estimator.cost(s.job) if s.job and s.job not in twins else Cost() for s in stale}
        todo = list(stale)
        while todo:
            starts = {
                s: max([min(lanes), *(ends[name] for name in s.after & costs.keys())])
                for s in todo
                if s.after & costs.keys() <= ends.keys()
            }
            todo.remove(stage := min(starts, key=lambda s: (starts[s], -costs[s.name].seconds)))
            seconds = costs[stage.name].seconds + START_SECONDS + SECONDS_PER_PLANNED_STAGE * planned
            ends[stage.name] = lanes[lanes.index(min(lanes))] = starts[stage] + seconds
            kinds[stage.name.split("@")[0]] += seconds
            disk += 2 * costs[stage.name].bytes  # Once in artifacts/, and once in DVC's cache.
    return {
        "hours": max(lanes) / 3600,
        "side_by_side": len(lanes),
        "stage_hours": {kind: seconds / 3600 for kind, seconds in kinds.items()},
        "disk_gb": disk / 1e9,
        "free_gb": shutil.disk_usage(workspace).free / 1e9,
    }


def estimate_lines(figures: dict[str, Any]) -> list[str]:
    return [
        *(f"  {kind:<14}{duration(hours * 3600):>18}" for kind, hours in figures["stage_hours"].items()),
        f"About {figures['hours']:.3g} hours ({duration(figures['hours'] * 3600)}), "
        f"{figures['side_by_side']} stages at a time, and {figures['disk_gb']:.3g} GB of disk "
        f"({figures['free_gb']:.0f} GB free).",
    ]
