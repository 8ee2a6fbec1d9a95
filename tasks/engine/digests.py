"""Digests of content: of folders, of raw data that is seldom read again, and of the installed code."""

import ast
import glob
import hashlib
import json
import os
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from filelock import FileLock

from detection.base.files import read_json, write_json

INSTALLED = Path(__file__).parents[2]
PLUMBING = {
    "tasks.params",
    *(f"tasks.engine.{name}" for name in ("context", "runtime", "progress", "sources", "signals")),
    *(f"tasks.training.{name}" for name in ("devices", "distributed")),
}
"""Modules that bring a stage its settings and its hardware. They decide nothing about its result."""


def digest_of(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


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
        before, now, digests = dict[str, Any](), dict[str, Any](), dict[str, str]()
        with suppress(OSError, ValueError):
            before = read_json(memory)
        for file in files:
            stat, name = file.stat(), os.path.relpath(file, root)
            signs, known = [stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino], before.get(ascii(name))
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


class _WithoutDocstrings(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.Expr | None:
        return None if isinstance(node.value, ast.Constant) else node


@cache
def _module(root: Path, name: str) -> tuple[str, frozenset[str]]:
    """A module's digest, blind to comments and layout, and the project's modules that it imports."""
    path = root.joinpath(*name.split(".")).with_suffix(".py")
    tree = _WithoutDocstrings().visit(ast.parse(path.read_bytes()))
    named = set[str]()
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            named |= {str(node.module), *(f"{node.module}.{alias.name}" for alias in node.names)}
        elif isinstance(node, ast.Import):
            named |= {alias.name for alias in node.names}
    ours = {other for other in named if other.split(".")[0] in ("tasks", "geodiffusion", "detection")}
    modules = {other for other in ours if root.joinpath(*other.split(".")).with_suffix(".py").is_file()}
    templates = [file_digest(file) for file in sorted(path.parent.glob(f"{path.stem}.*")) if file != path]
    return digest_of([ast.unparse(tree), templates]), frozenset(modules - PLUMBING)


def code_digest(kind: str, root: Path = INSTALLED) -> str:
    """Of a stage's module and all that it imports, so that an edit reruns only the stages it can reach."""
    digests, todo = dict[str, str](), [f"tasks.stages.{kind}"]
    while todo:
        if (name := todo.pop()) not in digests:
            digests[name], imports = _module(root, name)
            todo += imports
    return digest_of(digests)
