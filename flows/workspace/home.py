"""A workspace: a git and DVC repository that holds one experiment."""

import logging
import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from detection.base.errors import InputError
from detection.base.files import check_empty, write_text
from detection.data.formats.detect import check_dataset
from detection.data.formats.folder import root_of
from detection.data.splits import HeldOut
from flows.workspace.artifacts import workspace_above
from flows.workspace.params_file import edited
from tasks.engine.scratch import STATE
from tasks.graph import HELD_OUT

PRESETS = Path(__file__).with_name("presets")
FOR_DRAWN_SCENES = ("smoke", "cpu")


class Busy(InputError):
    """Another run has the workspace."""


def _git(folder: Path, *args: str, check: bool = True) -> bool:
    done = subprocess.run(["git", *args], cwd=folder, capture_output=True, text=True)
    if check and done.returncode:
        raise InputError(f"git failed in {folder}: {' '.join(done.stderr.split())}")
    return not done.returncode


def create(folder: Path, preset: str, data: Path | None) -> None:
    check_empty(folder)
    if not shutil.which("git"):
        raise InputError("git is not installed, and a workspace is a git repository")
    if data is not None:
        data = data.expanduser().resolve()
        if folder.resolve().is_relative_to(root_of(data)):
            raise InputError(f"{folder} is inside the dataset {data}: choose a place outside it")
        check_dataset(data)
    elif preset not in FOR_DRAWN_SCENES:
        raise InputError(f"the {preset} preset needs a dataset: give --data PATH")
    params, _ = edited(PRESETS / f"{preset}.yaml", [("data.path", str(data))] if data else [])

    from dvc.repo import Repo

    write_text(folder / "params.yaml", params)
    shutil.copyfile(PRESETS / "pipeline.yaml", folder / "dvc.yaml")
    write_text(folder / ".gitignore", f"/artifacts/\n/{STATE}/\n/dvc_plots/\n")
    HeldOut().write(folder / HELD_OUT)
    _git(folder, "init")
    logging.getLogger("dvc").setLevel(logging.ERROR)
    with Repo.init(str(folder)) as repo, repo.config.edit() as config:
        config["core"].update(analytics=False, check_update=False)
    write_text(folder / ".dvcignore", f"/{STATE}/\n")
    # `dvc exp` needs a commit to start from.
    known = _git(folder, "var", "GIT_AUTHOR_IDENT", check=False) and _git(
        folder, "var", "GIT_COMMITTER_IDENT", check=False
    )
    author = () if known else ("-c", "user.name=geodiffusion", "-c", "user.email=geodiffusion@localhost")
    _git(folder, "add", ".")
    _git(folder, *author, "commit", "--no-gpg-sign", "-m", f"Start an experiment from the {preset} preset")


def enter(start: Path | None = None) -> Path:
    """Change to the workspace that holds `start`, or the current folder."""
    start = start or Path.cwd()
    if not (folder := workspace_above(start)):
        raise InputError(f"{start} is not in a workspace: make one with `geodiffusion init DIR`")
    os.chdir(folder)
    os.environ["DVC_ROOT"] = str(folder)  # An outer DVC pipeline would have set its own.
    return folder


@contextmanager
def dvc_repo(workspace: Path) -> Iterator[Any]:
    from dvc.exceptions import DvcException
    from dvc.repo import Repo

    logging.getLogger("dvc").setLevel(logging.ERROR)
    try:
        with Repo(str(workspace), _wait_for_lock=True) as repo:
            yield repo
    except DvcException as error:
        raise InputError(f"DVC cannot read this workspace: {' '.join(str(error).split())}") from None


@contextmanager
def only_run(workspace: Path) -> Iterator[None]:
    (workspace / STATE).mkdir(exist_ok=True)
    try:
        held = FileLock(workspace / STATE / "run.lock").acquire(blocking=False)
    except Timeout:
        raise Busy(f"another run is in progress in {workspace}") from None
    with held:
        yield
