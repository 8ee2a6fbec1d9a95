"""The decoder: stages that each look inside the boxes, compare them, and move them."""

import math
from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn

from detection.detectors.diffusiondet import DiffusionDetSettings
from detection.detectors.diffusiondet.boxes import apply_deltas
from detection.detectors.pooling import Pooler

PRIOR = 0.01
"""Every class's probability before training."""


def _normed(inputs: int, outputs: int, bias: bool) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, outputs, bias), nn.LayerNorm(outputs), nn.ReLU())


class DynamicInteraction(nn.Module):
    """Each proposal's feature becomes two matrices that filter its own RoI."""

    def __init__(self, width: int, inner: int, cells: int) -> None:
        super().__init__()
        self.matrices = nn.Linear(width, 2 * width * inner)
        self.inner_norm = nn.LayerNorm(inner)
        self.outer_norm = nn.LayerNorm(width)
        self.out = _normed(cells * width, width, bias=True)

    def forward(self, feature: Tensor, rois: Tensor) -> Tensor:
        """feature [R, C] and rois [R, cells, C] to [R, C]."""
        first, second = self.matrices(feature).chunk(2, dim=1)
        width = feature.shape[1]
        rois = self.inner_norm(rois @ first.unflatten(1, (width, -1))).relu()
        rois = self.outer_norm(rois @ second.unflatten(1, (-1, width))).relu()
        return self.out(rois.flatten(1))


class Stage(nn.Module):
    def __init__(self, settings: DiffusionDetSettings, classes: int) -> None:
        super().__init__()
        width = settings.backbone.width
        hidden = settings.feedforward_width
        self.attention = nn.MultiheadAttention(width, settings.heads, batch_first=True)
        self.interaction = DynamicInteraction(width, settings.dynamic_width, settings.pool**2)
        self.feedforward = nn.Sequential(nn.Linear(width, hidden), nn.ReLU(), nn.Linear(hidden, width))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))
        self.modulation = nn.Sequential(nn.SiLU(), nn.Linear(4 * width, 2 * width))
        self.class_tower = _normed(width, width, bias=False)
        self.box_tower = nn.Sequential(*(_normed(width, width, bias=False) for _ in range(3)))
        self.to_logits = nn.Linear(width, classes)
        self.to_deltas = nn.Linear(width, 4)
        nn.init.constant_(self.to_logits.bias, math.log(PRIOR / (1 - PRIOR)))

    def start_still(self) -> None:
        """Start by moving no box, and by filtering every RoI alike.

        From Xavier's weights, boxes fly off and each proposal sees its RoI through a different random
        filter. A long run outgrows that; a short one does not.
        """
        for part in (self.attention.out_proj, self.feedforward[2], self.modulation, self.to_deltas):
            for parameter in part.parameters():
                nn.init.zeros_(parameter)
        nn.init.zeros_(self.interaction.matrices.weight)
        nn.init.normal_(self.interaction.matrices.bias)

    def forward(self, feature: Tensor, rois: Tensor, time: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """feature [B, N, C], rois [B·N, cells, C] and time [B, 4C] to the next feature, logits and deltas."""
        feature = self.norms[0](feature + self.attention(feature, feature, feature, need_weights=False)[0])
        feature = self.norms[1](feature + self.interaction(feature.flatten(0, 1), rois).view_as(feature))
        feature = self.norms[2](feature + self.feedforward(feature))
        scale, shift = self.modulation(time)[:, None].chunk(2, dim=2)
        timed = feature * (1 + scale) + shift
        return feature, self.to_logits(self.class_tower(timed)), self.to_deltas(self.box_tower(timed))


class Head(nn.Module):
    def __init__(self, settings: DiffusionDetSettings, classes: int) -> None:
        super().__init__()
        self.settings = settings
        width = settings.backbone.width
        self.time = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, 4 * width))
        self.stages = nn.ModuleList(Stage(settings, classes) for _ in range(settings.stages))
        for parameter in self.parameters():
            if parameter.dim() > 1:
                nn.init.xavier_uniform_(parameter)
        if settings.init == "still":
            for stage in self.stages:
                cast(Stage, stage).start_still()

    def forward(self, maps: Sequence[Tensor], xyxy: Tensor, times: Tensor) -> tuple[Tensor, Tensor]:
        """Noisy boxes [B, N, 4] at times [B] to every stage's logits [S, B, N, K] and boxes [S, B, N, 4]."""
        half = self.settings.backbone.width // 2
        angles = times[:, None] * torch.exp(torch.arange(half, device=times.device) * -math.log(10_000) / (half - 1))
        time = self.time(torch.cat([angles.sin(), angles.cos()], 1))
        pool = Pooler(maps, self.settings.pool, self.settings.pool_samples, self.settings.level_size)
        images = torch.arange(len(xyxy), device=xyxy.device).repeat_interleave(xyxy.shape[1])
        feature = None
        all_logits = []
        all_boxes = []
        for stage in self.stages:
            rois = pool(xyxy.flatten(0, 1), images)
            if feature is None:
                feature = rois.mean(1).unflatten(0, xyxy.shape[:2])
            feature, logits, deltas = stage(feature, rois, time)
            all_logits.append(logits)
            all_boxes.append(apply_deltas(xyxy, deltas))
            xyxy = all_boxes[-1].detach()
        return torch.stack(all_logits), torch.stack(all_boxes)
