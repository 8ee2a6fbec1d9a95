"""The detectors. Each is one file or folder here that defines `KIND`, and one name in this list."""

from importlib import import_module

from detection.detectors.kind import DetectorKind

MODULES = ("faster_rcnn", "diffusiondet")

DETECTORS: dict[str, DetectorKind] = {name: import_module(f"{__name__}.{name}").KIND for name in MODULES}
