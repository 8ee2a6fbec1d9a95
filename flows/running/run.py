"""`geodiffusion run`: check the settings, plan, and hand what is stale to the flow."""

import secrets
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Literal

from filelock import FileLock

from detection.base.errors import InputError
from detection.base.files import read_json, write_text
from flows.disk import check_room
from flows.messages import closing_words, say
from flows.running.checks import check_outcome, check_precision, check_stale
from flows.running.fork_server import fork_server
from flows.running.gpus import Pool, device_words, usable_gpus
from flows.running.prefect_adapter import prefect_server
from flows.running.rehearsing import DATA_STAGES, LONG_HOURS, has_passed, may_be_long, rehearse
from flows.running.repro import Run
from flows.running.staleness import Planned, check_upgraded, make_plan
from flows.workspace.dvc_adapter import drop_dead_claims, set_aside_torn_lock
from flows.workspace.home import only_run
from flows.workspace.params_file import edited, parse_setting, with_comments
from flows.workspace.plan_file import PlanRecord, claimed, settings_digest
from flows.workspace.schema import comment_of
from tasks.engine.progress import duration
from tasks.engine.scratch import STATE, clear_abandoned, clear_scratch
from tasks.engine.sources import check_sources, data_is_absent
from tasks.graph import ARTIFACTS, Job
from tasks.params import Params, load_params

Rehearsal = Literal["auto", "only", "never"]


def _checked_params(workspace: Path, settings: Sequence[str]) -> Params:
    """`--set` reaches the file only if the result is valid, and the workspace needs no upgrade."""
    path = workspace / "params.yaml"
    check_upgraded(workspace)
    changes = list(map(parse_setting, settings))
    planned = record = PlanRecord.read(workspace)
    if planned:
        record, changes = claimed(planned, changes)
    text, params = edited(path, changes) if changes else (None, load_params(workspace))
    check_sources(params, workspace)
    if text is not None:
        taken = planned.values.keys() - record.values.keys() if planned and record else set()
        write_text(path, with_comments(text, {key: comment_of(key) for key in taken}) if taken else text)
        if record:
            record.write(workspace)
    if record and record.promised_hours is None:
        from flows.running.planning import plan_workspace  # Imported here because it is slow, and seldom needed.

        say("\n".join(plan_workspace(workspace).lines()))
        return load_params(workspace)
    return params


def _recall_the_promise(workspace: Path, params: Params) -> None:
    if not (record := PlanRecord.read(workspace)) or record.promised_hours is None:
        return
    if record.settings_digest == settings_digest(params):
        say(f"The plan promised {duration(record.promised_hours * 3600)} for the whole experiment.")
    else:
        say("The settings are not as planned, so the plan's time may not hold: `geodiffusion plan` fits it again.")


def _tidy(workspace: Path, params: Params) -> None:
    """Undo what a crash or a change of settings can leave behind."""
    drop_dead_claims(workspace)
    # An audit that is turned off would still count as an input of training. DVC's cache keeps it.
    for folder in () if params.audit.by else (workspace / ARTIFACTS).glob("*/data/*/audit"):
        shutil.rmtree(folder)
    for old in (workspace / STATE / "alive").glob("*"):
        old.unlink()


def _plan(workspace: Path, target: str) -> list[Planned]:
    try:
        return make_plan(workspace, target)
    except InputError:
        if not set_aside_torn_lock(workspace, workspace / STATE / "torn-dvc.lock"):
            raise
    say(f"dvc.lock was torn, and is now {STATE}/torn-dvc.lock. Finished stages come back from DVC's run cache.")
    return make_plan(workspace, target)


@contextmanager
def _flows(
    workspace: Path, params: Params, gpus: list[str], stale: Sequence[Planned]
) -> Iterator[Callable[[Sequence[Planned]], list[str]]]:
    """Yield a call that runs stages as a flow, and returns a line for each failure."""
    runtime = params.runtime
    forks = runtime.fork and sys.platform == "linux" and not gpus and not runtime.dask
    kinds = sorted({stage.job.kind for stage in stale if stage.job} - {"stamp"})
    server = fork_server(runtime.thread_environment, kinds) if forks else nullcontext()
    with server as address, prefect_server(workspace):
        from flows.running.flow import RunFailed, run_flow  # Importing Prefect takes seconds.

        def run_stages(stages: Sequence[Planned]) -> list[str]:
            try:
                with FileLock(workspace / STATE / "alive" / secrets.token_hex(8), thread_local=False) as alive:
                    about = Run(workspace, Path(alive.lock_file), address)
                    run_flow(stages, about, params, Pool(gpus, runtime.processes), alive.release)
            except RunFailed as failed:
                check_room(workspace)
                return str(failed).splitlines()
            return []

        yield run_stages


def _is_long(workspace: Path, stale: Sequence[Planned], planned: int) -> bool:
    from flows.running.estimate import estimate  # Imported here because it is slow, and seldom needed.

    say(f"The run will take about {duration((hours := estimate(workspace, stale, planned)['hours']) * 3600)}.")
    return bool(hours > LONG_HOURS)


def _run_stale(workspace: Path, params: Params, plan: Sequence[Planned], rehearsal: Rehearsal) -> list[str]:
    """Returns a line for each failure."""
    stale = [stage for stage in plan if stage.stale]
    gpus = usable_gpus(params.runtime)
    where = device_words(params.runtime, gpus)
    say(f"{len(stale)} stages to run, {len(plan) - len(stale)} cached, {params.runtime.jobs} at a time, on {where}.")
    _recall_the_promise(workspace, params)
    is_here = not params.runtime.dask  # Only its workers would know how long they take.
    may_rehearse = rehearsal == "only" or (
        rehearsal == "auto" and is_here and may_be_long(workspace, params, stale, gpus)
    )
    with _flows(workspace, params, gpus, stale) as run_stages:
        if may_rehearse:
            data = [
                stage
                for stage in _plan(workspace, "report")
                if stage.stale and stage.job and stage.job.kind in DATA_STAGES
            ]
            if failures := run_stages(data) if data else []:
                return failures
            stale = [stage for stage in stale if stage.name not in {each.name for each in data}]
            if rehearsal == "only":
                rehearse(workspace, params, gpus)
                return []
            may_rehearse = may_be_long(workspace, params, stale, gpus) and not has_passed(workspace, params, gpus)
            if may_rehearse and _is_long(workspace, stale, len(plan)):
                rehearse(workspace, params, gpus)
        return run_stages(stale)


def run(workspace: Path, target: str, settings: Sequence[str], rehearsal: Rehearsal = "auto") -> list[str]:
    """Returns a line for each stage that failed."""
    check_room(workspace)
    with only_run(workspace):
        params = _checked_params(workspace, settings)
        if data_is_absent(params, workspace):
            say(f"The dataset {params.data.path} is not on this machine, so its shards are used as they are.")
        _tidy(workspace, params)
        plan = _plan(workspace, target)
        stale = [stage for stage in plan if stage.stale]
        for stage in plan:
            if stage.job and not stage.stale:
                clear_scratch(workspace, stage.job)  # Left by plain DVC, or by settings since given up.
                check_outcome(stage, stale, params)
        if not stale and rehearsal != "only":
            say(f"Nothing to do: all {len(plan)} stages are cached.")
        else:
            check_precision(params, plan)
            check_stale(params, stale, workspace)
            if (failures := _run_stale(workspace, params, plan, rehearsal)) or rehearsal == "only":
                return failures
        if target == "report":
            clear_abandoned(workspace)
            say(closing_words(read_json(Job("report").output / "summary.json")))
    return []
