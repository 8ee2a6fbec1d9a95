"""What `params.yaml` points to outside the workspace: the dataset, and any local weights."""

from pathlib import Path

from detection.data.errors import InputError
from tasks.params import Params


def data_folder(params: Params, workspace: Path) -> Path | None:
    if params.data.path is None:
        return None
    folder = (workspace / Path(params.data.path).expanduser()).resolve()
    if not folder.is_dir():
        problem = "is a file: name the dataset's folder" if folder.exists() else "does not exist"
        raise InputError(f"params.yaml: data.path: {folder} {problem}")
    if workspace.resolve().is_relative_to(folder):
        raise InputError(f"params.yaml: data.path: {folder} holds the workspace, whose files would be read as data")
    return folder


WEIGHT_KEYS = {
    "generator": "generator.base",
    **{name: f"{name}.backbone.weights" for name in ("faster_rcnn", "diffusiondet", "judge")},
}


def local_weights(params: Params, workspace: Path) -> dict[str, Path | None]:
    """By section, the folder or file that a model starts from. None for a Hugging Face name, or for no weights."""
    found: dict[str, Path | None] = {}
    for section, key in WEIGHT_KEYS.items():
        name = params.at(key)
        found[section] = workspace / name if name and (workspace / name).exists() else None
        is_path = name is not None and (name[:1] in "/.~" or name.count("/") != 1 or name.endswith(".safetensors"))
        if is_path and not found[section]:
            raise InputError(
                f"params.yaml: {key}: {name!r} is neither a path that exists nor a Hugging Face owner/name"
            )
    return found
