"""The detectors. Each is one file or folder here that defines `KIND`, and one name in this list."""

from importlib import import_module

from detection.detectors import command, hugging_face
from detection.detectors.kind import DetectorKind

MODULES = ("faster_rcnn", "diffusiondet")

DETECTORS: dict[str, DetectorKind] = {name: import_module(f"{__name__}.{name}").KIND for name in MODULES}
MODEL_KINDS: dict[str, DetectorKind] = {kind.name: kind for kind in (hugging_face.KIND, command.KIND)}
"""Those that have no section of their own. A user names any number of them in `models`."""
KINDS = DETECTORS | MODEL_KINDS
