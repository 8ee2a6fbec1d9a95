"""Change values in `params.yaml`, keeping its comments."""

import io
import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.nodes import MappingNode

from detection.base.documents import MAX_YAML_BYTES, load_text, parse_yaml
from detection.base.errors import InputError
from detection.data.settings import NoEffect
from tasks.params import Params, parse_params

COMMENT_COLUMN = 32
Keys = tuple[str, ...]


def parse_setting(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise InputError(f"--set {text}: write KEY=VALUE, such as budgets=[10,100]")
    return key.strip(), parse_yaml(value, f"--set {text}: the value")


def _yaml(kind: str) -> YAML:
    yaml = YAML(typ=kind, pure=True)
    yaml.width = 4096
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    return yaml


def inline(value: Any) -> str:
    """A value as YAML on one line, which is valid wherever a value can stand."""
    yaml = _yaml("safe")
    text = io.StringIO()
    yaml.default_flow_style = True
    yaml.dump({"v": value}, text)  # In a list, a section with one key would lose its braces.
    written = text.getvalue().strip()[len("{v: ") : -1]
    return json.dumps(value) if "\n" in written else written


def _assigned(data: Any, keys: Keys, value: Any) -> Any:
    """A copy with the value set. Nothing is changed in place, since an alias shares its value with its anchor."""
    if not keys:
        return value
    if not isinstance(data, dict):
        raise KeyError
    return {**data, keys[0]: _assigned(data.get(keys[0], {}), keys[1:], value)}


def _leaves(data: Any, keys: Keys, value: Any) -> Iterator[tuple[Keys, Any]]:
    """A section is merged: replacing it would send the keys left out back to their defaults. `{}` empties it."""
    old = data
    for key in keys:
        old = old.get(key) if isinstance(old, dict) else None
    if isinstance(value, dict) and value and isinstance(old, dict):
        for inner, item in value.items():
            yield from _leaves(data, (*keys, inner), item)
    else:
        yield keys, value


def _is_empty(node: Any) -> bool:
    """A null that is written as nothing, as DVC writes them. Its marks lie at whatever comes next."""
    return node.value == "" and not node.style


def end_of(node: Any) -> int:
    """A block's own end mark lies past the comments that follow it."""
    if not isinstance(node.value, list) or not node.value or node.flow_style:
        return int(node.end_mark.index)
    return _end_of_pair(*node.value[-1]) if isinstance(node, MappingNode) else end_of(node.value[-1])


def _end_of_pair(key: Any, value: Any) -> int:
    return key.end_mark.index + len(":") if _is_empty(value) else end_of(value)


def _spliced(text: str, keys: Keys, value: Any) -> str:
    """Replace just that value's characters, or add its key at the end of the deepest section that is there."""
    node = _yaml("safe").compose(text)
    for depth, name in enumerate(keys):
        key, child = next(((k, v) for k, v in node.value if k.value == name), (None, None))
        if key is None:
            pair = f"{inline(name)}: {inline(_assigned({}, keys[depth + 1 :], value))}"
            if node.flow_style:
                at = _end_of_pair(*node.value[-1]) if node.value else node.start_mark.index + 1
                return f"{text[:at]}{', ' * bool(node.value)}{pair}{text[at:]}"
            at = (text + "\n").index("\n", end_of(node))
            return f"{text[:at]}\n{' ' * node.value[0][0].start_mark.column}{pair}{text[at:]}"
        node = child
    assert key is not None
    if _is_empty(node):
        return f"{text[: key.end_mark.index]}: {inline(value)}{text[_end_of_pair(key, node) :]}"
    if node.start_mark.line == key.start_mark.line:
        return text[: node.start_mark.index] + inline(value) + text[end_of(node) :]
    comment = text[key.end_mark.index : node.start_mark.index].partition("\n")[0].lstrip(" \t").removeprefix(":")
    return f"{text[: key.end_mark.index]}: {inline(value)}{comment}{text[end_of(node) :]}"


def with_changes(text: str, changes: list[tuple[str, Any]]) -> str:
    """A file with anchors may not take a change in one place alone. It is then written out in full."""
    data = parse_yaml(text, "params.yaml")
    for dotted, given in changes:
        for keys, value in list(_leaves(data, tuple(dotted.split(".")), given)):
            try:
                data = _assigned(data, keys, value)
            except KeyError:
                raise InputError(f"params.yaml: unknown key {dotted}") from None
            with suppress(YAMLError, InputError, ValueError, TypeError, AttributeError, IndexError):
                if parse_yaml(spliced := _spliced(text, keys, value), "params.yaml") == data:
                    text = spliced
                    continue
            header = "".join(f"{line}\n" for line in text.splitlines() if line.startswith("#"))
            text = header + "".join(_written_out(data))
    return text


def with_comments(text: str, comments: Mapping[str, str]) -> str:
    """Replace the comments of the dotted keys that have a line to themselves."""
    lines = text.split("\n")
    root = _yaml("safe").compose(text)
    for dotted, comment in comments.items():
        key, node = None, root
        for name in dotted.split("."):
            pairs = node.value if isinstance(node, MappingNode) and not node.flow_style else []
            key, node = next(((k, v) for k, v in pairs if k.value == name), (None, None))
        if key is not None and not _is_empty(node) and node.end_mark.line == key.start_mark.line:
            line = lines[node.end_mark.line][: node.end_mark.column]
            lines[node.end_mark.line] = commented(line, comment)
    return "\n".join(lines)


def commented(line: str, comment: str) -> str:
    return f"{line:<{COMMENT_COLUMN - 2}}  # {comment}"


def _written_out(data: dict[str, Any]) -> Iterator[str]:
    for key, value in data.items():
        if isinstance(value, dict) and value:
            yield f"{key}:\n" + "".join(f"  {inner}: {inline(item)}\n" for inner, item in value.items())
        else:
            yield f"{key}: {inline(value)}\n"


def edited(path: Path, changes: list[tuple[str, Any]]) -> tuple[str, Params]:
    """The file's text with the changes made, and its checked settings. Nothing is written."""
    text = with_changes(load_text(path, MAX_YAML_BYTES), changes)
    return text, parse_params(parse_yaml(text, "params.yaml"))


def without_idle_settings(text: str) -> tuple[str, list[str]]:
    """Earlier releases took settings that had no effect. Setting those back changes nothing that is made."""
    reset = list[str]()
    while True:
        try:
            Params.model_validate(parse_yaml(text, "params.yaml"))
            return text, reset
        except ValidationError as invalid:
            causes = [(error["loc"], error.get("ctx", {}).get("error")) for error in invalid.errors()]
        idle = {
            ".".join(map(str, (*at, cause.key))): cause.default for at, cause in causes if isinstance(cause, NoEffect)
        }
        if not idle or idle.keys() & reset:
            return text, reset
        text = with_changes(text, list(idle.items()))
        reset += idle
