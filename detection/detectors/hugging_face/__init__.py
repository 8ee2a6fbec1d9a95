"""Any checkpoint that transformers' `AutoModelForObjectDetection` opens, such as DETR, RT-DETR or D-FINE."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

from pydantic import field_validator, model_validator

from detection.data.settings import Positive, with_names_as_text
from detection.detectors.kind import DetectorKind, Locate, TrainedSettings, following_length

if TYPE_CHECKING:
    from detection.detectors.interface import Detector

RECIPE = {"lr": 1e-4, "lr_batch": 4, "warmup": 100, "clip": 0.1}
"""DETR's published rate and clipping, which RT-DETR and D-FINE keep."""
TITLES = {"detr": "DETR", "rt_detr": "RT-DETR", "rt_detr_v2": "RT-DETRv2", "d_fine": "D-FINE", "yolos": "YOLOS"}


class TransformersSettings(TrainedSettings):
    """A detector from transformers, which starts from a checkpoint's weights."""

    model: str
    """A Hugging Face name, or a folder. Only weights are read from it, and never code."""
    backbone_lr_factor: Positive = 0.1
    """Its backbone learns at this share of the rate."""
    classes: dict[str, str] = {}
    """For a class of yours that the checkpoint knows by another name, that name, such as `{pedestrian: person}`.
    Classes that match start from what the checkpoint has learned of them."""

    _names_are_text = field_validator("classes", mode="before")(with_names_as_text)

    @model_validator(mode="after")
    def _sees_one_frame(self) -> Self:
        if self.crop_size != self.tile_size:
            raise ValueError("it predicts boxes as fractions of its frame, so crop_size and tile_size must be equal")
        return self

    @property
    def body_lr_factor(self) -> float:
        return self.backbone_lr_factor


class _Kind(DetectorKind):
    name = "transformers"
    title = "a transformers model"
    version = 1
    settings = TransformersSettings
    weight_keys = ("model",)

    def completed(self, stated: Mapping[str, Any], usual: TrainedSettings | None) -> dict[str, Any]:
        view = usual.model_dump(include={"size", "keep_aspect", "repeat_threshold"}) if usual else {}
        frame = stated.get("crop_size", stated.get("tile_size", usual and "size" not in stated and usual.tile_size))
        train = stated.get("train", {})
        if isinstance(train, dict):
            own_rate = {"lr_batch": None} if "lr" in train else {}
            train = RECIPE | own_rate | following_length(train, usual.train if usual else None)
        return {**view, "crop_size": frame or None, "tile_size": frame or None, **stated, "train": train}

    def blueprint(self, settings: TransformersSettings, locate: Locate) -> dict[str, Any]:
        from detection.detectors.hugging_face.model import blueprint

        return blueprint(locate(settings.model))

    def build(
        self, settings: TransformersSettings, class_names: Sequence[str], blueprint: Mapping[str, Any]
    ) -> "Detector":
        from detection.detectors.hugging_face.model import TransformersDetector

        return TransformersDetector(settings, class_names, blueprint)

    def start(self, detector: Any, settings: Any, blueprint: Mapping[str, Any], locate: Locate) -> None:
        from detection.detectors.starts import class_layers

        detector.start_from(locate(settings.model), settings.classes, class_layers(self, detector, settings, blueprint))

    def model_name(self, blueprint: Mapping[str, Any]) -> str:
        model_type = str(blueprint["config"]["model_type"])
        return TITLES.get(model_type, model_type)


KIND = _Kind()
