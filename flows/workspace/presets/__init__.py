"""Starting settings: `base.yaml`, and a small overlay for each preset."""

from pathlib import Path
from typing import Any

from detection.base.documents import load_yaml
from flows.workspace.schema import keys_of, params_file_text
from tasks.params import Params, parse_params

FOLDER = Path(__file__).parent
PLANNED = ("cpu", "gpu")
"""The presets that `geodiffusion plan` fits to the data and the time."""


def _merged(under: Any, over: Any) -> Any:
    if not (isinstance(under, dict) and isinstance(over, dict)):
        return over
    return under | {key: _merged(under.get(key), value) for key, value in over.items()}


def _stated(name: str) -> dict[str, Any]:
    overlay = load_yaml(FOLDER / f"{name}.yaml")
    return overlay if name == "base" else dict(_merged(_stated(overlay.pop("extends", "base")), overlay))


def _with_every_section(section: Any, stated: dict[str, Any]) -> dict[str, Any]:
    """A section that no preset states, such as a new arm's, starts from its defaults."""
    absent: dict[str, Any] = {key.name: {} for key in keys_of(section) if key.section and not key.has_default}
    inner = {
        key.name: _with_every_section(key.section, stated[key.name])
        for key in keys_of(section)
        if key.section and key.name in stated
    }
    return absent | stated | inner


def preset_text(name: str, data: Path | None = None) -> str:
    """A complete, commented `params.yaml`."""
    stated = _merged(_stated(name), {"data": {"path": str(data)}} if data else {})
    about = stated.pop("about")
    params = parse_params(_with_every_section(Params, stated))
    return params_file_text(params, f"The `{name}` preset. {about}")
