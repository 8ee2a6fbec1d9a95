"""The Prefect flow: one task for each stale stage. DVC's cache is the only cache."""

import json
import re
import textwrap
import time
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from queue import SimpleQueue
from typing import Any

from prefect import flow, get_run_logger, task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE
from prefect.task_runners import ThreadPoolTaskRunner

from detection.base.errors import InputError
from detection.base.files import read_json
from flows.messages import counts, say
from flows.running.checks import check_splits, settings_changed
from flows.running.gpus import Pool
from flows.running.repro import BadInput, Run, repro
from flows.running.staleness import Planned
from flows.workspace.dvc_adapter import purge_damaged
from tasks.engine.integrity import is_whole
from tasks.engine.progress import PREFIX, duration
from tasks.engine.runtime import Runtime
from tasks.engine.scratch import clear_scratch
from tasks.params import Params

URGENCY = ("stamp", "ingest", "split", "encode", "finetune", "judge", "sample", "audit", "train", "fidelity")
"""Of the stages that are ready, those at the head of the longest chains start first."""
RETRY_SECONDS = [2.0, 30.0, 300.0]


class RunFailed(Exception):
    """Its message names each stage that failed."""


def _may_pass(_task: Any, _run: Any, state: Any) -> bool:
    return not isinstance(state.result(raise_on_failure=False), BadInput)


def run_stage(stage: Planned, run: Run, gpus: list[str]) -> str:
    """Returns the stage's summary in a line."""
    logger = get_run_logger()

    def heard(line: str) -> None:
        logger.info("%s", line)
        if line.startswith(PREFIX):
            say(f"        {stage.name}: {line.removeprefix(PREFIX)}")

    repro(stage.name, run, gpus, heard)
    if not stage.job or stage.job.kind == "stamp":
        return ""
    if not is_whole(stage.job, run.workspace, run.workspace):
        say(f"        {stage.name}: its stored output is damaged, so it is made again")
        purge_damaged(run.workspace, stage.name)
        repro(stage.name, run, gpus, heard, force=True)
    clear_scratch(run.workspace, stage.job)
    summary = read_json(run.workspace / stage.job.output / "summary.json")
    as_code = textwrap.indent(json.dumps(summary, indent=2, ensure_ascii=False)[:50_000], "    ")
    create_markdown_artifact(as_code, re.sub(r"[^a-z0-9]+", "-", stage.name.lower()), stage.name)
    return counts(summary)


def _waits(stages: Sequence[Planned]) -> dict[str, set[str]]:
    """What each stage waits for. Of two twins, one waits, and then finds its work done."""
    names = {stage.job: stage.name for stage in stages}
    waits = {stage.name: set(stage.after) & {other.name for other in stages} for stage in stages}
    for stage in stages:
        if stage.job and stage.job.arm == "full" and stage.job.twin and stage.job.twin in names:
            waits[stage.name].add(names[stage.job.twin])
    return waits


def _urgency(stage: Planned) -> int:
    return URGENCY.index(stage.job.kind) if stage.job and stage.job.kind in URGENCY else len(URGENCY)


def _runner(runtime: Runtime) -> Any:
    if not runtime.dask:
        return ThreadPoolTaskRunner(max_workers=runtime.jobs)
    from prefect_dask import DaskTaskRunner

    return DaskTaskRunner(address=runtime.dask)


def _schedule(stages: Sequence[Planned], run: Run, params: Params, pool: Pool) -> list[str]:
    """Submit each stage once it is ready and has its GPUs: a task that waited inside Prefect would hold a worker."""
    runtime = params.runtime
    delays = [RETRY_SECONDS[min(at, len(RETRY_SECONDS) - 1)] for at in range(min(runtime.retries, 50))]
    retrying = task(
        run_stage,
        name="stage",
        task_run_name="{stage.name}",
        cache_policy=NO_CACHE,
        persist_result=False,
        retries=len(delays),
        retry_delay_seconds=delays or None,
        retry_condition_fn=_may_pass,
    )
    waits, todo, done, failures = _waits(stages), sorted(stages, key=_urgency), dict[str, Any](), list[str]()
    running, finished = dict[str, tuple[Any, list[str], float]](), SimpleQueue[str]()
    stopping: str | None = None
    while True:
        if not stopping and (stopping := settings_changed(params, run.workspace)):
            failures.append(stopping)
            todo.clear()
        for stage in [stage for stage in todo if waits[stage.name] <= done.keys()]:
            if len(running) == runtime.jobs or (gpus := pool.take(stage.job)) is None:
                break  # Smaller stages do not jump the queue, or one that spans GPUs might wait for ever.
            todo.remove(stage)
            before = [] if runtime.dask else [done[name] for name in waits[stage.name]]
            future: Any = retrying.submit(stage, run, gpus, wait_for=before)
            running[stage.name] = (future, gpus, time.monotonic())
            future.wrapped_future.add_done_callback(lambda _, name=stage.name: finished.put(name))
        if not running:
            return failures
        future, gpus, began = running.pop(name := finished.get())
        pool.give_back(gpus)
        try:
            outcome = future.result()
            if name == "ingest":
                check_splits(params)
        except Exception as error:
            failures.append(str(error) if isinstance(error, InputError) else f"{name} failed: {error}")
            say(f"        {name} failed")
        else:
            done[name], took = future, duration(time.monotonic() - began)
            say(f"{f'[{len(done)}/{len(stages)}]':<7} {name} done in {took}" + (f": {outcome}" if outcome else ""))
        if runtime.dask:
            future.wrapped_future.release()  # Or Dask would run the stage again if its worker died later.


_BODY = ContextVar[Callable[[], None]]("body")


def _experiment() -> None:
    """Dask pickles the flow with each task, so this can hold no lock, as a closure or as a parameter."""
    _BODY.get()()


def run_flow(
    stages: Sequence[Planned],
    run: Run,
    params: Params,
    pool: Pool,
    stop: Callable[[], None],
) -> None:
    """A stage that fails holds back only those that need it. `stop` makes any that still run save and end."""

    def body() -> None:
        try:
            if failures := _schedule(stages, run, params, pool):
                raise RunFailed("\n".join(failures))
        finally:
            stop()

    _BODY.set(body)
    flow(_experiment, name="experiment", task_runner=_runner(params.runtime), persist_result=False)()
