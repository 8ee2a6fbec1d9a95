"""A transformers detection model behind our interface."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Self

import torch
from torch import Tensor, nn
from torchvision.ops import box_convert
from transformers import AutoConfig, AutoModelForObjectDetection
from transformers.models.auto.modeling_auto import MODEL_FOR_OBJECT_DETECTION_MAPPING_NAMES

from detection.base.errors import InputError, first_few
from detection.base.files import read_json
from detection.base.hub import model_file
from detection.base.pretrained import load_part, loading
from detection.detectors.backbone import MEAN, STD
from detection.detectors.hugging_face import TransformersSettings
from detection.detectors.interface import Detector, Prediction, Target, mixed_only_in

STRIDE = 32
UNNORMALISED = ("rt_detr", "rt_detr_v2", "d_fine")
"""These take pixels from 0 to 1, unless their `preprocessor_config.json` says otherwise."""


def blueprint(model: str) -> dict[str, Any]:
    """The checkpoint's config, and how it normalises pixels."""
    with loading(model):
        model_type = read_json(model_file(model, "config.json")).get("model_type")
        if model_type not in MODEL_FOR_OBJECT_DETECTION_MAPPING_NAMES:
            raise InputError(f"{model} is a {model_type}, which is no object detector that transformers has")
        config = json.loads(AutoConfig.from_pretrained(model_file(model, "config.json")).to_json_string(use_diff=False))
        processor = {"do_normalize": model_type not in UNNORMALISED}
        with suppress(InputError):
            processor |= read_json(model_file(model, "preprocessor_config.json"))
    mean, std = (processor.get("image_mean", MEAN), processor.get("image_std", STD))
    normalised = {"mean": mean, "std": std} if processor["do_normalize"] else {"mean": [0] * 3, "std": [1] * 3}
    return {"config": {key: value for key, value in config.items() if key != "_name_or_path"}, **normalised}


def _built(config: Mapping[str, Any], class_names: Sequence[str]) -> Any:
    labels = {"id2label": dict(enumerate(class_names)), "label2id": {name: at for at, name in enumerate(class_names)}}
    return AutoModelForObjectDetection.from_config(AutoConfig.for_model(**{**config, **labels})).float()


def _word(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", name).strip().casefold()


class TransformersDetector(Detector):
    kind = "transformers"
    mean: Tensor
    std: Tensor

    def __init__(self, settings: TransformersSettings, class_names: Sequence[str], about: Mapping[str, Any]) -> None:
        super().__init__(settings, class_names)
        self.about |= {key: about[key] for key in ("config", "mean", "std")}
        self.model = _built(about["config"], class_names)
        if not any(each.requires_grad for each in self.body.parameters()):  # DETR's rule freezes all of some ResNets.
            self.body.requires_grad_(True)
        for name in ("mean", "std"):
            self.register_buffer(name, torch.tensor(about[name], dtype=torch.float32).view(-1, 1, 1), persistent=False)
        # Some choose their queries among the cells at stride 8, so a frame needs at least as many cells.
        self._least_side = 8 * math.isqrt(self.max_detections) + 8

    @property
    def body(self) -> nn.Module:
        named = (module for name, module in self.model.named_modules() if name.endswith("backbone"))
        return next(named, self.model.base_model)

    @property
    def max_detections(self) -> int:
        config = self.model.config
        return int(getattr(config, "num_queries", None) or getattr(config, "num_detection_tokens", 100))

    def train(self, mode: bool = True) -> Self:
        """Batch norms keep the checkpoint's statistics, so that a result does not depend on how a batch is split."""
        super().train(mode)
        for module in self.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.eval()
        return self

    @torch.no_grad()
    def start_from(self, model: str, other_names: Mapping[str, str], class_layers: set[str]) -> None:
        """Take all of the checkpoint's weights, but of its class layers only the rows of classes that we have too."""
        start = load_part(AutoModelForObjectDetection, model, None)
        known = {_word(name): int(row) for row, name in start.config.id2label.items()}
        for name, other in other_names.items():
            if name not in self.class_names or _word(other) not in known:
                side = self.class_names if name not in self.class_names else sorted(known)
                raise InputError(f"classes maps {name!r} to {other!r}, but there are only {first_few(side, 100)}")
        theirs = [known.get(_word(other_names.get(name, name))) for name in self.class_names]
        rows = {own: row for own, row in enumerate(theirs) if row is not None}
        self.about["carried_over"] = [self.class_names[own] for own in rows]
        weights = start.state_dict()
        for key, value in self.model.state_dict().items():
            if f"model.{key}" not in class_layers:
                value.copy_(weights[key])
                continue
            value[list(rows)] = weights[key][list(rows.values())]
            if len(value) > len(self.class_names):  # The last row is "no object", or padding.
                value[-1] = weights[key][-1]

    def _framed(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Normalised, and stretched a little to whole strides. Also the images' own [w, h, w, h].

        Padding would not do: DETR has learned to give its boxes as fractions of the part that is not padding.
        """
        height, width = images.shape[2:]
        size = [math.ceil(max(side - STRIDE / 2, self._least_side) / STRIDE) * STRIDE for side in (height, width)]
        if size != [height, width]:
            images = nn.functional.interpolate(images, size, mode="bilinear")
        return (images - self.mean) / self.std, images.new_tensor([width, height] * 2)

    def loss(self, images: Tensor, targets: Sequence[Target]) -> Tensor:
        pixels, frame = self._framed(images)
        labels = [
            {"class_labels": labels, "boxes": box_convert(boxes / frame, "xyxy", "cxcywh")} for boxes, labels in targets
        ]
        with mixed_only_in(self.body, images.device.type):
            try:
                return self.model(pixel_values=pixels, labels=labels).loss
            except ValueError:  # Its matcher refuses boxes that are not finite, and the loop says what to do then.
                if self.model(pixel_values=pixels).pred_boxes.isfinite().all():
                    raise
        return torch.stack([each.sum() for each in self.parameters() if each.requires_grad]).sum() * math.nan

    def predict(self, images: Tensor, seeds: Sequence[int]) -> list[Prediction]:
        pixels, frame = self._framed(images)
        found = self.model(pixel_values=pixels)
        classes = len(self.class_names)
        has_no_object_row = found.logits.shape[2] > classes
        chances = found.logits.softmax(2)[..., :classes] if has_no_object_row else found.logits.sigmoid()
        scores, places = chances.flatten(1).topk(min(self.max_detections, chances[0].numel()))
        boxes = box_convert(found.pred_boxes, "cxcywh", "xyxy") * frame
        return [
            (each[at // classes], score, at % classes) for each, score, at in zip(boxes, scores, places, strict=True)
        ]
