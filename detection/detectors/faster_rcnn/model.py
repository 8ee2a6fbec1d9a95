"""torchvision's Faster R-CNN, at any size from the published one down to a CPU's."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torchvision.models.detection import faster_rcnn
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.ops import MultiScaleRoIAlign

from detection.detectors.backbone import MEAN, STD, Pyramid
from detection.detectors.faster_rcnn import FasterRCNNSettings
from detection.detectors.interface import Detector, Prediction, Target, mixed_only_in
from detection.detectors.pooling import Pooler


class _RoIAlign(MultiScaleRoIAlign):
    """torchvision's values. On a CPU, our pooling takes a fifth off a training step."""

    def forward(self, maps: dict[str, Tensor], boxes: list[Tensor], shapes: list[tuple[int, int]]) -> Tensor:
        if boxes[0].device.type != "cpu":
            return super().forward(maps, boxes, shapes)
        levels = [maps[name] for name in self.featmap_names]
        images = torch.tensor(list(map(len, boxes)))
        pool = Pooler(levels, self.output_size[0], self.sampling_ratio, self.canonical_scale, aligned=False)
        return pool(torch.cat(boxes), torch.repeat_interleave(images)).transpose(1, 2).unflatten(2, self.output_size)


class _SharedBoxes(faster_rcnn.FastRCNNPredictor):
    def __init__(self, width: int, classes: int) -> None:
        super().__init__(width, classes)
        self.bbox_pred = nn.Linear(width, 4)
        nn.init.normal_(self.bbox_pred.weight, std=0.001)
        nn.init.zeros_(self.bbox_pred.bias)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        logits, deltas = super().forward(features)
        return logits, deltas.repeat(1, logits.shape[1])


class FasterRCNN(Detector):
    kind = "faster_rcnn"

    def __init__(self, settings: FasterRCNNSettings, class_names: Sequence[str]) -> None:
        super().__init__(settings, class_names)
        stages = settings.backbone.stages
        width = settings.backbone.width
        levels = settings.anchor_levels
        predictor = _SharedBoxes if settings.shared_boxes else faster_rcnn.FastRCNNPredictor
        self.model = faster_rcnn.FasterRCNN(
            Pyramid(settings.backbone, extra_level=levels > stages),
            image_mean=MEAN,
            image_std=STD,
            # Left alone, torchvision enlarges every image to 800 pixels.
            _skip_resize=True,
            fixed_size=settings.size,
            size_divisible=2 ** (stages + 1),
            rpn_anchor_generator=AnchorGenerator(
                tuple((settings.anchor * 2**level,) for level in range(levels)), ((0.5, 1.0, 2.0),) * levels
            ),
            rpn_pre_nms_top_n_train=2 * settings.proposals,
            rpn_post_nms_top_n_train=2 * settings.proposals,
            rpn_pre_nms_top_n_test=settings.proposals,
            rpn_post_nms_top_n_test=settings.proposals,
            box_roi_pool=_RoIAlign(
                [str(level) for level in range(stages)], settings.pool, 2, canonical_scale=7 * settings.anchor
            ),
            box_head=faster_rcnn.TwoMLPHead(width * settings.pool**2, settings.head_width),
            box_predictor=predictor(settings.head_width, len(class_names) + 1),
            box_detections_per_img=settings.detections,
            box_score_thresh=settings.least_score,
            box_batch_size_per_image=settings.rois,
            box_positive_fraction=settings.positives,
        )

    @property
    def body(self) -> nn.Module:
        return self.model.backbone.body

    @property
    def max_detections(self) -> int:
        return int(min(self.model.roi_heads.detections_per_img, self.model.rpn._post_nms_top_n["testing"]))

    # torchvision keeps label 0 for the background.
    def loss(self, images: Tensor, targets: Sequence[Target]) -> Tensor:
        with mixed_only_in(self.model.backbone, images.device.type):
            losses = self.model(list(images), [{"boxes": boxes, "labels": labels + 1} for boxes, labels in targets])
        return torch.stack(list(losses.values())).sum()

    def predict(self, images: Tensor, seeds: Sequence[int]) -> list[Prediction]:
        return [(found["boxes"], found["scores"], found["labels"] - 1) for found in self.model(list(images))]
