"""Whether a run is long enough to be rehearsed first, and the process that rehearses it."""

import multiprocessing
import os
import shutil
import traceback
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from importlib.metadata import version
from pathlib import Path

from detection.base.errors import InputError
from detection.base.files import read_json, write_text
from flows.messages import say
from flows.running.gpus import device_words, lanes_for
from flows.running.staleness import Planned
from flows.workspace.plan_file import PlanRecord, settings_digest
from tasks.engine.digests import code_digest, digest_of
from tasks.engine.garbage import collect_seldom
from tasks.engine.progress import duration, timed
from tasks.engine.scratch import STATE
from tasks.engine.signals import stop_with_parent
from tasks.graph import STAMP, Job
from tasks.params import Params, load_params
from tasks.planning.assumed import assumed_speeds
from tasks.planning.costs import Cost, Sizes, cost

LONG_HOURS = 1.0
CPU_SLOWER = {"small": 20, "stable diffusion": 300}
"""About how much slower one core is than the assumed speeds, which do not tell models apart."""
MARGIN = 3
"""A run is not timed if the assumed speeds make it this many times shorter than a long one."""
UNKNOWN_SIZES = Sizes(train=1000, held_out=200, groups=200)
FOLDER = STATE / "rehearsal"
PASSED = STATE / "rehearsed"
DATA_STAGES = ("stamp", "ingest", "source")
"""A rehearsal takes its images from these, so they run before it."""


def _sizes(workspace: Path, params: Params) -> Sizes:
    if not (summary := workspace / Job("ingest").output / "summary.json").exists():
        return UNKNOWN_SIZES
    splits = read_json(summary)["splits"]
    held_out = splits.get(params.evaluate.split, {}).get("images", 0)
    return Sizes(splits["train"]["images"], held_out, held_out)


def may_be_long(workspace: Path, params: Params, stale: Sequence[Planned], gpus: list[str]) -> bool:
    """From the plan's promise or from assumed speeds, so that a short run pays for no timing."""
    record = PlanRecord.read(workspace)
    if record and record.promised_hours and record.settings_digest == settings_digest(params) and record.speeds_digest:
        return record.promised_hours > LONG_HOURS
    speeds = assumed_speeds(params, Cost(), start=Cost())
    sizes = _sizes(workspace, params)
    seconds = sum(
        cost(stage.job, params, sizes, speeds).seconds
        for stage in stale
        if stage.job and stage.job.stage.gpus != "none" and stage.job.kind not in ("check", "quality")
    )
    slower = 1 if gpus else CPU_SLOWER["stable diffusion" if params.generates and params.generator.base else "small"]
    return seconds * slower / lanes_for(params.runtime, gpus) > LONG_HOURS * 3600 / MARGIN


def _conditions(workspace: Path, params: Params, gpus: list[str]) -> str:
    """A rehearsal holds until its settings, its files, the hardware or the software change."""
    from tasks.rehearsal import rehearsal_settings

    stamps = [path.read_text() for path in sorted((workspace / STAMP).glob("source-*"))]
    software = [version(name) for name in ("torch", "diffusers", "transformers")]
    code = [code_digest(kind) for kind in ("finetune", "train", "report")]
    return digest_of([rehearsal_settings(params), stamps, device_words(params.runtime, gpus), software, code])


def has_passed(workspace: Path, params: Params, gpus: list[str]) -> bool:
    return (workspace / PASSED).exists() and (workspace / PASSED).read_text() == _conditions(workspace, params, gpus)


def _rehearse_here(workspace: Path, environment: dict[str, str]) -> None:
    stop_with_parent()
    collect_seldom()
    os.environ.update(environment)
    from tasks.rehearsal import rehearsal  # Imported here because torch reads the environment as it loads.

    for name, run in rehearsal(load_params(workspace), workspace, workspace / FOLDER):
        try:
            say(f"        {name} passed in {duration(timed(run)[0])}")
        except Exception as error:
            write_text(log := workspace / STATE / "logs/rehearsal.log", traceback.format_exc())
            cause = error if isinstance(error, InputError) else f"{type(error).__name__}: {error} (log: {log})"
            raise InputError(f"the rehearsal failed at {name}, before any long work: {cause}") from None


def rehearse(workspace: Path, params: Params, gpus: list[str]) -> None:
    say("Rehearsing every kind of stage for a few steps, at its real shapes:")
    visible = {"CUDA_VISIBLE_DEVICES": ",".join(gpus[: params.runtime.processes])}
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            pool.submit(_rehearse_here, workspace, params.runtime.thread_environment | visible).result()
    except BrokenExecutor:
        raise InputError("the rehearsal's process was ended, perhaps for lack of memory") from None
    finally:
        shutil.rmtree(workspace / FOLDER, ignore_errors=True)
    write_text(workspace / PASSED, _conditions(workspace, params, gpus))
    say("The rehearsal passed.")
