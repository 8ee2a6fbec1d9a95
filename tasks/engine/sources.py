"""What `params.yaml` points to outside the workspace: the dataset, and any local weights and configs."""

from pathlib import Path

from detection.base.errors import InputError
from detection.data.formats.folder import root_of
from tasks.params import Params

WEIGHT_KEYS = {
    "generator": ["generator.base", "generator.released"],
    **{name: [f"{name}.backbone.weights", f"{name}.start", f"{name}.mmdet"] for name in ("faster_rcnn", "judge")},
    "diffusiondet": ["diffusiondet.backbone.weights", "diffusiondet.start"],
    "fidelity": ["fidelity.inception", "fidelity.dinov2"],
}


def data_path(params: Params, workspace: Path) -> Path | None:
    if params.data.path is None:
        return None
    path = (workspace / Path(params.data.path).expanduser()).resolve()
    if not path.exists():
        raise InputError(f"params.yaml: data.path: {path} does not exist")
    if workspace.resolve().is_relative_to(folder := root_of(path)):
        raise InputError(f"params.yaml: data.path: {folder} holds the workspace, whose files would be read as data")
    return path


def located(name: str, workspace: Path) -> str:
    """A path relative to the workspace, made absolute; any other name, unchanged."""
    path = workspace / Path(name).expanduser()
    return str(path) if path.exists() else name


def local_weights(params: Params, workspace: Path) -> dict[str, dict[str, Path]]:
    """By section and key, the folders and files that its models start from. Hugging Face names are left out."""
    found: dict[str, dict[str, Path]] = {section: {} for section in WEIGHT_KEYS}
    for section, key in ((section, key) for section, keys in WEIGHT_KEYS.items() for key in keys):
        if (name := params.at(key)) is None:
            continue
        if (path := Path(located(name, workspace))).is_absolute() and path.exists():
            found[section][key] = path
        elif key.endswith("start"):
            raise InputError(f"params.yaml: {key}: {name!r} does not exist")
        elif key.endswith("mmdet") or (key, name) == ("fidelity.inception", "standard"):
            continue
        elif name[:1] in "/.~" or name.count("/") != 1 or name.endswith(".safetensors"):
            raise InputError(
                f"params.yaml: {key}: {name!r} is neither a path that exists nor a Hugging Face owner/name"
            )
    return found
