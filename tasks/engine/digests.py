"""Digests of content: of folders, of raw data that is seldom read again, and of the installed code."""

import ast
import glob
import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from filelock import FileLock

from detection import detectors
from detection.base.files import read_json, write_json
from tasks import arms
from tasks.arms import ARMS
from tasks.engine.scratch import STATE
from tasks.graph import Job

INSTALLED = Path(__file__).parents[2]
REGISTRIES = {"tasks.arms": arms.MODULES, "detection.detectors": detectors.MODULES}
"""Packages that import their members by name."""
PLUMBING = {
    "tasks.params",
    "tasks.sections",
    "tasks.graph",
    *(f"tasks.engine.{name}" for name in ("context", "garbage", "runtime", "progress", "sources", "signals", "stamps")),
    *(f"tasks.training.{name}" for name in ("devices", "distributed")),
}
"""Modules that bring a stage its settings and its hardware. They decide nothing about its result."""


def digest_of(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def differences(a: Mapping[str, Any], b: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any, Any]]:
    """The dotted keys that both have and that differ, with their two values."""
    for key in (key for key in a if key in b and a[key] != b[key]):
        if isinstance(a[key], Mapping) and isinstance(b[key], Mapping) and a[key].keys() & b[key].keys():
            yield from differences(a[key], b[key], f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", a[key], b[key]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def files_under(path: Path) -> list[Path]:
    """Through links, and without what is hidden, such as the `.git` of a cloned model."""
    found = (Path(name) for name in glob.glob(f"{glob.escape(str(path))}/**", recursive=True))
    return [path] if path.is_file() else sorted(file for file in found if file.is_file())


def _remembered(root: Path, files: Iterable[Path], memory: Path) -> dict[str, str]:
    """Each file's digest, reading only those that changed since `memory` was written.

    An edit that keeps a file's size and modification time still moves its ctime.
    """
    memory.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(memory.with_suffix(".lock")):
        before = dict[str, Any]()
        now = dict[str, Any]()
        digests = dict[str, str]()
        with suppress(OSError, ValueError):
            before = read_json(memory)
        for file in files:
            stat = file.stat()
            name = os.path.relpath(file, root)
            signs = [stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino]
            known = before.get(ascii(name))
            now[ascii(name)] = known if known and known[1:] == signs else [file_digest(file), *signs]
            digests[name] = now[ascii(name)][0]
        if now != before:
            write_json(memory, now, indent=None)
    return digests


def folder_digest(folder: Path, memory: Path | None = None) -> str:
    """Of everything but `summary.json`, which holds it."""
    files = [file for file in files_under(folder) if file != folder / "summary.json"]
    if memory:
        return digest_of(_remembered(folder, files, memory))
    return digest_of({file.relative_to(folder).as_posix(): file_digest(file) for file in files})


def remembered_digest(root: Path, files: Iterable[Path], memory: Path) -> str:
    """Of files outside the workspace, whose names may be in any encoding."""
    return digest_of({ascii(name): digest for name, digest in _remembered(root, files, memory).items()})


def matches_record(output: Path, record: Path, memory: Path | None = None) -> bool:
    """Whether an output is still what its stage made."""
    try:
        summary = read_json(output / "summary.json")
        made = read_json(record)
        return bool(
            summary["digest"] == made["digest"] == folder_digest(output, memory)
            and made.get("summary_digest") in (None, file_digest(output / "summary.json"))
        )
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return False


def is_whole(job: Job, folder: Path, workspace: Path) -> bool:
    """DVC trusts its cache, and restores a damaged file as it is, so every output is checked against its record.

    `folder` holds `artifacts/`. Files that have not changed since they were last checked are not read again.
    """
    memory = workspace / STATE / "digests" / f"output-{job.slug}.json"
    return matches_record(folder / job.output, folder / job.record, memory)


class _WithoutDocstrings(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.Expr | None:
        return None if isinstance(node.value, ast.Constant) else node


@cache
def _file_of(root: Path, name: str) -> Path | None:
    place = root.joinpath(*name.split("."))
    return next((path for path in (place.with_suffix(".py"), place / "__init__.py") if path.is_file()), None)


@cache
def _module(root: Path, name: str) -> tuple[str, frozenset[str]]:
    """A module's digest, blind to comments and layout, and the project's modules that it imports."""
    path = _file_of(root, name)
    assert path is not None
    tree = _WithoutDocstrings().visit(ast.parse(path.read_bytes()))
    named = {f"{name}.{each}" for each in REGISTRIES.get(name, ())}
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            named |= {str(node.module), *(f"{node.module}.{alias.name}" for alias in node.names)}
        elif isinstance(node, ast.Import):
            named |= {alias.name for alias in node.names}
    ours = {other for other in named if other.split(".")[0] in ("tasks", "geodiffusion", "detection")}
    templates = [file_digest(file) for file in sorted(path.parent.glob(f"{path.stem}.*")) if file != path]
    return digest_of([ast.unparse(tree), templates]), frozenset(
        each for each in ours - PLUMBING if _file_of(root, each)
    )


def module_of(kind: str) -> str:
    return type(ARMS[kind]).__module__ if kind in ARMS else f"tasks.stages.{kind}"


def code_digest(kind: str, root: Path = INSTALLED) -> str:
    """Of a stage's module and all that it imports. Records have it, and with `watch_source` it is a key."""
    digests = dict[str, str]()
    todo = [module_of(kind)] * (kind != "stamp")
    while todo:
        if (name := todo.pop()) not in digests:
            digests[name], imports = _module(root, name)
            todo += imports
    return digest_of(digests)
