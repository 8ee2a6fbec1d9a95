"""The set-prediction loss, summed over the decoder's stages."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torchvision.ops import sigmoid_focal_loss

from detection.detectors.diffusiondet.boxes import iou_and_giou
from detection.detectors.diffusiondet.matcher import ALPHA, CLASS_WEIGHT, GAMMA, GIOU_WEIGHT, L1_WEIGHT, match
from detection.detectors.interface import Target


def _padded(targets: Sequence[Target], frame: Tensor) -> tuple[Tensor, Tensor]:
    most = max(1, *(len(labels) for _, labels in targets))
    truth = frame.new_tensor([0, 0, 1, 1]).repeat(len(targets), most, 1)
    labels = torch.full(truth.shape[:2], -1, device=frame.device)
    for image, (boxes, classes) in enumerate(targets):
        truth[image, : len(boxes)] = boxes
        labels[image, : len(boxes)] = classes
    return truth, labels


def federated_classes(targets: Sequence[Target], class_images: Tensor, count: int) -> Tensor:
    """[K], true for the classes in the batch and for others drawn by the root of their frequency.

    LVIS labels only some classes in each image, so the rest may not be punished as absent.
    """
    covered = torch.zeros_like(class_images, dtype=torch.bool)
    covered[torch.cat([labels for _, labels in targets])] = True
    odds = class_images.sqrt() * ~covered
    wanted = min(count - 1 - int(covered.sum()), int((odds > 0).sum()))  # The background counts as one.
    if wanted > 0:
        covered[torch.multinomial(odds, wanted)] = True
    return covered


def set_loss(
    logits: Tensor, xyxy: Tensor, targets: Sequence[Target], frame: Tensor, covered: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The loss, and how many boxes the last stage left unmatched.

    logits [S, B, N, K] and xyxy [S, B, N, 4] hold all S stages. Each is matched on its own.
    `covered` [K] limits the classification loss to some classes.
    """
    stages = len(logits)
    truth, labels = _padded(targets, frame)
    truth = truth.repeat(stages, 1, 1)
    labels = labels.repeat(stages, 1)
    logits = logits.flatten(0, 1).float()
    xyxy = xyxy.flatten(0, 1)
    owner = match(logits, xyxy, truth, labels, frame)
    image, proposal = (owner >= 0).nonzero(as_tuple=True)
    box = owner[image, proposal]

    wanted = torch.zeros_like(logits)
    wanted[image, proposal, labels[image, box]] = 1
    focal = sigmoid_focal_loss(logits, wanted, ALPHA, GAMMA)
    focal = (focal if covered is None else focal * covered).view(stages, -1).sum(1)
    found = xyxy[image, proposal]
    true = truth[image, box]
    geometry = L1_WEIGHT * ((found - true) / frame).abs().sum(1) + GIOU_WEIGHT * (1 - iou_and_giou(found, true)[1])

    matched = (owner >= 0).view(stages, -1).sum(1).clamp(min=1)
    loss = (CLASS_WEIGHT * focal / matched).sum() + (geometry / matched[image // len(targets)]).sum()
    unmatched = labels >= 0
    unmatched[image, box] = False
    return loss, unmatched[-len(targets) :].sum()
