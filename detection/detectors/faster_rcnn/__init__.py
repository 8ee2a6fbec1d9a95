"""Faster R-CNN: torchvision's, or any model that an mmdet config describes."""

import math
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import Field, model_validator

from detection.base.errors import InputError
from detection.data.settings import Count, Fraction
from detection.detectors.kind import DetectorKind, DetectorSettings, Fitted, Locate

if TYPE_CHECKING:
    import numpy as np

    from detection.detectors.interface import Detector

BUILT_IN = "faster_rcnn"
"""As the value of `mmdet`: the paper's config, at the sizes in the settings."""


class FasterRCNNSettings(DetectorSettings):
    """Faster R-CNN."""

    mmdet: str | None = None
    """Null is torchvision's model. `faster_rcnn` is mmdet's at the sizes here, and anything else names an mmdet
    config."""
    anchor: Count = 32
    """The anchors' side at stride 4, in pixels. It doubles with each level."""
    proposals: Count = 1000
    """Regions kept in an image at test time. Training keeps twice as many."""
    rois: Count = 512
    """Regions sampled in an image for the head's loss."""
    positives: Annotated[Fraction, Field(gt=0)] = 0.25
    """The largest share of those that lie on objects."""
    shared_boxes: bool = False
    """All classes share the head's box regression, so that rare ones learn it from the others."""
    pool: Count = 7
    """Cells along each side of a pooled region."""
    head_width: Count = 1024
    """The width of the box head's layers."""
    detections: Count = 100
    """The most detections in an image."""
    least_score: Fraction = 0.05
    """The lowest score that is kept."""

    @property
    def anchor_levels(self) -> int:
        """The full pyramid has a fifth level, for proposals only."""
        return self.backbone.stages + (self.backbone.stages == 4)

    @model_validator(mode="after")
    def _mmdet_has_the_backbone(self) -> Self:
        if self.mmdet == BUILT_IN and not self.backbone.name.startswith("resnet"):
            raise ValueError("mmdet: faster_rcnn needs a ResNet backbone")
        return self


class _Kind(DetectorKind):
    name = "faster_rcnn"
    title = "Faster R-CNN"
    version = 1
    settings = FasterRCNNSettings
    config_keys = ("mmdet",)

    def blueprint(self, settings: FasterRCNNSettings, locate: Locate) -> dict[str, Any]:
        if not settings.mmdet:
            return {}
        from detection.detectors.faster_rcnn.mmdet.configs import model_config

        return {"mmdet": model_config(settings, BUILT_IN if settings.mmdet == BUILT_IN else locate(settings.mmdet))}

    def build(
        self, settings: FasterRCNNSettings, class_names: Sequence[str], blueprint: Mapping[str, Any]
    ) -> "Detector":
        from detection.detectors.faster_rcnn.mmdet.adapter import MMDetector
        from detection.detectors.faster_rcnn.model import FasterRCNN

        config = blueprint.get("mmdet")
        return MMDetector(settings, class_names, config) if config else FasterRCNN(settings, class_names)

    def fitted(self, settings: FasterRCNNSettings, boxes: "np.ndarray", most_boxes: int) -> Fitted:
        from detection.detectors.faster_rcnn.anchors import best_anchor

        why = f"the most crowded image has {most_boxes} boxes"
        cap = max(settings.detections, math.ceil(most_boxes * 2 / 50) * 50)
        caps = {"detections": (cap, why), "proposals": (max(settings.proposals, cap), why)}
        if settings.start:  # The user's weights have learned their anchors.
            return caps
        anchor, covered = best_anchor(boxes, settings.anchor_levels)
        return {"anchor": (anchor, f"{covered:.0%} of the boxes overlap an anchor by half"), **caps}

    def model_name(self, blueprint: Mapping[str, Any]) -> str:
        model = str((blueprint.get("mmdet") or {}).get("type", "FasterRCNN")).removeprefix("mmdet.")
        return model.replace("RCNN", " R-CNN")

    def check(self, settings: FasterRCNNSettings, locate: Locate) -> None:
        if settings.mmdet and not find_spec("mmdet"):
            raise InputError("mmdet: this needs pip install 'geodiffusion[mmdet]', or set it to null")
        if settings.mmdet not in (None, BUILT_IN):
            from detection.detectors.faster_rcnn.mmdet.adapter import MMDetector

            MMDetector(settings, ["a", "b"], self.blueprint(settings, locate)["mmdet"]).try_out()


KIND = _Kind()
