"""Location tokens: one for each bin of a grid over the image."""

import math
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Grid:
    columns: int
    rows: int
    nearest: bool = False
    """Round as the released checkpoints do, where the first and last bins are half as wide."""

    def __len__(self) -> int:
        return self.columns * self.rows

    @property
    def tokens(self) -> list[str]:
        return [f"<l{index}>" for index in range(len(self))]

    def token(self, x: float, y: float) -> str:
        """The token of a point in [0, 1]². The far edges belong to the last bins."""
        return f"<l{self._bin(y, self.rows) * self.columns + self._bin(x, self.columns)}>"

    def _bin(self, at: float, bins: int) -> int:
        return min(max(round(at * (bins - 1)) if self.nearest else math.floor(at * bins), 0), bins - 1)

    def sine_cosine(self, width: int) -> np.ndarray:
        """The tokens' starting embeddings [bins, width]: sines then cosines of the column, then of the row."""
        frequencies = 10_000.0 ** (-np.arange(width // 4) / (width // 4))

        def waves(bins: int) -> np.ndarray:
            angles = np.outer(np.arange(bins), frequencies)
            return np.concatenate([np.sin(angles), np.cos(angles)], 1).astype(np.float32)

        rows, columns = np.divmod(np.arange(len(self)), self.columns)
        return np.concatenate([waves(self.columns)[columns], waves(self.rows)[rows]], 1)
