"""`status --estimate`: hours and disk for the stale stages, on this hardware."""

import multiprocessing
import os
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from flows.running.gpus import lanes_for, usable_gpus
from flows.running.staleness import Planned
from tasks.engine.garbage import collect_seldom
from tasks.engine.progress import duration
from tasks.engine.signals import stop_with_parent
from tasks.graph import Job
from tasks.params import Params, load_params
from tasks.planning.costs import Cost, Speed, models_of, stage_costs, wall_seconds
from tasks.planning.preview import Preview, preview

MAX_SIDE_BY_SIDE = 4


def _time_here(
    models: list[str], settings: dict[str, Any], data: Preview, workspace: Path, environment: dict[str, str]
) -> dict[str, Speed]:
    stop_with_parent()
    collect_seldom()
    os.environ.update(environment)
    from tasks.planning.timing import time_models  # Imported here because torch reads the environment as it loads.

    return time_models(models, Params.model_validate(settings), data.budget, workspace)


def measure(jobs: Iterable[Job | None], params: Params, data: Preview, workspace: Path) -> dict[str, Speed]:
    """The speeds that these jobs' costs need. They are timed in new processes, side by side as stages will be."""
    speeds = {"ingest": Speed(data.ingest)}
    if models := sorted({model for job in jobs if job for model in models_of(job)}):
        gpus = usable_gpus(params.runtime)
        environment = params.runtime.thread_environment | ({"CUDA_VISIBLE_DEVICES": gpus[0]} if gpus else {})
        is_large = {"generator", "whole layouts"} & {*models} and (params.generator.base or params.generator.released)
        count = 1 if gpus or is_large else min(params.runtime.jobs, MAX_SIDE_BY_SIDE)
        arguments = (models, params.model_dump(exclude_unset=True), data, workspace, environment)
        with ProcessPoolExecutor(count, multiprocessing.get_context("spawn")) as pool:
            speeds |= [pool.submit(_time_here, *arguments) for _ in range(count)][0].result()
    return speeds


def untimed_lines(params: Params) -> list[str]:
    commands = [name for name in params.detectors if params.kind_of(name).is_command]
    return [f"The command {name} was not timed: Faster R-CNN's speed stands in for it." for name in commands]


def estimate(workspace: Path, stale: Sequence[Planned], planned: int) -> dict[str, Any]:
    params = load_params(workspace)
    lanes = lanes_for(params.runtime, usable_gpus(params.runtime))
    jobs = {stage.name: stage.job for stage in sorted(stale, key=lambda stage: stage.urgency)}
    costs = dict[str, Cost]()
    if stale:
        with tempfile.TemporaryDirectory() as scratch:
            data = preview(params, workspace, Path(scratch), "ingest" not in jobs, lambda _: max(params.budgets))
            costs = stage_costs(jobs, planned, params, data.sizes, measure(jobs.values(), params, data, workspace))
    kinds = defaultdict[str, float](float)
    for name, cost in costs.items():
        kinds[name.split("@")[0]] += cost.seconds
    return {
        "hours": wall_seconds(costs, {stage.name: stage.after for stage in stale}, lanes) / 3600,
        "side_by_side": lanes,
        "notes": untimed_lines(params),
        "stage_hours": {kind: seconds / 3600 for kind, seconds in kinds.items()},
        "disk_gb": 2 * sum(cost.bytes for cost in costs.values()) / 1e9,  # Once in artifacts/, and once in DVC's cache.
        "free_gb": shutil.disk_usage(workspace).free / 1e9,
    }


def estimate_lines(figures: dict[str, Any]) -> list[str]:
    return [
        *(f"  {kind:<14}{duration(hours * 3600):>18}" for kind, hours in figures["stage_hours"].items()),
        f"About {figures['hours']:.3g} hours ({duration(figures['hours'] * 3600)}), "
        f"{figures['side_by_side']} stages at a time, and {figures['disk_gb']:.3g} GB of disk "
        f"({figures['free_gb']:.0f} GB free).",
        *figures["notes"],
    ]
