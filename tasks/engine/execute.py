"""Run one job in the current folder: resume or reuse what can be, do the rest, and publish."""

import importlib
import os
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path

from detection.base.errors import InputError
from detection.base.files import read_json, write_json
from tasks.engine.context import context_for
from tasks.engine.digests import digest_of, file_digest, folder_digest
from tasks.engine.integrity import is_whole
from tasks.engine.scratch import link_tree, publish, scratch_folder
from tasks.engine.stamps import fresh_stamps, mix_settings, outdated
from tasks.graph import Job
from tasks.params import Params, load_params
from tasks.training.distributed import SHARED_KINDS, helpers

GATHERS = ("report_arm", "report")
"""They read folders of other stages' outputs and take seconds, so they always start afresh."""


def _settings(job: Job, params: Params) -> dict[str, object]:
    mix = mix_settings(params, str(job.arm)) if job.kind == "train" else {}
    return {key: params.at(key) for key in job.settings} | mix


def _key(job: Job, params: Params) -> str:
    """A digest of all that the result depends on. Twins have the same one."""
    inputs = {} if job.kind in GATHERS else dict(job.inputs)
    if job.kind == "train" and _settings(job, params).get("audit"):
        inputs["audit"] = job.audit
    if job.budget == 100:
        inputs.pop("split", None)  # It is all of `ingest`.
    return digest_of(
        {
            "job": [job.kind, job.detector, job.budget or 100, job.draw, job.seed],
            "settings": _settings(job, params),
            "stamps": [path.read_text() for path in job.stamps],
            "inputs": {name: read_json(folder / "summary.json")["digest"] for name, folder in inputs.items()},
        }
    )


def _is_result(folder: Path, record: Path, key: str) -> bool:
    if not record.exists() or not (folder / "summary.json").exists():
        return False
    try:
        made = read_json(record)
    except ValueError:
        return False
    whole = made["digest"] == folder_digest(folder) and made.get("summary_digest") == file_digest(
        folder / "summary.json"
    )
    return bool(made["key"] == key and whole)


@contextmanager
def _clock(path: Path) -> Iterator[None]:
    """Add the seconds spent to the file as they pass, so that it holds the time of every attempt."""
    began, over = time.monotonic() - (read_json(path) if path.exists() else 0), threading.Event()

    def tick() -> None:
        while not over.wait(10):
            with suppress(OSError):  # The stage itself will report a full disk.
                write_json(path, time.monotonic() - began)

    thread = threading.Thread(target=tick, daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()
    write_json(path, time.monotonic() - began)


def _compute(job: Job, params: Params, workspace: Path, scratch: Path, key: str) -> None:
    work = context_for(job, params, workspace, scratch)
    out = work.out
    if job.kind in GATHERS or (scratch / "record.json").exists():  # A finished result that fails its digest.
        shutil.rmtree(out, ignore_errors=True)
        (scratch / "record.json").unlink(missing_ok=True)
    out.mkdir(exist_ok=True)
    with _clock(scratch / "seconds.json"), helpers(work):
        summary = importlib.import_module(f"tasks.stages.{job.kind}").run(work)
    digest = folder_digest(out)
    write_json(out / "summary.json", {"stage": job.kind, **summary, "digest": digest})
    record = {
        "stage": job.slug,
        "key": key,
        "digest": digest,
        "summary_digest": file_digest(out / "summary.json"),
        "settings": _settings(job, params),
        "seconds": round(read_json(scratch / "seconds.json"), 1),
        "processes": params.runtime.processes if job.kind in SHARED_KINDS else 1,
        "runtime": params.at("runtime"),
        "versions": {name: version(name) for name in ("torch", "torchvision", "diffusers", "transformers")},
    }
    write_json(scratch / "record.json", record)
    shutil.rmtree(work.checkpoints, ignore_errors=True)


def _check_stamps(job: Job, params: Params, workspace: Path) -> None:
    if stale := outdated(fresh_stamps(params, workspace, only=job.stamps), Path()):
        raise InputError(f"{min(stale)} is out of date, as the code or the data has changed: run again")


def _check_inputs(job: Job, workspace: Path) -> None:
    """`geodiffusion run` has checked them already, but plain DVC has not."""
    for before in job.upstream.values():
        if not is_whole(before, Path(), workspace):
            raise InputError(f"{before.output} is damaged or missing: `geodiffusion run` makes it again")


def execute(job: Job, workspace: Path) -> None:
    """`workspace` holds scratch and anchors relative paths. Under `dvc exp run --temp` it is not the current folder."""
    params = load_params(Path())
    os.environ.update(params.runtime.thread_environment)
    _check_stamps(job, params, workspace)
    _check_inputs(job, workspace)
    key = _key(job, params)
    with scratch_folder(workspace, job, key) as scratch:
        out, record = scratch / "out", scratch / "record.json"
        if job.twin and _is_result(job.twin.output, job.twin.record, key):
            link_tree(job.twin.output, out)
            write_json(record, {**read_json(job.twin.record), "stage": job.slug, "same_as": job.twin.slug})
        elif job.kind in (*GATHERS, "ingest") or not _is_result(out, record, key):
            _compute(job, params, workspace, scratch, key)
        # DVC would record the new values against the old result.
        if _settings(job, load_params(Path())) != _settings(job, params):
            raise InputError("params.yaml changed while the stage ran: run again")
        if job.kind == "ingest":
            try:
                _check_stamps(job, params, workspace)
            except InputError:
                shutil.rmtree(scratch)  # It may hold some of the old data and some of the new.
                raise
        publish(out, job)
        write_json(job.record, read_json(record))
