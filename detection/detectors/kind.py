"""What the pipeline knows of a detector before it builds one. Nothing here imports torch, so `status` stays quick."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field

from detection.data.settings import Count, Fraction, Jitter, Length, Positive, Recipe, Settings, Size

if TYPE_CHECKING:
    import numpy as np

    from detection.detectors.interface import Detector

FORMAT_VERSION = 2
Fitted = dict[str, tuple[Any, str]]
"""By key, a value and the reason for it."""
Locate = Callable[[str], str]
"""Says where a path in the settings is found."""


class Backbone(Settings):
    """An ImageNet ResNet with frozen batch norm, or a Swin transformer, under a feature pyramid."""

    name: Literal["resnet18", "resnet34", "resnet50", "resnet101", "swin_tiny", "swin_small", "swin_base"] = "resnet50"
    """The architecture."""
    weights: str = "timm/resnet50.tv_in1k"
    """A timm repository on Hugging Face, or a safetensors file with timm's key names."""
    stages: Annotated[int, Field(strict=True, ge=2, le=4)] = 4
    """How many residual stages are kept, from 2 to 4. Each is one pyramid level, at strides 4, 8, 16 and 32."""
    width: Count = 256
    """The pyramid's channels."""
    lr_factor: Positive = 1.0
    """Its pretrained layers learn at this share of the rate."""


class TrainedSettings(Settings):
    """What every detector that our loop trains has. Defaults are the published sizes."""

    size: Size = (800, 456)
    """Every image is scaled to this width and height."""
    keep_aspect: bool = False
    """Scale each image to fit `size`, upright or on its side, and stretch none."""
    crop_size: Size | None = None
    """Train on crops of this width and height. Nine in ten are made to hold an object. Null shows the whole image."""
    tile_size: Size | None = None
    """Detect in overlapping tiles of this width and height. Null takes each image whole. An object of up to a quarter
    of a tile's side is whole in some tile."""
    jitter: Jitter = Jitter()
    repeat_threshold: Fraction = 0.0
    """Repeat-factor sampling in every arm, as LVIS recipes have it. 0 turns it off."""
    train: Recipe

    @property
    def length(self) -> Length:
        return self.train

    @property
    def body_lr_factor(self) -> float:
        """The share of the rate at which its backbone learns."""
        return 1.0


class DetectorSettings(TrainedSettings):
    """A detector that stands on an ImageNet backbone."""

    backbone: Backbone = Backbone()
    start: str | None = None
    """Your own weights to start from, in place of ImageNet's. Give a detector's folder or a safetensors file."""

    @property
    def body_lr_factor(self) -> float:
        return self.backbone.lr_factor


def following_length(stated: Mapping[str, Any], usual: Length | None) -> dict[str, Any]:
    """`stated`, with the usual length and batch where it has none of its own."""
    length = (usual or Length(steps=1000, batch=8)).model_dump(include=set(Length.model_fields))
    has_own = stated.get("steps") or stated.get("epochs")
    return {**({"batch": length["batch"]} if has_own else length), **stated}


class DetectorKind(ABC):
    name: str
    """Its name in `detectors`, and that of its section of the settings; or else a model's `kind` in `models`."""
    title: str
    version: int
    """Raise it when a change alters what training makes."""
    settings: type[Settings]
    inference: type[Settings] | None = None
    """Settings that apply only at test time, and so need no retraining."""
    weight_keys: tuple[str, ...] = ("backbone.weights", "start")
    """Keys that name weights, which are watched for changes if they are local."""
    config_keys: tuple[str, ...] = ()
    """Keys besides the weights whose value may be a local file, which is then watched for changes."""
    is_command = False
    """A user's own program trains and runs it, with devices and a precision of its choosing."""

    def completed(self, stated: Mapping[str, Any], usual: TrainedSettings | None) -> dict[str, Any]:
        """For an entry of `models`: its settings, with what it leaves out taken from the `usual` detector's."""
        return dict(stated)

    def blueprint(self, settings: Any, locate: Locate) -> dict[str, Any]:
        """Whatever else `build` needs, as plain data. It is stored with the detector."""
        return {}

    @abstractmethod
    def build(self, settings: Any, class_names: Sequence[str], blueprint: Mapping[str, Any]) -> "Detector":
        """A detector with random weights."""

    def start(self, detector: "Detector", settings: Any, blueprint: Mapping[str, Any], locate: Locate) -> None:
        """Give a detector from `build` its starting weights."""
        from detection.detectors.starts import start_from_backbone

        start_from_backbone(self, detector, settings, blueprint, locate)

    def fitted(self, settings: Any, boxes: "np.ndarray", most_boxes: int) -> Fitted:
        """For a plan: its own settings that suit objects of these widths and heights [n, 2], in input pixels."""
        return {}

    def fitted_inference(self, inference: Any, most_boxes: int) -> Fitted:
        """The same for its test-time settings."""
        return {}

    def model_name(self, blueprint: Mapping[str, Any]) -> str:
        """What a report calls it."""
        return self.title

    def check(self, settings: Any, locate: Locate) -> None:  # noqa: B027 (Most kinds have nothing to check.)
        """Raise InputError if training would fail, so that it does before any stage runs."""
