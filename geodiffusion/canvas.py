"""The canvas: the layout drawn on the latent grid, for a model too small to learn places from text."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from detection.data.record import Record
from geodiffusion.prompt import TIMES, VIEWS, WEATHERS

WIDTH = 32
CONDITIONS = (*VIEWS, *WEATHERS, *TIMES)


def _along(low: Tensor, high: Tensor, cells: int) -> tuple[Tensor, Tensor]:
    """For n intervals in cell units: how much of each cell they cover, and where in them it lies (−1 to 1)."""
    edges = torch.arange(cells, device=low.device)
    low, high = low[:, None], high[:, None]
    cover = (high.minimum(edges + 1) - low.maximum(edges)).clamp(min=0)
    position = (2 * (edges + 0.5 - low) / (high - low).clamp(min=1e-6) - 1).clamp(-1, 1)
    return cover, cover * position


def _nearer_end(corners: Sequence[float]) -> tuple[int, list[float]]:
    """0 for a 3D box's front or 1 for its rear, whichever looks taller, and that face's bounds."""
    faces = np.reshape(corners, (2, 4, 2))
    end = int((faces[:, 2:, 1] - faces[:, :2, 1]).sum(1).argmax())
    return end, [*faces[end].min(0), *faces[end].max(0)]


class Canvas(nn.Module):
    """Layouts to a residual [B, channels, rows, columns] for the U-Net's first features.

    It starts at zero, so it leaves a pretrained model unchanged.
    """

    def __init__(self, classes: int, channels: int) -> None:
        super().__init__()
        # Per class, one vector each for: inside the box, across it, and down it.
        self.embedding = nn.Embedding(classes, 3 * WIDTH)
        # The same for what is drawn like a box: each condition over the whole frame, and a 3D box's nearer end.
        self.conditions = nn.Embedding(len(CONDITIONS), 3 * WIDTH)
        self.ends = nn.Embedding(2, 3 * WIDTH)
        self.out = nn.Conv2d(WIDTH, channels, 3, padding=1, bias=False)
        nn.init.zeros_(self.out.weight)

    def _rasterize(self, layout: Record, rows: int, columns: int) -> Tensor:
        weight = self.embedding.weight
        named = [CONDITIONS.index(word) for word in (layout.view, layout.weather, layout.time) if word in CONDITIONS]
        ends = [_nearer_end(box.corners_3d) for box in layout.boxes if box.corners_3d]
        frames = [(0, 0, layout.width, layout.height)] * len(named)
        xyxy = weight.new_tensor([*(box.xyxy for box in layout.boxes), *frames, *(bounds for _, bounds in ends)])
        x1, y1, x2, y2 = (xyxy.reshape(-1, 4) * weight.new_tensor([columns / layout.width, rows / layout.height] * 2)).T
        (in_x, across) = _along(x1, x2, columns)
        (in_y, down) = _along(y1, y2, rows)
        maps = torch.stack([in_y, in_y, down], 1)[..., None] * torch.stack([in_x, across, in_x], 1)[..., None, :]
        rows_of = {
            self.embedding: [box.label for box in layout.boxes],
            self.conditions: named,
            self.ends: [end for end, _ in ends],
        }
        vectors = torch.cat([table(weight.new_tensor(ids, dtype=torch.long)) for table, ids in rows_of.items()])
        return torch.einsum("nkc,nkyx->cyx", vectors.view(-1, 3, WIDTH), maps)

    def forward(self, layouts: Sequence[Record], rows: int, columns: int) -> Tensor:
        return self.out(torch.stack([self._rasterize(layout, rows, columns) for layout in layouts]))
