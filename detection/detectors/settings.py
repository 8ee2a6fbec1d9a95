"""The detectors' sections of `params.yaml`. Defaults are the published sizes."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from detection.data.settings import Count, Fraction, Jitter, Positive, Recipe, Settings, Size


class Backbone(Settings):
    """An ImageNet ResNet with frozen batch norm, or a Swin transformer, under a feature pyramid."""

    name: Literal["resnet18", "resnet34", "resnet50", "resnet101", "swin_tiny", "swin_small", "swin_base"] = "resnet50"
    weights: str = "timm/resnet50.tv_in1k"
    """A Hugging Face repository, or a local safetensors file, with timm's key names."""
    stages: Annotated[int, Field(strict=True, ge=2, le=4)] = 4
    """Residual stages kept, one pyramid level each: strides 4, 8, 16 and 32."""
    width: Count = 256
    """Channels of the pyramid."""


class DetectorSettings(Settings):
    size: Size = (800, 456)
    """Real and synthetic images alike are stretched to this width and height."""
    backbone: Backbone = Backbone()
    start: str | None = None
    """A detector's folder, or a safetensors file of its weights, to start from in place of ImageNet's."""
    jitter: Jitter = Jitter()
    repeat_threshold: Fraction = 0.0
    """Repeat-factor sampling in every arm, as LVIS recipes have it. 0 is off."""
    train: Recipe


class FasterRCNNSettings(DetectorSettings):
    mmdet: str | None = None
    """Null is torchvision's. `faster_rcnn` is mmdet's at the sizes here; anything else names an mmdet config."""
    anchor: Count = 32
    """The anchors' side at stride 4, in pixels. It doubles with each level."""
    proposals: Count = 1000
    """Regions kept per image at test time; twice as many in training."""
    rois: Count = 512
    """Regions sampled per image for the head's loss."""
    pool: Count = 7
    head_width: Count = 1024
    detections: Count = 100
    """The most that an image gets."""
    least_score: Fraction = 0.05

    @model_validator(mode="after")
    def _mmdet_has_the_backbone(self) -> Self:
        if self.mmdet == "faster_rcnn" and not self.backbone.name.startswith("resnet"):
            raise ValueError("mmdet: faster_rcnn needs a ResNet backbone")
        return self


class DiffusionDetSettings(DetectorSettings):
    proposals: Count = 500
    """Noisy boxes per image in training."""
    stages: Count = 6
    heads: Count = 8
    pool: Count = 7
    pool_samples: Count = 2
    """Samples along each side of a pooled cell."""
    level_size: Count = 224
    """A box with this side, in pixels, is pooled at stride 16."""
    dynamic_width: Count = 64
    feedforward_width: Count = 2048
    signal_scale: Positive = 2.0
    init: Literal["xavier", "still"] = "xavier"
    """The decoder's starting weights. A short run needs `still`."""
    federated: Count | None = None
    """For LVIS: how many classes each step's loss covers. Null covers all."""

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.backbone.width % self.heads or self.backbone.width % 2 or self.backbone.width < 4:
            raise ValueError("backbone.width must be even, 4 or more, and a multiple of heads")
        return self


class BoxSampling(Settings):
    """DiffusionDet at test time. Changing it needs no retraining."""

    boxes: Count = 500
    steps: Annotated[int, Field(strict=True, ge=1, le=1000)] = 1
