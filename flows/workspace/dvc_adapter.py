"""Everything that this project takes from DVC's internals. No other module imports DVC, and a contract test holds
these calls to what the rest expects of them."""

import hashlib
import json
import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import networkx
import psutil
from dvc.dvcfile import Lockfile
from dvc.exceptions import DvcException
from dvc.repo import Repo
from dvc.utils.strictyaml import load
from dvc_objects.errors import ObjectDBError

from detection.base.errors import InputError
from tasks.engine.scratch import has_running_stage

CLAIMS = Path(".dvc/tmp/rwlock")
"""DVC's list of the paths that running stages use."""

logging.getLogger("dvc").setLevel(logging.ERROR)


@dataclass(frozen=True)
class DvcStage:
    """Paths are relative to the workspace."""

    name: str
    command: str
    inputs: tuple[Path, ...]
    outputs: tuple[Path, ...]
    after: frozenset[str]
    """The stages that make its inputs."""
    has_run: bool
    frozen: bool
    always_runs: bool


@dataclass(frozen=True)
class Changes:
    """How a stage differs from what `dvc.lock` recorded."""

    command: bool
    settings: list[str]
    inputs: list[Path]
    outputs: list[Path]


class Pipeline:
    def __init__(self, repo: Any, workspace: Path) -> None:
        self._repo = repo
        self._workspace = workspace
        graph = repo.index.graph
        order = networkx.lexicographical_topological_sort(graph.reverse(), self._name)
        self._own = {self._name(stage): stage for stage in order}
        self.stages = {
            name: DvcStage(
                name,
                stage.cmd if isinstance(stage.cmd, str) else "",
                tuple(map(self._path, self._files(stage))),
                tuple(map(self._path, stage.outs)),
                frozenset(map(self._name, graph.successors(stage))),
                any(out.hash_info for out in stage.outs),
                stage.frozen,
                stage.always_changed or stage.is_callback,
            )
            for name, stage in self._own.items()
        }
        """By name, each after those it depends on."""

    @staticmethod
    def _name(stage: Any) -> str:
        """DVC's own name for a stage depends on the current folder."""
        return str(stage.name if stage.path_in_repo == "dvc.yaml" else stage.addressing)

    @staticmethod
    def _files(stage: Any) -> list[Any]:
        return [dep for dep in stage.deps if dep not in stage.params]

    def _path(self, entry: Any) -> Path:
        path = Path(entry.fs_path)
        return path.relative_to(self._workspace) if path.is_relative_to(self._workspace) else path

    def changes(self, name: str) -> Changes:
        """It makes no claim on the stage's paths, and so leaves those of a running stage alone."""
        stage = self._own[name]
        settings = [each for dep in stage.params for each in dep.status().values()]
        return Changes(
            stage.changed_stage(),
            [key for each in settings for key in (each if isinstance(each, dict) else ["params.yaml"])],
            [self._path(dep) for dep in self._files(stage) if dep.status()],
            [self._path(out) for out in stage.outs if out.status()],
        )

    def was_made_from(self, name: str, path: Path, text: str) -> bool:
        """Whether this small input held this text when the stage last ran."""
        recorded = [dep.hash_info.value for dep in self._files(self._own[name]) if self._path(dep) == path]
        return recorded == [hashlib.md5(text.encode(), usedforsecurity=False).hexdigest()]

    def accept(self, names: Sequence[str]) -> None:
        """Record these stages as up to date with their inputs as they stand, as `dvc commit` does."""
        stages = [self._own[name] for name in names]
        with chdir(self._workspace):
            for stage in stages:
                stage.save()
                stage.commit(relink=False)
            stages[0].dvcfile.dump_stages(stages, update_pipeline=False)

    def purge_damaged(self, name: str) -> None:
        """Delete the stage's files in the cache whose content does not match their name. DVC would keep them."""
        for out in (out for out in self._own[name].outs if out.use_cache and out.hash_info):
            hashes = [out.hash_info.value]
            with suppress(DvcException, ObjectDBError, ValueError, OSError, TypeError):
                hashes += [each.value for _, _, each in out.get_obj()] if out.is_dir_checksum else []
            for value in hashes:
                if (path := Path(out.cache.oid_to_path(value))).exists():
                    with path.open("rb") as file:
                        if hashlib.file_digest(file, "md5").hexdigest() != value.removesuffix(".dir"):
                            path.unlink()


@contextmanager
def open_pipeline(workspace: Path) -> Iterator[Pipeline]:
    """It waits for DVC's lock, and holds it."""
    logging.getLogger("dvc").setLevel(logging.ERROR)
    try:
        with Repo(str(workspace), _wait_for_lock=True) as repo, repo.lock:
            yield Pipeline(repo, workspace)
    except DvcException as error:
        raise InputError(f"DVC cannot read this workspace: {' '.join(str(error).split())}") from None


def init(folder: Path) -> None:
    """In a git repository. DVC's usage reports and its check for updates are turned off."""
    with Repo.init(str(folder)) as repo, repo.config.edit() as config:
        config["core"].update(analytics=False, check_update=False)


def set_aside_torn_lock(workspace: Path, place: Path) -> bool:
    """DVC writes `dvc.lock` in place, so a kill or a full disk can tear it. Its run cache has the same facts."""
    lock = workspace / "dvc.lock"
    if not lock.exists() or b"\n<<<<<<<" in lock.read_bytes():  # A merge conflict is the user's to settle.
        return False
    try:
        Lockfile.validate(load(str(lock))[0], str(lock))
    except DvcException:
        lock.replace(place)
        return True
    return False


def _may_hold(pid: int, since: float) -> bool:
    try:
        process = psutil.Process(pid)
        return process.status() != psutil.STATUS_ZOMBIE and process.create_time() < since + 2
    except psutil.Error:
        return False


def drop_dead_claims(workspace: Path) -> None:
    """DVC knows who uses a path by process id, and after a restart another process may have that id. A kill can also
    tear the file. The id of a stage on another host means nothing here, so nothing is dropped while one runs."""
    if not (path := workspace / CLAIMS).exists() or has_running_stage(workspace):
        return
    try:
        json.loads(claims := path.read_bytes())
    except ValueError:
        path.unlink()
        return
    holders = {int(pid) for pid in re.findall(rb'"pid": (\d+)', claims)}
    if holders and not any(_may_hold(pid, path.stat().st_mtime) for pid in holders):
        path.unlink()
