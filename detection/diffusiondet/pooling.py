"""Aligned RoIAlign over a feature pyramid, as one weighted lookup.

It gives torchvision's values, in the layout that the head reads, with no pass for each level.
On a CPU, torchvision's backward pass would be the costliest operation of a training step.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from detection.settings import DiffusionDetSettings


def _taps(low: Tensor, high: Tensor, side: Tensor, cells: int, samples: int) -> tuple[Tensor, Tensor]:
    """Along one axis, for R boxes in feature units: the indices and weights [R, cells, 2·samples] to blend."""
    low, high, side = low[:, None], high[:, None], side[:, None]
    at = low - 0.5 + (high - low) * (torch.arange(cells * samples, device=low.device) + 0.5) / (cells * samples)
    inside = (at >= -1) & (at <= side)
    at = at.nan_to_num().clamp(min=0).minimum(side - 1)
    below = at.floor()
    indices = torch.stack([below, (below + 1).minimum(side - 1)], 2).long()
    weights = torch.stack([1 - (at - below), at - below], 2) * inside[..., None] / samples
    return indices.view(len(at), cells, -1), weights.view(len(at), cells, -1)


class Pooler:
    """Boxes [B, N, 4] to features [B·N, cells, C], each from the level that suits its size."""

    def __init__(self, maps: Sequence[Tensor], settings: DiffusionDetSettings) -> None:
        self._settings = settings
        self._table = torch.cat([level.float().flatten(2).transpose(1, 2) for level in maps], 1)  # [B, places, C]
        self._shapes = torch.tensor([level.shape[2:] for level in maps], device=self._table.device)
        self._starts = self._shapes.prod(1).cumsum(0) - self._shapes.prod(1)

    def __call__(self, xyxy: Tensor) -> Tensor:
        cells, samples = self._settings.pool, self._settings.pool_samples
        images = torch.arange(len(xyxy), device=xyxy.device).repeat_interleave(xyxy.shape[1])
        xyxy = xyxy.flatten(0, 1)
        side = (xyxy[:, 2:] - xyxy[:, :2]).prod(1).sqrt().nan_to_num()
        level = (2 + torch.log2(side / self._settings.level_size + 1e-8)).floor().clamp(0, len(self._shapes) - 1).long()
        x1, y1, x2, y2 = (xyxy / 2 ** (level[:, None] + 2)).unbind(1)
        height, width = self._shapes[level].unbind(1)
        rows, down = _taps(y1, y2, height, cells, samples)
        columns, across = _taps(x1, x2, width, cells, samples)
        rows = rows * width[:, None, None] + (images * self._table.shape[1] + self._starts[level])[:, None, None]
        taps = (2 * samples) ** 2
        indices = (rows[:, :, None, :, None] + columns[:, None, :, None, :]).view(-1, taps)
        weights = (down[:, :, None, :, None] * across[:, None, :, None, :]).view(-1, taps)
        pooled = embedding_bag(indices, self._table.flatten(0, 1), mode="sum", per_sample_weights=weights)
        return pooled.view(len(xyxy), cells**2, -1)
