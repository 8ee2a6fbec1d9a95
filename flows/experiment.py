"""The Prefect flow: one task for each stale stage. DVC's cache is the only cache."""

from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any

from prefect import flow, task
from prefect.cache_policies import NO_CACHE
from prefect.task_runners import ThreadPoolTaskRunner

from flows.messages import say
from flows.plan import Planned
from flows.repro import Repro

URGENCY = ("stamp", "ingest", "split", "encode", "finetune", "judge", "sample", "train", "fidelity", "evaluate")
"""Of the stages that are ready, those at the head of the longest chains start first."""


class RunFailed(Exception):
    """Its message names each stage that failed."""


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


def run_flow(stages: Sequence[Planned], repro: Repro, jobs: int, after_ingest: Callable[[], None]) -> None:
    """A stage that fails holds back only those that need it."""
    waits, by_name = _waits(stages), {stage.name: stage for stage in stages}

    @task(name="stage", task_run_name="{name}", cache_policy=NO_CACHE, persist_result=False)
    def run_stage(name: str) -> None:
        repro(by_name[name])
        if name == "ingest":
            after_ingest()

    runner: Any = ThreadPoolTaskRunner(max_workers=jobs)

    @flow(name="experiment", task_runner=runner, persist_result=False)
    def experiment() -> None:
        # Only ready stages are submitted: a task that waited inside Prefect would hold a worker.
        todo, done, failures = sorted(stages, key=_urgency), dict[str, Any](), list[str]()
        running: dict[Future[Any], tuple[str, Any]] = {}
        try:
            while True:
                for stage in [stage for stage in todo if waits[stage.name] <= done.keys()][: jobs - len(running)]:
                    todo.remove(stage)
                    future = run_stage.submit(stage.name, wait_for=[done[name] for name in waits[stage.name]])
                    running[future.wrapped_future] = (stage.name, future)
                if not running:
                    break
                for finished in wait(running, return_when=FIRST_COMPLETED).done:
                    name, future = running.pop(finished)
                    outcome = future.result(raise_on_failure=False)
                    if future.state.is_completed():
                        done[name] = future
                    else:
                        failures.append(f"{name} failed: {outcome}")
                        say(f"        {name} failed")
        finally:
            repro.stop()
        if failures:
            raise RunFailed("\n".join(failures))

    experiment()
