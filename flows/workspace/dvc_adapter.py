"""Undo what a crash or a change of settings can leave in a workspace. Call these only with the workspace locked."""

import hashlib
import json
import re
import shutil
from contextlib import suppress
from pathlib import Path

import psutil
from dvc.dvcfile import Lockfile
from dvc.exceptions import DvcException
from dvc.utils.strictyaml import load
from dvc_objects.errors import ObjectDBError

from flows.messages import say
from flows.workspace.home import dvc_repo
from tasks.engine.scratch import STATE
from tasks.graph import ARTIFACTS
from tasks.params import Params


def mend_dvc_files(workspace: Path) -> bool:
    """DVC writes these two in place, so a kill or a full disk can tear them. Its run cache has the same facts."""
    mended, in_use, lock = False, workspace / ".dvc/tmp/rwlock", workspace / "dvc.lock"
    try:
        json.loads(in_use.read_bytes() if in_use.exists() else "{}")
    except ValueError:
        in_use.unlink()
        mended = True
    if lock.exists() and b"\n<<<<<<<" not in lock.read_bytes():  # A merge conflict is the user's to settle.
        try:
            if data := load(str(lock))[0]:
                Lockfile.validate(data, str(lock))
        except DvcException:
            lock.replace(workspace / STATE / "torn-dvc.lock")
            say(f"dvc.lock was torn, and is now {STATE}/torn-dvc.lock. Finished stages come back from DVC's run cache.")
            mended = True
    return mended


def _may_hold(pid: int, since: float) -> bool:
    try:
        process = psutil.Process(pid)
        return process.status() != psutil.STATUS_ZOMBIE and process.create_time() < since + 2
    except psutil.Error:
        return False


def tidy(workspace: Path, params: Params) -> None:
    # DVC knows who uses a path by process id, and after a restart another process may have that id.
    if (in_use := workspace / ".dvc/tmp/rwlock").exists():
        holders = {int(pid) for pid in re.findall(rb'"pid": (\d+)', in_use.read_bytes())}
        if holders and not any(_may_hold(pid, in_use.stat().st_mtime) for pid in holders):
            in_use.unlink()
    # An audit that is turned off would still count as an input of training. DVC's cache keeps it.
    for folder in () if params.audit.by else (workspace / ARTIFACTS).glob("*/data/*/audit"):
        shutil.rmtree(folder)
    for old in (workspace / STATE / "alive").glob("*"):
        old.unlink()


def purge_damaged(workspace: Path, name: str) -> None:
    """Delete the files of a stage in DVC's cache whose content does not match their name. DVC would keep them."""
    with dvc_repo(workspace) as repo, repo.lock:
        [stage] = [stage for stage in repo.index.stages if stage.addressing == name]
        for out in (out for out in stage.outs if out.use_cache and out.hash_info):
            hashes = [out.hash_info.value]
            with suppress(DvcException, ValueError, OSError, ObjectDBError):
                hashes += [each.value for _, _, each in out.get_obj()] if out.is_dir_checksum else []
            for value in hashes:
                if (path := Path(out.cache.oid_to_path(value))).exists():
                    with path.open("rb") as file:
                        if hashlib.file_digest(file, "md5").hexdigest() != value.removesuffix(".dir"):
                            path.unlink()
