"""RoIAlign over a feature pyramid, as one weighted lookup.

It gives torchvision's values, with no pass for each level.
On a CPU, torchvision's backward pass would be the costliest operation of a training step.
"""

from collections.abc import Sequence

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


class Pooler:
    """Boxes to features [R, cells², C]. A box whose side is `level_size` is pooled at stride 16."""

    def __init__(
        self, maps: Sequence[Tensor], cells: int, samples: int, level_size: float, aligned: bool = True
    ) -> None:
        self._cells = cells
        self._samples = samples
        self._level_size = level_size
        self._aligned = aligned
        self._table = torch.cat([level.float().flatten(2).transpose(1, 2) for level in maps], 1)  # [B, places, C]
        self._shapes = torch.tensor([level.shape[2:] for level in maps], device=self._table.device)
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
        rows = rows * width[:, None, None] + (images * self._table.shape[1] + self._starts[level])[:, None, None]
        taps = (2 * samples) ** 2
        indices = (rows[:, :, None, :, None] + columns[:, None, :, None, :]).view(-1, taps)
        weights = (down[:, :, None, :, None] * across[:, None, :, None, :]).view(-1, taps)
        pooled = embedding_bag(indices, self._table.flatten(0, 1), mode="sum", per_sample_weights=weights)
        return pooled.view(len(xyxy), cells**2, self._table.shape[2])
