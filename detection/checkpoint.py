"""Make a detector from its settings, or from a saved folder."""

from collections.abc import Sequence
from pathlib import Path

from detection.base.errors import InputError
from detection.base.files import read_json
from detection.detectors import KINDS
from detection.detectors.interface import Detector
from detection.detectors.kind import FORMAT_VERSION, Locate, TrainedSettings
from detection.detectors.starts import read_weights


def new_detector(settings: TrainedSettings, class_names: Sequence[str], locate: Locate = str) -> Detector:
    """A detector ready to train."""
    kind = next(kind for kind in KINDS.values() if kind.settings is type(settings))
    blueprint = kind.blueprint(settings, locate)
    detector = kind.build(settings, class_names, blueprint)
    kind.start(detector, settings, blueprint, locate)
    return detector


def load_detector(folder: Path) -> Detector:
    if not (folder / "detector.json").is_file():
        raise InputError(f"{folder} is not a detector: it has no detector.json")
    try:
        about = read_json(folder / "detector.json")
        if about["format_version"] > FORMAT_VERSION:
            raise InputError(f"{folder} has format version {about['format_version']}: upgrade geodiffusion to read it")
        kind = KINDS[about["kind"]]
        detector = kind.build(kind.settings(**about["settings"]), about["class_names"], about)
        detector.load_state_dict(read_weights(folder))
        detector.class_ids = about["class_ids"]
        detector.pixel_range = about.get("pixel_range")
    except (ValueError, KeyError, TypeError, RuntimeError) as error:
        raise InputError(f"{folder} is a damaged detector: {str(error).splitlines()[0]}") from None
    return detector.eval()
