"""Starting settings: `base.yaml`, and a small overlay for each preset."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from detection.base.documents import load_yaml, merged
from flows.workspace.schema import keys_of, params_file_text
from tasks.arms import ARMS
from tasks.params import Params, parse_params

FOLDER = Path(__file__).parent
PLANNED = ("cpu", "gpu")
"""The presets that `geodiffusion plan` fits to the data and the time."""


def _stated(name: str) -> dict[str, Any]:
    overlay = load_yaml(FOLDER / f"{name}.yaml")
    return overlay if name == "base" else dict(merged(_stated(overlay.pop("extends", "base")), overlay))


def _with_every_section(section: Any, stated: dict[str, Any]) -> dict[str, Any]:
    """A section that no preset states, such as a new arm's, starts from its defaults."""
    absent: dict[str, Any] = {key.name: {} for key in keys_of(section) if key.section and not key.has_default}
    inner = {
        key.name: _with_every_section(key.section, stated[key.name])
        for key in keys_of(section)
        if key.section and key.name in stated
    }
    return absent | stated | inner


def preset_text(name: str, data: Path | None = None, sources: Mapping[str, Path] | None = None) -> str:
    """A complete, commented `params.yaml`. `sources` take the place of the generator's arms."""
    stated = merged(_stated(name), {"data": {"path": str(data)}} if data else {})
    if sources:
        baseline, *rivals = (arm for arm in stated["arms"] if not ARMS[arm].generator)
        named = {"sources": {name: {"path": str(path)} for name, path in sources.items()}}
        stated = merged(
            stated, {**named, "arms": [baseline, *sources, *rivals], "verdict": {"arm": next(iter(sources))}}
        )
    about = stated.pop("about")
    params = parse_params(_with_every_section(Params, stated))
    return params_file_text(params, f"The `{name}` preset. {about}")
