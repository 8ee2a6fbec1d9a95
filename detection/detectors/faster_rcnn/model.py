"""torchvision's Faster R-CNN, at any size from the published one down to a CPU's."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import pad
from torchvision.models.detection import faster_rcnn
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.roi_heads import fastrcnn_loss
from torchvision.ops import MultiScaleRoIAlign
from torchvision.transforms.functional import normalize

from detection.detectors.backbone import MEAN, STD, Pyramid
from detection.detectors.faster_rcnn import FasterRCNNSettings
from detection.detectors.faster_rcnn.proposals import pairwise_iou, proposals_and_loss
from detection.detectors.interface import Detector, Prediction, Target
from detection.detectors.pooling import Pooler, as_table


class _RoIAlign(MultiScaleRoIAlign):
    """torchvision's values, with no pass for each level."""

    def forward(
        self, maps: dict[str, Tensor], boxes: list[Tensor], shapes: list[tuple[int, int]], table: Tensor | None = None
    ) -> Tensor:
        levels = [maps[name] for name in self.featmap_names]
        images = torch.repeat_interleave(torch.tensor(list(map(len, boxes)))).to(boxes[0].device)
        pool = Pooler(levels, self.output_size[0], self.sampling_ratio, self.canonical_scale, False, table)
        return pool(torch.cat(boxes), images).transpose(1, 2).unflatten(2, self.output_size)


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
        self.model.rpn.box_similarity = pairwise_iou

    @property
    def body(self) -> nn.Module:
        return self.model.backbone.body

    @property
    def max_detections(self) -> int:
        return int(min(self.model.roi_heads.detections_per_img, self.model.rpn._post_nms_top_n["testing"]))

    # torchvision keeps label 0 for the background.
    def loss(self, images: Tensor, targets: Sequence[Target]) -> Tensor:
        """torchvision's loss. Under autocast, the layers that give scores and boxes stay in fp32."""
        model = self.model
        heads = model.roi_heads
        height, width = images.shape[2:]
        stride = model.transform.size_divisible
        padded = pad(normalize(images, list(MEAN), list(STD)), (0, -width % stride, 0, -height % stride))
        listed = ImageList(padded, [(height, width)] * len(images))
        truth = [{"boxes": boxes, "labels": labels + 1} for boxes, labels in targets]
        maps = model.backbone(padded)
        table = as_table(levels := list(maps.values()))
        proposals, loss = proposals_and_loss(model.rpn, listed, levels, table, truth)
        proposals, _, labels, wanted = heads.select_training_samples(proposals, truth)
        features = heads.box_head(heads.box_roi_pool(maps, proposals, listed.image_sizes, table))
        with torch.autocast(images.device.type, enabled=False):
            return loss + sum(fastrcnn_loss(*heads.box_predictor(features.float()), labels, wanted))

    def predict(self, images: Tensor, seeds: Sequence[int]) -> list[Prediction]:
        return [(found["boxes"], found["scores"], found["labels"] - 1) for found in self.model(list(images))]
