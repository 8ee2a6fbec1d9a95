"""Make a detector from its settings, or from a saved folder."""

from collections.abc import Sequence
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from detection.base.errors import InputError
from detection.base.files import read_json
from detection.detectors import DETECTORS
from detection.detectors.backbone import load_imagenet
from detection.detectors.interface import FORMAT_VERSION, Detector
from detection.detectors.kind import DetectorKind, DetectorSettings, Locate


def kind_of(settings: DetectorSettings) -> DetectorKind:
    return next(kind for kind in DETECTORS.values() if kind.settings is type(settings))


def _weights(path: Path) -> dict[str, Tensor]:
    try:
        return load_file(path / "model.safetensors" if path.is_dir() else path)
    except (SafetensorError, FileNotFoundError):
        raise InputError(f"{path} does not hold a detector's weights as safetensors") from None


def _start_from(detector: Detector, path: Path, class_layers: set[str]) -> None:
    """The class layers carry over only if the classes are known to be the same, in the same order."""
    state = _weights(path)
    own = detector.state_dict()
    state |= {f"model.{key}": value for key, value in state.items()}  # torchvision's and mmdet's own key names.
    named = read_json(path / "detector.json")["class_names"] if (path / "detector.json").is_file() else None
    kept = own.keys() - detector.training_stats.keys() - (set() if named == detector.class_names else class_layers)
    if unfit := sorted(key for key in kept if key not in state or state[key].shape != own[key].shape):
        raise InputError(f"start: {path} does not fit this detector in {len(unfit)} tensors, such as {unfit[0]}")
    detector.load_state_dict({key: state[key] for key in kept}, strict=False)


def new_detector(settings: DetectorSettings, class_names: Sequence[str], locate: Locate = str) -> Detector:
    """A detector ready to train."""
    kind = kind_of(settings)
    blueprint = kind.blueprint(settings, locate)
    detector = kind.build(settings, class_names, blueprint)
    if settings.start is None:
        load_imagenet(detector.body, locate(settings.backbone.weights), settings.backbone.name)
    else:
        wider = kind.build(settings, [*class_names, "one more"], blueprint).state_dict()
        class_layers = {key for key, value in detector.state_dict().items() if value.shape != wider[key].shape}
        _start_from(detector, Path(locate(settings.start)), class_layers)
    return detector


def load_detector(folder: Path) -> Detector:
    if not (folder / "detector.json").is_file():
        raise InputError(f"{folder} is not a detector: it has no detector.json")
    try:
        about = read_json(folder / "detector.json")
        if about["format_version"] > FORMAT_VERSION:
            raise InputError(f"{folder} has format version {about['format_version']}: upgrade geodiffusion to read it")
        kind = DETECTORS[about["kind"]]
        detector = kind.build(kind.settings(**about["settings"]), about["class_names"], about)
        detector.load_state_dict(_weights(folder))
        detector.class_ids = about["class_ids"]
        detector.pixel_range = about.get("pixel_range")
    except (ValueError, KeyError, TypeError, RuntimeError) as error:
        raise InputError(f"{folder} is a damaged detector: {str(error).splitlines()[0]}") from None
    return detector.eval()
