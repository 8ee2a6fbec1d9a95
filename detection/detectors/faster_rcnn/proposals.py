"""torchvision's region proposal network in training, with the same loss and gradients for less work.

The loss reads only the few hundred anchors that are sampled in each image. So the head runs over the whole maps with no
gradient, for the proposals, and again at just those anchors.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, embedding, smooth_l1_loss
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.rpn import concat_box_prediction_layers

from detection.base.matmul import linear


def _neighbourhoods(maps: Sequence[Tensor], table: Tensor, images: Tensor, cells: Tensor) -> Tensor:
    """[n, 9·C]: the 3×3 features around some cells of `table`, with zeros past an edge."""
    shapes = torch.tensor([level.shape[2:] for level in maps], device=cells.device)
    ends = shapes.prod(1).cumsum(0)
    level = torch.bucketize(cells, ends, right=True)
    height, width = shapes[level, :, None].unbind(1)
    place = (cells - ends[level])[:, None] + height * width
    steps = torch.arange(9, device=cells.device)
    down, across = steps // 3 - 1, steps % 3 - 1
    rows, columns = place // width + down, place % width + across
    inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    taps = ((images * (len(table) // len(maps[0])) + cells)[:, None] + down * width + across) * inside
    # On a CPU, a dense gradient for so few rows would cost more to clear and add than to compute.
    return (embedding(taps, table, sparse=table.device.type == "cpu") * inside[..., None]).flatten(1)


def pairwise_iou(a: Tensor, b: Tensor) -> Tensor:
    """torchvision's `box_iou`, to the bit. Taking one coordinate at a time lets a CPU work on whole vectors."""
    ax1, ay1, ax2, ay2 = a.T[..., None]
    bx1, by1, bx2, by2 = b.T.contiguous()
    overlap = ax2.minimum(bx2).sub_(ax1.maximum(bx1)).relu_().mul_(ay2.minimum(by2).sub_(ay1.maximum(by1)).relu_())
    return overlap.div_(((ax2 - ax1) * (ay2 - ay1) + (bx2 - bx1) * (by2 - by1)).sub_(overlap))


def proposals_and_loss(
    rpn: Any, images: ImageList, maps: Sequence[Tensor], table: Tensor, targets: Sequence[dict[str, Tensor]]
) -> tuple[list[Tensor], Tensor]:
    """Under autocast, only the 3×3 convolution is in half precision. `table` is `maps` as `Pooler` holds them."""
    head = rpn.head
    full_precision = torch.autocast(table.device.type, enabled=False)
    with torch.no_grad():
        hidden = [head.conv(level) for level in maps]
        with full_precision:
            hidden = [level.float() for level in hidden]
            anchors = rpn.anchor_generator(images, hidden)
            logits, deltas = concat_box_prediction_layers(
                *([*map(f, hidden)] for f in (head.cls_logits, head.bbox_pred))
            )
            per_cell = head.cls_logits.out_channels
            counts = [level.shape[2] * level.shape[3] * per_cell for level in maps]
            boxes = rpn.box_coder.decode(deltas, anchors).view(len(anchors), -1, 4)
            proposals, _ = rpn.filter_proposals(boxes, logits, images.image_sizes, counts)
            labels, matched = rpn.assign_targets_to_anchors(anchors, targets)
            positive, negative = map(torch.stack, rpn.fg_bg_sampler(labels))
            image, anchor = (positive | negative).nonzero(as_tuple=True)
            is_object = positive[image, anchor].bool()
            wanted = rpn.box_coder.encode_single(torch.stack(matched)[image, anchor], anchors[0][anchor])

    conv = head.conv[0][0]
    around = _neighbourhoods(maps, table, image, anchor // per_cell)
    features = linear(around, conv.weight.movedim(1, -1).flatten(1), conv.bias).relu()
    with full_precision:
        own = (torch.arange(len(anchor), device=anchor.device), anchor % per_cell)
        logits, deltas = (
            linear(features.float(), layer.weight.flatten(1), layer.bias).unflatten(1, (per_cell, -1))[own]
            for layer in (head.cls_logits, head.bbox_pred)
        )
        errors = torch.where(is_object[:, None], deltas - wanted, 0)
        box_loss = smooth_l1_loss(errors, torch.zeros_like(errors), beta=1 / 9, reduction="sum") / len(anchor)
        return proposals, box_loss + binary_cross_entropy_with_logits(logits[:, 0], is_object.float())
