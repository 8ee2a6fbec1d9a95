"""What can be refused before any work starts, beyond the form of `params.yaml`."""

import os
from collections.abc import Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urlsplit

from detection.base.errors import InputError, first_few
from detection.base.files import read_json
from flows.running.staleness import Planned
from tasks.engine.digests import differences
from tasks.engine.precision import precision_of_pairs
from tasks.engine.sources import DETECTOR_SECTIONS, about_source, data_path, located, source_path
from tasks.graph import Job
from tasks.params import Params, load_params
from tasks.verdict.failed import GENERATOR_FAILED, PICTURES, failure, stop_message
from tasks.verdict.results import Checked


def check_splits(params: Params) -> None:
    """Straight after ingest, and not after the training that a split would score."""
    summary = read_json(Job("ingest").output / "summary.json")
    split = params.evaluate.split
    if not summary["splits"].get("train", {}).get("targets"):
        raise InputError("the train split has no boxes")
    for key in ("verdict.classes", *["layouts.images_of"] * params.generates):
        if unknown := set(params.at(key) or ()) - summary["classes"].keys():
            raise InputError(f"params.yaml: {key} names {min(unknown)!r}, which is no class of this dataset")
    if summary["splits"].get(split, {}).get("targets"):
        return
    if summary["splits"].get(split, {}).get("boxes") and summary["duplicates"]:
        raise InputError(
            f"every labelled {split} image repeats a training image, or is a frame of the same clip: hold out other "
            "images, say what a clip is with data.group, or score them all the same with data.score_duplicates"
        )
    raise InputError(f"params.yaml: evaluate.split is {split}, but the dataset has no labelled {split} split")


def check_trial(stages: Sequence[Planned]) -> None:
    """After the trial, if any of the stale `stages` waits for it."""
    summary = read_json(Job("trial").output / "summary.json")
    if summary["problem"] and any("trial" in stage.after for stage in stages):
        name = summary["detector"]
        raise InputError(
            f"stopped before paying for a generator: with all {summary['real_images']} real images, {name} scores "
            f"{summary['problem']}, so no comparison would mean anything. Check the labels with `geodiffusion inspect "
            f"ingest --html real.html`. If they are right, give it longer with `geodiffusion plan --hours H`, a larger "
            f"{name}.size, or more images. To go on anyway: `geodiffusion run --set trial=false`"
        )


def check_generator(check: Planned, stages: Sequence[Planned], params: Params) -> None:
    """After a generator's check, if any of the stale `stages` waits for it."""
    assert check.job is not None
    waits = any(stage.job and stage.job.kind == "sample" and check.name in stage.after for stage in stages)
    problem = failure(Checked.model_validate(read_json(check.job.output / "summary.json")), params.check.least)
    if problem and waits and params.check.stop:
        raise InputError(stop_message(f"{check.name}: {GENERATOR_FAILED}: {problem}", check.job.output / PICTURES))


def check_outcome(stage: Planned, stages: Sequence[Planned], params: Params) -> None:
    """Some stages find, by finishing, that what follows them is not worth its cost. `stages` are the stale ones."""
    if stage.name == "ingest":
        check_splits(params)
    if stage.name == "trial":
        check_trial(stages)
    if stage.job and stage.job.kind == "check":
        check_generator(stage, stages, params)


def settings_changed(params: Params, workspace: Path) -> str | None:
    """A run uses one version of the settings. Otherwise the arms of a comparison could be trained differently."""
    try:
        before, now = (
            each.model_dump(exclude={"runtime"}, warnings=False) for each in (params, load_params(workspace))
        )
        what = (
            first_few([key for key, _, _ in differences(before, now)] or ["a list of classes"])
            if before != now
            else None
        )
    except (InputError, OSError):
        what = "it is no longer valid"
    if what is None:
        return None
    return f"params.yaml changed during the run ({what}), so no more stages were started: run again to use it"


def _check_dask(address: str) -> None:
    if not find_spec("prefect_dask"):
        raise InputError("params.yaml: runtime.dask needs pip install 'geodiffusion[dask]'")
    host = urlsplit(address if "://" in address else f"tcp://{address}").hostname
    if host not in ("localhost", "127.0.0.1", "::1") and not os.environ.get("PREFECT_API_URL"):
        raise InputError("runtime.dask names another machine: set PREFECT_API_URL to a server that its workers reach")
    from distributed import Client

    try:
        Client(address, timeout=10).close()
    except (OSError, ValueError):
        raise InputError(f"params.yaml: runtime.dask: no scheduler answers at {address}") from None


def check_precision(params: Params, plan: Sequence[Planned]) -> None:
    cached = {stage.job: stage.name for stage in plan if not stage.stale}
    asked = params.runtime.precision
    for job in (stage.job for stage in plan if stage.job and stage.stale and asked != "auto"):
        for pair, used in precision_of_pairs(job, params).items():
            if used != asked and pair in cached:
                raise InputError(
                    f"params.yaml: runtime.precision is {asked}, but {cached[pair]} was trained in {used}, and arms "
                    f"that are compared must share a precision: set it to auto, or list other seeds to train all anew"
                )


def check_stale(params: Params, stale: Sequence[Planned], workspace: Path) -> None:
    from detection.data.formats.detect import check_dataset  # Imported here because it is slow.

    jobs = [stage.job for stage in stale if stage.job]
    if params.runtime.dask:
        _check_dask(params.runtime.dask)
    if any(job.kind == "ingest" for job in jobs) and (path := data_path(params, workspace)):
        check_dataset(path)  # DVC deletes the shards before it runs the stage.
    for name in (str(job.arm) for job in jobs if job.kind == "source"):
        path = source_path(params, name, workspace)
        try:
            check_dataset(path)
        except InputError as error:
            raise about_source(name, error) from None
    locate = partial(located, workspace=workspace)
    try:
        if any(job.kind == "finetune" for job in jobs) and params.generator.released:
            from geodiffusion.released import check_agreement, read_released

            check_agreement(params.generator, read_released(locate(params.generator.released)))
    except InputError as error:
        raise InputError(f"params.yaml: {error}") from None
    for section in dict.fromkeys(job.detector or job.kind for job in jobs if job.kind in ("train", "judge")):
        try:
            (DETECTOR_SECTIONS.get(section) or params.kind_of(section)).check(params.detector(section), locate)
        except InputError as error:
            raise InputError(f"params.yaml: {'models.' * (section in params.models)}{section}.{error}") from None
