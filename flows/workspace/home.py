"""Create, find and lock a workspace."""

import os
import shutil
import subprocess
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from detection.base.errors import InputError
from detection.base.files import check_empty, write_text
from tasks.engine.scratch import STATE

FOR_DRAWN_SCENES = ("smoke", "cpu", "demo")


class Busy(InputError):
    """Another run has the workspace."""


def git(folder: Path, *args: str, check: bool = True) -> bool:
    done = subprocess.run(["git", *args], cwd=folder, capture_output=True, text=True)
    if check and done.returncode:
        raise InputError(f"git failed in {folder}: {' '.join(done.stderr.split())}")
    return not done.returncode


def _fill(folder: Path, preset: str, text: str, prepare: Callable[[], None]) -> None:
    # Imported here because they are slow, and only a new workspace needs them.
    from detection.data.splits import HeldOut
    from flows.workspace import dvc_adapter
    from flows.workspace.dvc_file import DvcFile, Shape
    from tasks.graph import HELD_OUT
    from tasks.params import load_params

    write_text(folder / "params.yaml", text)
    write_text(folder / "dvc.yaml", DvcFile().rendered(Shape.of(load_params(folder))))
    write_text(folder / ".gitignore", f"/artifacts/\n/{STATE}/\n/dvc_plots/\n")
    HeldOut().write(folder / HELD_OUT)
    git(folder, "init")
    dvc_adapter.init(folder)
    write_text(folder / ".dvcignore", f"/{STATE}/\n")
    prepare()
    # `dvc exp` needs a commit to start from.
    known = all(git(folder, "var", f"GIT_{role}_IDENT", check=False) for role in ("AUTHOR", "COMMITTER"))
    author = () if known else ("-c", "user.name=geodiffusion", "-c", "user.email=geodiffusion@localhost")
    git(folder, "add", ".")
    git(folder, *author, "commit", "--no-gpg-sign", "-m", f"Start an experiment from the {preset} preset")


def create(
    folder: Path,
    preset: str,
    data: Path | None,
    prepare: Callable[[], None] = lambda: None,
    sources: Mapping[str, Path] | None = None,
) -> None:
    """`prepare` may change the new workspace before its first commit."""
    from detection.data.formats.detect import check_dataset
    from detection.data.formats.folder import root_of
    from flows.workspace.presets import preset_text

    check_empty(folder)
    if not shutil.which("git"):
        raise InputError("git is not installed, and a workspace is a git repository")
    if data is None and preset not in FOR_DRAWN_SCENES:
        raise InputError(f"the {preset} preset needs a dataset: give --data PATH")

    def checked(path: Path) -> Path:
        path = path.expanduser().resolve()
        if folder.resolve().is_relative_to(root_of(path)):
            raise InputError(f"{folder} is inside the dataset {path}: choose a place outside it")
        check_dataset(path)
        return path

    text = preset_text(preset, data and checked(data), {name: checked(path) for name, path in (sources or {}).items()})
    try:
        _fill(folder, preset, text, prepare)
    except BaseException:  # The folder was empty, and must be so again for a second try.
        for part in folder.glob("*"):
            shutil.rmtree(part) if part.is_dir() else part.unlink()
        raise


def workspace_above(start: Path) -> Path | None:
    return next((up for up in (start, *start.parents) if (up / "dvc.yaml").is_file() and (up / ".dvc").is_dir()), None)


def enter(start: Path | None = None) -> Path:
    """Change to the workspace that holds `start`, or the current folder."""
    start = start or Path.cwd()
    if not (folder := workspace_above(start)):
        raise InputError(f"{start} is not in a workspace: make one with `geodiffusion init DIR`")
    os.chdir(folder)
    os.environ["DVC_ROOT"] = str(folder)  # An outer DVC pipeline would have set its own.
    return folder


@contextmanager
def only_run(workspace: Path) -> Iterator[None]:
    (workspace / STATE).mkdir(exist_ok=True)
    try:
        held = FileLock(workspace / STATE / "run.lock").acquire(blocking=False)
    except Timeout:
        raise Busy(f"another run is in progress in {workspace}") from None
    with held:
        yield
