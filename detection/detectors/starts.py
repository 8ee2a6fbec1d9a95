"""A detector's starting weights: ImageNet's in its backbone, or a user's own in all of it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from detection.base.errors import InputError
from detection.base.files import read_json
from detection.detectors.backbone import load_imagenet
from detection.detectors.interface import Detector
from detection.detectors.kind import DetectorKind, DetectorSettings, Locate


def read_weights(path: Path) -> dict[str, Tensor]:
    try:
        return load_file(path / "model.safetensors" if path.is_dir() else path)
    except (SafetensorError, FileNotFoundError):
        raise InputError(f"{path} does not hold a detector's weights as safetensors") from None


def class_layers(kind: DetectorKind, detector: Detector, settings: Any, blueprint: Mapping[str, Any]) -> set[str]:
    """The keys of the tensors whose shape depends on the number of classes."""
    wider = kind.build(settings, [*detector.class_names, "one more"], blueprint).state_dict()
    return {key for key, value in detector.state_dict().items() if value.shape != wider[key].shape}


def _start_from(detector: Detector, path: Path, by_class: set[str]) -> None:
    """The class layers carry over only if the classes are known to be the same, in the same order."""
    state = read_weights(path)
    own = detector.state_dict()
    state |= {f"model.{key}": value for key, value in state.items()}  # torchvision's and mmdet's own key names.
    named = read_json(path / "detector.json")["class_names"] if (path / "detector.json").is_file() else None
    kept = own.keys() - detector.training_stats.keys() - (set() if named == detector.class_names else by_class)
    if unfit := sorted(key for key in kept if key not in state or state[key].shape != own[key].shape):
        raise InputError(f"start: {path} does not fit this detector in {len(unfit)} tensors, such as {unfit[0]}")
    detector.load_state_dict({key: state[key] for key in kept}, strict=False)


def start_from_backbone(
    kind: DetectorKind, detector: Detector, settings: DetectorSettings, blueprint: Mapping[str, Any], locate: Locate
) -> None:
    if settings.start is None:
        load_imagenet(detector.body, locate(settings.backbone.weights), settings.backbone.name)
        return
    _start_from(detector, Path(locate(settings.start)), class_layers(kind, detector, settings, blueprint))
