"""Each key's meaning is the docstring under it in its settings class. This makes comments and docs of those."""

import ast
import inspect
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, get_args, get_origin

from detection.data.settings import OutsideSettings, Settings
from detection.detectors import MODEL_KINDS
from flows.workspace.params_file import commented, inline
from tasks.params import Params

LAST = ("judge", "watch_source", "runtime")
OPENING = """# Settings

A workspace's `params.yaml` holds these keys. It is checked before any work starts, and a key that you have changed but
that can have no effect is refused. Relative paths start at the workspace.

You may delete a section that the experiment does not use. A key that you delete takes the default in this table, which
is the published value and not your preset's.

This page is made from the settings' classes by `make rendered`.
"""


@dataclass(frozen=True)
class Key:
    name: str
    meaning: str
    choices: tuple[Any, ...]
    section: type[Settings] | None
    default: Any
    has_default: bool

    @property
    def comment(self) -> str:
        first = re.split(r"(?<=\.) (?=[A-Z`\d])", self.meaning)[0].replace("`", "")
        return f"{first} ({', '.join(map(str, self.choices))})" if len(self.choices) > 1 else first


@cache
def _docstrings(section: type) -> dict[str, str]:
    """pydantic can read them too, but it would do so at the start of every command."""
    if not section.__dict__.get("__annotations__") or section.__name__ not in vars(inspect.getmodule(section)):
        return {}
    body = ast.parse(textwrap.dedent(inspect.getsource(section))).body[0].body  # type: ignore[attr-defined]
    return {
        field.target.id: " ".join(str(after.value.value).split())
        for field, after in zip(body, body[1:], strict=False)
        if isinstance(field, ast.AnnAssign) and isinstance(field.target, ast.Name)
        if isinstance(after, ast.Expr) and isinstance(after.value, ast.Constant)
    }


def _choices(annotation: Any) -> tuple[Any, ...]:
    """The words that a key takes, if it takes nothing else."""
    if get_origin(annotation) is tuple:
        return _choices(get_args(annotation)[0])
    return get_args(annotation) if get_origin(annotation) is Literal else ()


def keys_of(section: Any) -> list[Key]:
    """In the order of a file: a class's own keys, then those that arms and detectors bring, and `LAST`."""
    meanings = {
        name: text
        for base in section.__mro__[::-1]
        if issubclass(base, Settings)
        for name, text in _docstrings(base).items()
    }
    keys = []
    for name, field in section.model_fields.items():
        inner = (
            field.annotation if inspect.isclass(field.annotation) and issubclass(field.annotation, Settings) else None
        )
        meaning = meanings.get(name) or " ".join((inner.__doc__ or "").split() if inner else ())
        has_default = not field.is_required() and not (inner and field.default is None)
        keys.append(Key(name, meaning, _choices(field.annotation), inner, field.default, has_default))
    brought = {name for base in section.__mro__ if base.__name__ in ("Own", "Inference") for name in base.model_fields}
    return sorted(keys, key=lambda key: (key.name in LAST, key.name in brought))


def comment_of(dotted: str) -> str:
    section: Any = Params
    for name in dotted.split("."):
        key = next(key for key in keys_of(section) if key.name == name)
        section = key.section
    return key.comment


def _lines(section: Any, values: dict[str, Any], depth: int) -> Iterator[str]:
    for key in keys_of(section):
        start = f"{'  ' * depth}{key.name}:"
        if key.section and not depth:
            yield from ("", f"# {key.comment}", start)
        else:
            yield from [""] * (key.name in LAST and not depth)
            line = start if key.section else f"{start} {inline(values[key.name])}"
            yield commented(line, key.comment)
        if key.section:
            yield from _lines(key.section, values[key.name], depth + 1)


def params_file_text(params: Params, about: str) -> str:
    opening = [
        f"# {about}",
        "# Most experiments change only the lists at the top, and data.path. docs/settings.md says more of each key.",
        "",
    ]
    values = params.model_dump(mode="json")
    for name, source in params.sources.items():  # They share one line, so each has just the keys that most will need.
        values["sources"][name] = source.model_dump(mode="json", exclude_defaults=True) | {"classes": source.classes}
    return "\n".join([*opening, *_lines(Params, values, 0), ""])


def _row(name: str, key: Key) -> str:
    choices = f" It takes {', '.join(f'`{each}`' for each in key.choices)}." if len(key.choices) > 1 else ""
    default = list(key.default) if isinstance(key.default, tuple) else key.default
    shown = f"`{inline(default)}`" if key.has_default and not key.section else ""
    return f"| `{name}` | {shown} | {key.meaning}{choices} |"


def _rows(section: Any, prefix: str, path: str, described: dict[tuple[str, str], str]) -> Iterator[str]:
    """A key that an earlier section has too is not described again."""
    repeated = []
    for key in keys_of(section):
        name = f"{prefix}{key.name}"
        home = described.setdefault((key.name, key.meaning), f"{path}{key.name}")
        if home != f"{path}{key.name}":
            repeated.append((name, home))
            continue
        yield _row(name, key)
        if key.section:
            yield from _rows(key.section, f"{name}.", f"{path}{key.name}.", described)
    for home in dict.fromkeys(home.rpartition(".")[0] for _, home in repeated):
        names = ", ".join(f"`{name}`" for name, other in repeated if other.rpartition(".")[0] == home)
        yield f"| {names} | | As in `{home}`. |"


def settings_page() -> str:
    head = "| Key | Default | Meaning |\n|---|---|---|"
    described = dict[tuple[str, str], str]()
    keys = keys_of(Params)
    parts = [OPENING, "## The experiment\n", head]
    parts += [_row(key.name, key) for key in keys if not key.section]
    for key in (key for key in keys if key.section):
        parts += [f"\n## `{key.name}`\n", f"{key.meaning}\n", head, *_rows(key.section, "", f"{key.name}.", described)]
    entries: dict[str, type[Settings]] = {"An entry of `sources`": OutsideSettings}
    entries |= {f"An entry of `models`, of the kind `{name}`": kind.settings for name, kind in MODEL_KINDS.items()}
    for title, section in entries.items():
        meaning = " ".join(str(section.__doc__).split())
        parts += [f"\n## {title}\n", f"{meaning}\n", head, *_rows(section, "", "models.NAME.", described)]
    return "\n".join(parts) + "\n"
