"""What can be refused before any work starts, beyond the form of `params.yaml`."""

import os
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urlsplit

from detection.base.errors import InputError, first_few
from detection.base.files import read_json
from flows.running.staleness import Planned
from geodiffusion.released import check_agreement, read_released
from tasks.engine.sources import located
from tasks.graph import Job
from tasks.params import Params, load_params
from tasks.verdict.fairness import differences


def check_splits(params: Params) -> None:
    """Straight after ingest, and not after the training that a split would score."""
    summary, split = read_json(Job("ingest").output / "summary.json"), params.evaluate.split
    if not summary["splits"].get("train", {}).get("targets"):
        raise InputError("the train split has no boxes")
    if summary["splits"].get(split, {}).get("targets"):
        return
    if summary["splits"].get(split, {}).get("boxes") and summary["duplicates"]:
        raise InputError(
            f"every labelled {split} image repeats a training image, or is a frame of the same clip: hold out other "
            "images, say what a clip is with data.group, or score them all the same with data.score_duplicates"
        )
    raise InputError(f"params.yaml: evaluate.split is {split}, but the dataset has no labelled {split} split")


def settings_changed(params: Params, workspace: Path) -> str | None:
    """A run uses one version of the settings. Otherwise the arms of a comparison could be trained differently."""
    try:
        before, now = (each.model_dump(exclude={"runtime"}) for each in (params, load_params(workspace)))
        what = first_few([key for key, _, _ in differences(before, now)]) if before != now else None
    except (InputError, OSError):
        what = "it is no longer valid"
    if what is None:
        return None
    return f"params.yaml changed during the run ({what}), so no more stages were started: run again to use it"


def _check_mmdet(params: Params, section: str, workspace: Path) -> None:
    if not (name := getattr(params, section).mmdet):
        return
    if not find_spec("mmdet"):
        raise InputError(f"params.yaml: {section}.mmdet needs pip install 'geodiffusion[mmdet]', or set it to null")
    if name != "faster_rcnn":
        from detection.detectors.faster_rcnn.mmdet.adapter import MMDetector
        from detection.detectors.faster_rcnn.mmdet.configs import model_config

        settings = getattr(params, section)
        try:
            MMDetector(settings, ["a", "b"], model_config(settings, located(name, workspace))).try_out()
        except InputError as error:
            raise InputError(f"params.yaml: {section}.mmdet: {str(error).removeprefix('mmdet: ')}") from None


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


def check_stale(params: Params, stale: Sequence[Planned], workspace: Path) -> None:
    jobs = [stage.job for stage in stale if stage.job]
    if params.runtime.dask:
        _check_dask(params.runtime.dask)
    if params.generator.released and any(job.kind == "finetune" for job in jobs):
        check_agreement(params.generator, read_released(located(params.generator.released, workspace)))
    if any((job.kind, job.detector) == ("train", "faster_rcnn") for job in jobs):
        _check_mmdet(params, "faster_rcnn", workspace)
    if any(job.kind == "judge" for job in jobs):
        _check_mmdet(params, "judge", workspace)
