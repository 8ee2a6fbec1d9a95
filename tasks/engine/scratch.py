"""Scratch folders and publishing. DVC deletes a stage's output before it runs, so work is done elsewhere."""

import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from detection.base.files import link_or_copy
from tasks.graph import ARTIFACTS, Job

STATE = Path(".geodiffusion")
ABANDONED_AFTER = 7 * 24 * 3600


def _lock(folder: Path) -> FileLock:
    return FileLock(folder.with_name(f"{folder.name}.lock"))


@contextmanager
def scratch_folder(workspace: Path, job: Job, key: str) -> Iterator[Path]:
    """This job's folder for these settings and inputs, with one writer at a time. Others' work is never in it."""
    folder = workspace / STATE / "scratch" / f"{job.slug}.{key[:16]}"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with _lock(folder):
        folder.mkdir(exist_ok=True)
        yield folder


def has_running_stage(workspace: Path) -> bool:
    """On any host that shares the workspace's file locks."""
    for folder in (workspace / STATE / "scratch").glob("*/"):
        try:
            with _lock(folder).acquire(blocking=False):
                continue
        except Timeout:
            return True
    return False


def clear_scratch(workspace: Path, job: Job) -> None:
    """For once DVC has recorded the job: until then, scratch holds the only safe copy."""
    for folder in (workspace / STATE / "scratch").glob(f"{job.slug}.*/"):
        with suppress(Timeout), _lock(folder).acquire(blocking=False):
            shutil.rmtree(folder)


def clear_abandoned(workspace: Path) -> None:
    """Remove partial work that no stage has touched for a week. Another branch or experiment may want newer work."""
    for folder in (workspace / STATE / "scratch").glob("*/"):
        with suppress(Timeout), _lock(folder).acquire(blocking=False):
            if time.time() - folder.stat().st_mtime > ABANDONED_AFTER:
                shutil.rmtree(folder)


def link_tree(source: Path, target: Path) -> None:
    shutil.rmtree(target, ignore_errors=True)
    shutil.copytree(source, target, copy_function=link_or_copy, ignore=shutil.ignore_patterns(".*"))


def publish(result: Path, job: Job) -> None:
    """Make `job.output` appear whole. `result` stays, in case DVC is killed before it records the stage."""
    incoming = ARTIFACTS / ".incoming" / job.slug
    link_tree(result, incoming)
    shutil.rmtree(job.output, ignore_errors=True)
    job.output.parent.mkdir(parents=True, exist_ok=True)
    shutil.move(incoming, job.output)
