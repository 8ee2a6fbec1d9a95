"""DiffusionDet (Chen et al., ICCV 2023), which finds objects by denoising random boxes."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from detection.data.settings import Count, Positive, Settings
from detection.detectors.kind import DetectorKind, DetectorSettings, Fitted

if TYPE_CHECKING:
    import numpy as np

    from detection.detectors.interface import Detector


class DiffusionDetSettings(DetectorSettings):
    """DiffusionDet."""

    proposals: Count = 500
    """Noisy boxes in an image in training. Keep it above the boxes of your most crowded image."""
    stages: Count = 6
    """The decoder's layers."""
    heads: Count = 8
    """The decoder's attention heads."""
    pool: Count = 7
    """Cells along each side of a pooled region."""
    pool_samples: Count = 2
    """Samples along each side of such a cell."""
    level_size: Count = 224
    """A box with this side, in pixels, is pooled at stride 16."""
    dynamic_width: Count = 64
    """The channels of the dynamic convolution."""
    feedforward_width: Count = 2048
    """The width of the decoder's feed-forward layers."""
    signal_scale: Positive = 2.0
    """Boxes are mapped to plus or minus this before noise is added."""
    init: Literal["xavier", "still"] = "xavier"
    """The decoder's starting weights. `xavier` is the published start. With `still`, each layer begins by moving no
    box, which a short run needs."""
    federated: Count | None = None
    """For LVIS, how many classes each step's loss covers. Null covers all."""

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.backbone.width % self.heads or self.backbone.width % 2 or self.backbone.width < 4:
            raise ValueError("backbone.width must be even, 4 or more, and a multiple of heads")
        return self


class BoxSampling(Settings):
    """DiffusionDet at test time. Changing it retrains nothing."""

    boxes: Count = 500
    """Random boxes to start from."""
    steps: Annotated[int, Field(strict=True, ge=1, le=1000)] = 1
    """Denoising steps."""


def _enough_boxes(boxes: int, most_boxes: int) -> tuple[int, str]:
    return max(boxes, math.ceil(most_boxes * 1.5 / 20) * 20), f"the most crowded image has {most_boxes} boxes"


class _Kind(DetectorKind):
    name = "diffusiondet"
    title = "DiffusionDet"
    version = 1
    settings = DiffusionDetSettings
    inference = BoxSampling

    def build(
        self, settings: DiffusionDetSettings, class_names: Sequence[str], blueprint: Mapping[str, Any]
    ) -> "Detector":
        from detection.detectors.diffusiondet.model import DiffusionDet

        return DiffusionDet(settings, class_names)

    def fitted(self, settings: DiffusionDetSettings, boxes: "np.ndarray", most_boxes: int) -> Fitted:
        return {"proposals": _enough_boxes(settings.proposals, most_boxes)}

    def fitted_inference(self, inference: BoxSampling, most_boxes: int) -> Fitted:
        return {"boxes": _enough_boxes(inference.boxes, most_boxes)}


KIND = _Kind()
