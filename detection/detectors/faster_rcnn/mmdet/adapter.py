"""An mmdet model as one of our detectors: it trains through our loop, data and checkpoints."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from detection.base.errors import InputError
from detection.detectors.faster_rcnn import FasterRCNNSettings
from detection.detectors.faster_rcnn.mmdet.configs import made_safe
from detection.detectors.faster_rcnn.mmdet.operations import import_mmdet
from detection.detectors.interface import Detector, Prediction, Target, mixed_only_in


def _tuples(node: Any) -> Any:
    """JSON has only lists, and mmdet asserts that some of them are tuples."""
    if isinstance(node, dict):
        return {k: tuple(v) if k in ("stage_with_dcn", "octave_scales") else _tuples(v) for k, v in node.items()}
    return [_tuples(item) for item in node] if isinstance(node, list) else node


class MMDetector(Detector):
    kind = "faster_rcnn"

    def __init__(self, settings: FasterRCNNSettings, class_names: Sequence[str], config: dict[str, Any]) -> None:
        super().__init__(settings, class_names)
        import_mmdet()
        from mmdet.registry import MODELS
        from mmengine import ConfigDict, MMLogger

        MMLogger.get_current_instance().setLevel("ERROR")
        self.about["mmdet"] = made_safe(config, len(class_names))
        try:
            self.model = MODELS.build(ConfigDict(_tuples(self.about["mmdet"])))
        except (KeyError, TypeError, AssertionError, ImportError, RuntimeError) as error:
            raise InputError(f"mmdet: {settings.mmdet} cannot be built: {' '.join(str(error).split())}") from None
        self.model.init_weights()

    @property
    def body(self) -> nn.Module:
        return self.model.backbone

    def _inputs(self, images: Tensor, targets: Sequence[Target] | None) -> dict[str, Any]:
        """mmdet's loaders give BGR from 0 to 255, which each config's own preprocessor then normalises and pads."""
        from mmdet.structures import DetDataSample
        from mmengine.structures import InstanceData

        shape = tuple(images.shape[2:])
        samples = [
            DetDataSample(metainfo={"img_shape": shape, "ori_shape": shape, "scale_factor": (1, 1)}) for _ in images
        ]
        for sample, (boxes, labels) in zip(samples, targets or (), strict=False):
            sample.gt_instances = InstanceData(bboxes=boxes, labels=labels)
        prepare = self.model.data_preprocessor.to(images.device)
        return prepare({"inputs": list(images.flip(1) * 255), "data_samples": samples}, targets is not None)

    def loss(self, images: Tensor, targets: Sequence[Target]) -> Tensor:
        with mixed_only_in(self.model.backbone, images.device.type):
            return self.model.parse_losses(self.model(**self._inputs(images, targets), mode="loss"))[0]

    def predict(self, images: Tensor, seeds: Sequence[int]) -> list[Prediction]:
        found = []
        for result in self.model(**self._inputs(images, None), mode="predict"):
            ranked = result.pred_instances[result.pred_instances.scores.argsort(descending=True, stable=True)]
            found.append((ranked.bboxes, ranked.scores, ranked.labels))
        return found

    def try_out(self) -> None:
        """Train and predict once on noise, so that a missing operation shows now and not after days."""
        from mmcv.ops import batched_nms

        images = torch.rand(2, 3, 128, 128)
        box = torch.tensor([[16.0, 16, 96, 96]])
        self.train().loss(images, [(box, torch.tensor([0]))] * 2).backward()
        with torch.no_grad():
            self.eval().predict(images, [0, 0])
        tests = self.about["mmdet"].get("test_cfg") or {}  # An untrained model may find nothing to suppress.
        for part in (tests, *tests.values()) if isinstance(tests, dict) else ():
            if isinstance(part, dict) and "type" in part.get("nms", {}):
                batched_nms(box, torch.ones(1), torch.zeros(1), part["nms"])
