"""The Prefect flow: one task for each stale stage. DVC's cache is the only cache."""

import json
import re
import textwrap
import time
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import partial
from queue import SimpleQueue
from typing import Any

from prefect import flow, get_run_logger, task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE
from prefect.task_runners import ThreadPoolTaskRunner

from detection.base.errors import InputError
from detection.base.files import read_json
from flows.messages import counts, say
from flows.running.checks import check_outcome, settings_changed
from flows.running.gpus import Pool
from flows.running.prefect_adapter import release, when_done
from flows.running.repro import BadInput, Run, repro
from flows.running.staleness import Planned
from flows.workspace.dvc_adapter import open_pipeline
from tasks.engine.digests import is_whole
from tasks.engine.progress import PREFIX, duration
from tasks.engine.runtime import Runtime
from tasks.engine.scratch import clear_scratch
from tasks.params import Params

RETRY_SECONDS = [2.0, 30.0, 300.0]


class RunFailed(Exception):
    """Its message names each stage that failed."""


def _may_pass(_task: Any, _run: Any, state: Any) -> bool:
    return not isinstance(state.result(raise_on_failure=False), BadInput)


def run_stage(stage: Planned, run: Run, gpus: list[str]) -> str:
    """Returns what became of the stage, in words that follow its name."""
    logger = get_run_logger()
    began = time.monotonic()
    job = stage.job

    def heard(line: str) -> None:
        logger.info("%s", line)
        if line.startswith(PREFIX):
            say(f"        {stage.name}: {line.removeprefix(PREFIX)}")

    ran = repro(stage.name, run, gpus, heard)
    if not job or job.kind == "stamp":
        return f"{'done in' if job else 'is up to date after'} {duration(time.monotonic() - began)}"
    if not is_whole(job, run.workspace, run.workspace):
        say(f"        {stage.name}: its stored output is damaged, so it is made again")
        with open_pipeline(run.workspace) as pipeline:
            pipeline.purge_damaged(stage.name)
        ran = repro(stage.name, run, gpus, heard, force=True)
    clear_scratch(run.workspace, job)
    summary = read_json(run.workspace / job.output / "summary.json")
    as_code = textwrap.indent(json.dumps(summary, indent=2, ensure_ascii=False)[:50_000], "    ")
    create_markdown_artifact(as_code, re.sub(r"[^a-z0-9]+", "-", stage.name.lower()), stage.name)
    if not ran:
        return "skipped: its result for these inputs was cached"
    if twin := read_json(run.workspace / job.record).get("same_as"):
        return f"skipped: it is the same work as {twin}"
    return f"done in {duration(time.monotonic() - began)}" + (f": {said}" if (said := counts(summary)) else "")


def _waits(stages: Sequence[Planned]) -> dict[str, set[str]]:
    """What each stage waits for. Of two twins, one waits, and then finds its work done."""
    names = {stage.job: stage.name for stage in stages}
    waits = {stage.name: set(stage.after) & {other.name for other in stages} for stage in stages}
    for name, job in ((stage.name, stage.job) for stage in stages):
        if job and job.twin and job.twin in names and job.arm != "subset":
            waits[name].add(names[job.twin])
    return waits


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
    waits = _waits(stages)
    todo = sorted(stages, key=lambda stage: stage.urgency)
    running: dict[str, tuple[Any, list[str]]] = {}
    done: dict[str, Any] = {}
    failures: list[str] = []
    finished = SimpleQueue[str]()
    while True:
        if todo and (changed := settings_changed(params, run.workspace)):
            failures.append(changed)
            todo.clear()
        for stage in [stage for stage in todo if waits[stage.name] <= done.keys()]:
            if len(running) == runtime.jobs or (gpus := pool.take(stage.job)) is None:
                break  # Smaller stages do not jump the queue, or one that spans GPUs might wait for ever.
            todo.remove(stage)
            direct = waits[stage.name].difference(*(waits[name] for name in waits[stage.name]))
            future = retrying.submit(stage, run, gpus, wait_for=[] if runtime.dask else [done[name] for name in direct])
            running[stage.name] = (future, gpus)
            when_done(future, partial(finished.put, stage.name))
        if not running:
            return failures
        future, gpus = running.pop(name := finished.get())
        pool.give_back(gpus)
        try:
            outcome = future.result()
            check_outcome(next(stage for stage in stages if stage.name == name), stages, params)
        except Exception as error:
            failures.append(str(error) if isinstance(error, InputError) else f"{name} failed: {error}")
            say(f"        {name} failed")
            if name == "trial" or name.startswith("source@"):  # These are quick to put right, and the rest is not.
                todo.clear()
        else:
            done[name] = future
            say(f"{f'[{len(done)}/{len(stages)}]':<7} {name} {outcome}")
        if runtime.dask:
            release(future)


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
