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
        return _waves(np.arange(self.columns), np.arange(self.rows), width)

    def of_cells(self, rows: int, columns: int, width: int) -> np.ndarray:
        """[width, rows, columns]: the same waves, at the middles of the cells of another grid over the image."""
        across, down = (
            (np.arange(n) + 0.5) * bins / n - 0.5 for n, bins in ((columns, self.columns), (rows, self.rows))
        )
        return _waves(across, down, width).T.reshape(width, rows, columns)


def _waves(across: np.ndarray, down: np.ndarray, width: int) -> np.ndarray:
    frequencies = 10_000.0 ** (-np.arange(width // 4) / (width // 4))

    def along(places: np.ndarray) -> np.ndarray:
        angles = np.outer(places, frequencies)
        return np.concatenate([np.sin(angles), np.cos(angles)], 1).astype(np.float32)

    rows, columns = np.divmod(np.arange(len(across) * len(down)), len(across))
    return np.concatenate([along(across)[columns], along(down)[rows]], 1)
