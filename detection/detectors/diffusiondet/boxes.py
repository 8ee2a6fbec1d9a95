"""Box maths that tolerates the zero-size boxes which clamped noise makes."""

import math

import torch
from torch import Tensor
from torchvision.ops import box_convert

MAX_GROWTH = math.log(100_000 / 16)


def signal_to_xyxy(signal: Tensor, scale: float, frame: Tensor) -> Tensor:
    """Diffusion space (cxcywh in ±`scale`) to pixel corners. `frame` is [W, H, W, H]."""
    return box_convert((signal.clamp(-scale, scale) / scale + 1) / 2, "cxcywh", "xyxy") * frame


def xyxy_to_signal(xyxy: Tensor, scale: float, frame: Tensor) -> Tensor:
    return ((box_convert(xyxy / frame, "xyxy", "cxcywh") * 2 - 1) * scale).clamp(-scale, scale)


def apply_deltas(xyxy: Tensor, deltas: Tensor) -> Tensor:
    """Move centres by deltas[:2] / 2 of the size, and scale sizes by exp(deltas[2:]), in float32."""
    deltas = deltas.float()
    size = xyxy[..., 2:] - xyxy[..., :2]
    centre = xyxy[..., :2] + size * (0.5 + deltas[..., :2] / 2)
    half = size * deltas[..., 2:].clamp(max=MAX_GROWTH).exp() / 2
    return torch.cat([centre - half, centre + half], -1)


def iou_and_giou(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """For xyxy boxes [..., 4] that broadcast against each other."""
    (ax1, ay1, ax2, ay2) = a.unbind(-1)
    (bx1, by1, bx2, by2) = b.unbind(-1)
    overlap = (ax2.minimum(bx2) - ax1.maximum(bx1)).relu() * (ay2.minimum(by2) - ay1.maximum(by1)).relu()
    union = (ax2 - ax1) * (ay2 - ay1) + (bx2 - bx1) * (by2 - by1) - overlap
    hull = (ax2.maximum(bx2) - ax1.minimum(bx1)) * (ay2.maximum(by2) - ay1.minimum(by1))
    iou = overlap / union.clamp(min=1e-7)
    return iou, iou - (hull - union) / hull.clamp(min=1e-7)
