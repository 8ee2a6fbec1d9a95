"""Change values in `params.yaml`, keeping its comments."""

import io
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

from detection.data.errors import InputError
from tasks.params import Params, parse_params, read_yaml


def _yaml() -> YAML:
    yaml = YAML()
    yaml.width, yaml.preserve_quotes = 4096, True
    yaml.representer.add_representer(type(None), lambda to, _: to.represent_scalar("tag:yaml.org,2002:null", "null"))
    return yaml


def parse_setting(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise InputError(f"--set {text}: write KEY=VALUE, such as budgets=[10,100]")
    try:
        return key.strip(), _yaml().load(value)
    except (YAMLError, ValueError):
        raise InputError(f"--set {text}: the value is not valid YAML") from None


def edited(path: Path, changes: list[tuple[str, Any]]) -> tuple[str, Params]:
    """The file's text with the changes made, and its checked settings. Nothing is written."""
    document = read_yaml(path, _yaml())
    for key, value in changes:
        *sections, name = key.split(".")
        holder = document
        for section in sections:
            holder = holder.setdefault(section, {}) if isinstance(holder, dict) else None
        if not isinstance(holder, dict):
            raise InputError(f"params.yaml: unknown key {key}")
        _assign(holder, name, value)
    text = io.StringIO()
    _yaml().dump(document, text)
    return text.getvalue(), parse_params(YAML(typ="safe", pure=True).load(text.getvalue()))


def _assign(holder: dict[str, Any], name: str, value: Any) -> None:
    """A section is merged: replacing it would send the keys left out back to their defaults."""
    if isinstance(value, dict) and isinstance(holder.get(name), dict):
        for inner, item in value.items():
            _assign(holder[name], inner, item)
    else:
        holder[name] = value
