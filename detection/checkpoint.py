"""Make a detector from its settings, or from a saved folder."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from detection.base.errors import InputError
from detection.base.files import read_json
from detection.detectors.backbone import load_imagenet
from detection.detectors.diffusiondet.model import DiffusionDet
from detection.detectors.faster_rcnn.mmdet.adapter import MMDetector
from detection.detectors.faster_rcnn.mmdet.configs import BUILT_IN, model_config
from detection.detectors.faster_rcnn.model import FasterRCNN
from detection.detectors.interface import FORMAT_VERSION, Detector
from detection.detectors.settings import DiffusionDetSettings, FasterRCNNSettings

AnySettings = FasterRCNNSettings | DiffusionDetSettings


def _built(settings: AnySettings, class_names: Sequence[str], mmdet: dict[str, Any] | None) -> Detector:
    if isinstance(settings, DiffusionDetSettings):
        return DiffusionDet(settings, class_names)
    return MMDetector(settings, class_names, mmdet) if mmdet else FasterRCNN(settings, class_names)


def _weights(path: Path) -> dict[str, Tensor]:
    try:
        return load_file(path / "model.safetensors" if path.is_dir() else path)
    except (SafetensorError, FileNotFoundError):
        raise InputError(f"{path} does not hold a detector's weights as safetensors") from None


def _start_from(detector: Detector, path: Path, class_layers: set[str]) -> None:
    """The class layers carry over only if the classes are known to be the same, in the same order."""
    state, own = _weights(path), detector.state_dict()
    state |= {f"model.{key}": value for key, value in state.items()}  # torchvision's and mmdet's own key names.
    named = read_json(path / "detector.json")["class_names"] if (path / "detector.json").is_file() else None
    kept = own.keys() - {"unmatched"} - (set() if named == detector.class_names else class_layers)
    if unfit := sorted(key for key in kept if key not in state or state[key].shape != own[key].shape):
        raise InputError(f"start: {path} does not fit this detector in {len(unfit)} tensors, such as {unfit[0]}")
    detector.load_state_dict({key: state[key] for key in kept}, strict=False)


def new_detector(settings: AnySettings, class_names: Sequence[str], located: Callable[[str], str] = str) -> Detector:
    """A detector ready to train. `located` says where a path in the settings is found."""
    mmdet = None
    if isinstance(settings, FasterRCNNSettings) and settings.mmdet:
        mmdet = model_config(settings, settings.mmdet if settings.mmdet == BUILT_IN else located(settings.mmdet))
    detector = _built(settings, class_names, mmdet)
    if settings.start is None:
        load_imagenet(detector.body, located(settings.backbone.weights), settings.backbone.name)
    else:
        wider = _built(settings, [*class_names, "one more"], mmdet).state_dict()
        class_layers = {key for key, value in detector.state_dict().items() if value.shape != wider[key].shape}
        _start_from(detector, Path(located(settings.start)), class_layers)
    return detector


def load_detector(folder: Path) -> Detector:
    if not (folder / "detector.json").is_file():
        raise InputError(f"{folder} is not a detector: it has no detector.json")
    try:
        about = read_json(folder / "detector.json")
        if about["format_version"] > FORMAT_VERSION:
            raise InputError(f"{folder} has format version {about['format_version']}: upgrade geodiffusion to read it")
        kind = FasterRCNNSettings if about["kind"] == FasterRCNN.kind else DiffusionDetSettings
        detector = _built(kind(**about["settings"]), about["class_names"], about.get("mmdet"))
        detector.load_state_dict(_weights(folder))
        detector.class_ids, detector.pixel_range = about["class_ids"], about.get("pixel_range")
    except (ValueError, KeyError, TypeError, RuntimeError) as error:
        raise InputError(f"{folder} is a damaged detector: {str(error).splitlines()[0]}") from None
    return detector.eval()
