"""RoIAlign over a feature pyramid, as one weighted lookup.

It gives torchvision's values, with no pass for each level.
On a CPU, torchvision's backward pass would be the costliest operation of a training step.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag


def _taps(low: Tensor, high: Tensor, side: Tensor, cells: int, samples: int) -> tuple[Tensor, Tensor]:
    """Along one axis, for R boxes in feature units: the indices and weights [R, cells, 2·samples] to blend."""
    low = low[:, None]
    high = high[:, None]
    side = side[:, None]
    at = low - 0.5 + (high - low) * (torch.arange(cells * samples, device=low.device) + 0.5) / (cells * samples)
    inside = (at >= -1) & (at <= side)
    at = at.nan_to_num().clamp(min=0).minimum(side - 1)
    below = at.floor()
    indices = torch.stack([below, (below + 1).minimum(side - 1)], 2).long()
    weights = torch.stack([1 - (at - below), at - below], 2) * inside[..., None] / samples
    return indices.view(-1, cells, 2 * samples), weights.view(-1, cells, 2 * samples)


class _Lookup(torch.autograd.Function):
    """A weighted sum of a table's rows. On a CPU, torch's backward pass sorts the indices, and SciPy's need not."""

    @staticmethod
    def forward(context: Any, table: Tensor, indices: Tensor, weights: Tensor) -> Tensor:
        context.save_for_backward(indices, weights)
        context.rows = len(table)
        return embedding_bag(indices, table.detach(), mode="sum", per_sample_weights=weights)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        from scipy.sparse import csc_array  # Imported here because only training needs it.

        indices, weights = context.saved_tensors
        starts = np.arange(0, indices.numel() + 1, indices.shape[1])
        taps = csc_array((weights.numpy().ravel(), indices.numpy().ravel(), starts), (context.rows, len(indices)))
        return torch.from_numpy(taps @ gradient.contiguous().numpy()), None, None


def as_table(maps: Sequence[Tensor]) -> Tensor:
    """A row for each cell, image by image and then level by level: [B·cells, C], in fp32."""
    return torch.cat([level.flatten(2).transpose(1, 2) for level in maps], 1).flatten(0, 1).float()


class Pooler:
    """Boxes to features [R, cells², C]. A box whose side is `level_size` is pooled at stride 16."""

    def __init__(
        self,
        maps: Sequence[Tensor],
        cells: int,
        samples: int,
        level_size: float,
        aligned: bool = True,
        table: Tensor | None = None,
    ) -> None:
        self._cells = cells
        self._samples = samples
        self._level_size = level_size
        self._aligned = aligned
        self._table = as_table(maps) if table is None else table
        self._shapes = torch.tensor([level.shape[2:] for level in maps], device=self._table.device)
        self._cells_in_image = len(self._table) // len(maps[0])
        self._starts = self._shapes.prod(1).cumsum(0) - self._shapes.prod(1)

    def __call__(self, xyxy: Tensor, images: Tensor) -> Tensor:
        """Boxes [R, 4], and the image [R] that each is in."""
        cells = self._cells
        samples = self._samples
        side = (xyxy[:, 2:] - xyxy[:, :2]).prod(1).sqrt().nan_to_num()
        level = (2 + torch.log2(side / self._level_size + 1e-8)).floor().clamp(0, len(self._shapes) - 1).long()
        x1, y1, x2, y2 = (xyxy / 2 ** (level[:, None] + 2)).unbind(1)
        if not self._aligned:  # The original RoIAlign: half a cell off, and at least one cell wide.
            x1, y1, x2, y2 = x1 + 0.5, y1 + 0.5, x2.maximum(x1 + 1) + 0.5, y2.maximum(y1 + 1) + 0.5
        height, width = self._shapes[level].unbind(1)
        rows, down = _taps(y1, y2, height, cells, samples)
        columns, across = _taps(x1, x2, width, cells, samples)
        rows = rows * width[:, None, None] + (images * self._cells_in_image + self._starts[level])[:, None, None]
        taps = (2 * samples) ** 2
        indices = (rows[:, :, None, :, None] + columns[:, None, :, None, :]).view(-1, taps)
        weights = (down[:, :, None, :, None] * across[:, None, :, None, :]).view(-1, taps)
        table = self._table
        if table.device.type == "cpu":
            pooled = _Lookup.apply(table, indices, weights)
        else:
            pooled = embedding_bag(indices, table, mode="sum", per_sample_weights=weights)
        return pooled.view(len(xyxy), cells**2, table.shape[1])
