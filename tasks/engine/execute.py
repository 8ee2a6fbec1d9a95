"""Run one job in the current folder: resume or reuse what can be, do the rest, and publish."""

import importlib
import os
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path

from detection.base.errors import InputError
from detection.base.files import read_json, write_json
from tasks.arms import ARMS
from tasks.engine.contents import write_contents
from tasks.engine.context import Summary, context_for
from tasks.engine.digests import code_digest, digest_of, file_digest, folder_digest, is_whole, matches_record
from tasks.engine.precision import with_settled_precision
from tasks.engine.scratch import link_tree, publish, scratch_folder
from tasks.engine.stamps import fresh_stamps, outdated, settings_read
from tasks.graph import GATHERS, STAMP, Job
from tasks.params import Params, load_params
from tasks.planning.memory import no_room

StandIn = Callable[[Path], Summary]
"""It fills a folder, and returns a summary."""


def _summary_digest(output: Path) -> str:
    return str(read_json(output / "summary.json")["digest"])


def _input_digest(job: Job, name: str, params: Params) -> str:
    path = job.watched(name, params.evaluate.split)
    if path.is_file():
        return file_digest(path)
    maker = job.upstream(name)
    return _summary_digest(maker.output) if maker else ""


def key_of(job: Job, params: Params) -> str:
    """A digest of all that the result depends on. Twins have the same one."""
    inputs = {name: _input_digest(job, name, params) for name in job.stage.reads}
    inputs |= {name: _summary_digest(path) for name, path in job.optional_inputs(params).items()}
    return digest_of(
        {
            "job": [job.kind, job.detector, job.budget or 100, job.draw, job.seed],
            "settings": settings_read(job, params),
            "stamps": [path.read_text() for path in job.stamps if not path.name.startswith("settings-own-")],
            "inputs": inputs,
        }
    )


def _is_result(folder: Path, record: Path, key: str) -> bool:
    return matches_record(folder, record) and read_json(record)["key"] == key


@contextmanager
def _clock(path: Path) -> Iterator[None]:
    """Add the seconds spent to the file as they pass, so that it holds the time of every attempt."""
    began = time.monotonic() - (read_json(path) if path.exists() else 0)
    over = threading.Event()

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


def _run(job: Job, settings: dict[str, object], workspace: Path, scratch: Path) -> Summary:
    """Takes plain data, since it may be called in a new process."""
    context = context_for(job, Params.model_validate(settings), workspace, scratch)
    make = ARMS[job.kind].make if job.kind in ARMS else importlib.import_module(f"tasks.stages.{job.kind}").run
    try:
        return make(context)
    except RuntimeError as error:  # It is known by name, as some stages never import torch.
        if type(error).__name__ != "OutOfMemoryError":
            raise
        raise InputError(no_room(job, context.unwatched.for_arm(job.arm))) from None


def _device(job: Job, params: Params) -> str:
    if job.stage.gpus == "none":
        return "cpu"
    from tasks.training.devices import device_name  # Imported here because it needs torch.

    return device_name(params.runtime)


def _compute(job: Job, params: Params, workspace: Path, scratch: Path, key: str, make: StandIn | None) -> None:
    out = scratch / "out"
    if job.kind in GATHERS or (scratch / "record.json").exists():  # A finished result that is not to be used.
        shutil.rmtree(out, ignore_errors=True)
        (scratch / "record.json").unlink(missing_ok=True)
    out.mkdir(exist_ok=True)
    is_command = job.detector and params.kind_of(job.detector).is_command  # It uses its GPUs as it likes.
    processes = params.runtime.processes if job.stage.gpus == "processes" and not is_command else 1
    arguments = (job, params.model_dump(exclude_unset=True), workspace, scratch)
    with _clock(scratch / "seconds.json"):
        if make:
            summary = make(out)
        elif processes == 1:
            summary = _run(*arguments)
        else:
            from tasks.training.devices import device_for
            from tasks.training.distributed import launch

            summary = launch(processes, device_for(params.runtime).type == "cuda", _run, *arguments)
    digest = folder_digest(out)
    write_json(out / "summary.json", {"stage": job.kind, **summary, "digest": digest})
    record = {
        "stage": job.slug,
        "key": key,
        "digest": digest,
        "summary_digest": file_digest(out / "summary.json"),
        "declared_versions": job.versions(params),
        "stamps": {path.name: path.read_text() for path in job.stamps},
        "source_digest": code_digest(job.kind),
        "settings": settings_read(job, params),
        "seconds": round(read_json(scratch / "seconds.json"), 1),
        "processes": processes,
        "device": _device(job, params),
        "runtime": params.at("runtime"),
        "versions": {name: version(name) for name in ("torch", "torchvision", "diffusers", "transformers")},
    }
    write_json(scratch / "record.json", record)
    shutil.rmtree(scratch / "checkpoints", ignore_errors=True)


def _check_stamps(job: Job, params: Params, workspace: Path) -> None:
    if stale := outdated(fresh_stamps(params, workspace, Path(), only=job.stamps), Path()):
        raise InputError(f"{min(stale)} is out of date, as the settings, the data or the code have changed: run again")


def _check_inputs(job: Job, workspace: Path) -> None:
    """`geodiffusion run` has checked them already, but plain DVC has not."""
    makers = {job.upstream(name) for name in job.stage.reads} | ({Job("ingest")} if job.stage.reads else set())
    makers |= {job.images_maker} if "samples" in job.stage.reads else set()
    for maker in filter(None, makers):
        if not is_whole(maker, Path(), workspace):
            raise InputError(f"{maker.output} is damaged or missing: `geodiffusion run` makes it again")


def execute(job: Job, workspace: Path, home: Path | None = None, make: StandIn | None = None) -> None:
    """`workspace` holds scratch and anchors relative paths. Under `dvc exp run --temp` it is not the current folder.

    A rehearsal keeps its scratch in a `home` of its own, and may `make` the output in place of the stage.
    """
    params = load_params(Path())
    os.environ.update(params.runtime.thread_environment)
    _check_stamps(job, params, workspace)
    _check_inputs(job, home or workspace)
    key = key_of(job, params)
    with scratch_folder(home or workspace, job, key) as scratch:
        out = scratch / "out"
        record = scratch / "record.json"
        # `ingest` also reads the recorded split, which is no part of its key.
        reusable = job.kind not in (*GATHERS, "ingest")
        if job.twin and _is_result(job.twin.output, job.twin.record, key):
            link_tree(job.twin.output, out)
            write_json(record, {**read_json(job.twin.record), "stage": job.slug, "same_as": job.twin.slug})
        elif not (reusable and _is_result(out, record, key)):
            _compute(job, with_settled_precision(job, params), workspace, scratch, key, make)
        # DVC would record the new values against the old result.
        if settings_read(job, load_params(Path())) != settings_read(job, params):
            raise InputError("params.yaml changed while the stage ran: run again")
        if job.kind in ("ingest", "source"):
            _check_stamps(job, params, workspace)  # It may hold some of the old data and some of the new.
        publish(out, job)
        write_contents(job, (STAMP / "source-data").read_text())
        write_json(job.record, read_json(record))
