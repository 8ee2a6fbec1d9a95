"""Assign proposals to ground-truth boxes, SimOTA style, for a whole batch at once."""

import torch
from torch import Tensor

from detection.detectors.diffusiondet.boxes import iou_and_giou

CLASS_WEIGHT = 2.0
L1_WEIGHT = 5.0
GIOU_WEIGHT = 2.0
ALPHA = 0.25
GAMMA = 2.0
BEST_IOUS = 5
CENTRE_RADIUS = 2.5


@torch.no_grad()
def match(logits: Tensor, xyxy: Tensor, truth: Tensor, labels: Tensor, frame: Tensor) -> Tensor:
    """Each proposal's ground-truth index [B, N], or −1 for background.

    logits [B, N, K] and xyxy [B, N, 4] are predictions; truth [B, M, 4] and labels [B, M] are
    padded with label −1. A box goes unmatched only when every proposal is some other box's last.
    """
    real = labels >= 0
    iou, giou = iou_and_giou(xyxy[:, :, None], truth[:, None])  # [B, N, M]
    p = logits.sigmoid().gather(2, labels.clamp(min=0)[:, None].expand_as(iou))
    focal = ALPHA * (1 - p) ** GAMMA * -(p + 1e-8).log() - (1 - ALPHA) * p**GAMMA * -(1 - p + 1e-8).log()
    cost = CLASS_WEIGHT * focal + L1_WEIGHT * torch.cdist(xyxy / frame, truth / frame, p=1) - GIOU_WEIGHT * giou

    # How far each proposal's centre is from each box's, in that box's widths or heights.
    centre = (xyxy[..., :2] + xyxy[..., 2:]) / 2
    true_centre = (truth[..., :2] + truth[..., 2:]) / 2
    offset = (centre[:, :, None] - true_centre[:, None]).abs() / (truth[..., 2:] - truth[..., :2])[:, None]
    reach = offset[..., 0].maximum(offset[..., 1])
    near_any = ((reach < CENTRE_RADIUS) & real[:, None]).any(2, keepdim=True)
    cost = (cost + 100 * (reach >= 0.5) + 10_000 * ~near_any).masked_fill(~real[:, None], torch.inf)

    most = min(BEST_IOUS, xyxy.shape[1])
    k = iou.topk(most, dim=1).values.sum(1, keepdim=True).floor().clamp(min=1)
    wanted = (torch.arange(most, device=k.device)[:, None] < k) & real[:, None]
    cheapest = cost.topk(most, dim=1, largest=False).indices
    claims = torch.zeros_like(cost, dtype=torch.bool).scatter_(1, cheapest, wanted)
    owner = torch.where(claims.sum(2) > 1, cost.argmin(2), claims.byte().argmax(2)).masked_fill(~claims.any(2), -1)
    return _repaired(owner, cost, real)


def _repaired(owner: Tensor, cost: Tensor, real: Tensor) -> Tensor:
    """Give each box that has no proposal its cheapest spare one. Every round seats a box, so it ends."""
    boxes = torch.arange(real.shape[1], device=owner.device)
    for _ in boxes:
        held = owner[..., None] == boxes  # [B, N, M]
        waiting = real & ~held.any(1)
        if not waiting.any():
            break
        # Proposals in use are a last resort, and a box's best one is never taken from it.
        best = held & (torch.arange(owner.shape[1], device=owner.device)[:, None] == _cheapest(cost, held))
        price = cost + 100_000 * (owner >= 0)[..., None]
        open_pairs = waiting[:, None] & ~best.any(2, keepdim=True)
        bids = torch.zeros_like(held).scatter_(1, _cheapest(price, open_pairs), True) & open_pairs
        if not bids.any():
            break
        owner = torch.where(bids.any(2), cost.masked_fill(~bids, torch.inf).argmin(2), owner)
    return owner


def _cheapest(cost: Tensor, allowed: Tensor) -> Tensor:
    return cost.masked_fill(~allowed, torch.inf).argmin(1, keepdim=True)
