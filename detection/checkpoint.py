"""Make a detector from its settings, or from a saved folder."""

from collections.abc import Sequence
from pathlib import Path

from safetensors.torch import load_file

from detection.data.errors import InputError
from detection.data.files import read_json
from detection.detector import FORMAT_VERSION, Detector
from detection.diffusiondet.model import DiffusionDet
from detection.faster_rcnn import FasterRCNN
from detection.settings import DiffusionDetSettings, FasterRCNNSettings


def new_detector(
    settings: FasterRCNNSettings | DiffusionDetSettings, class_names: Sequence[str], weights: str | None = None
) -> Detector:
    """A detector with an ImageNet backbone and an untrained head. `weights` is where the settings' are found."""
    if isinstance(settings, FasterRCNNSettings):
        detector: Detector = FasterRCNN(settings, class_names)
    else:
        detector = DiffusionDet(settings, class_names)
    detector.pyramid.load_imagenet(weights or settings.backbone.weights)
    return detector


def load_detector(folder: Path) -> Detector:
    if not (folder / "detector.json").is_file():
        raise InputError(f"{folder} is not a detector: it has no detector.json")
    about = read_json(folder / "detector.json")
    if about["format_version"] > FORMAT_VERSION:
        raise InputError(f"{folder} has format version {about['format_version']}: upgrade geodiffusion to read it")
    if about["kind"] == FasterRCNN.kind:
        detector: Detector = FasterRCNN(FasterRCNNSettings(**about["settings"]), about["class_names"])
    else:
        detector = DiffusionDet(DiffusionDetSettings(**about["settings"]), about["class_names"])
    detector.load_state_dict(load_file(folder / "model.safetensors"))
    return detector.eval()
