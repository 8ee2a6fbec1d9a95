"""How alike two images are, by where their edges lie. It shows whether a generator copies its training images.

Brightness, scale and compression change a signature little. Pictures that share only their colours
and their kind of content, as blood smears do, are not alike by it.
"""

import numpy as np
from PIL import Image

from detection.data.images import to_rgb

CELLS = 16
DUPLICATE_ABOVE = 0.85
"""Known copies score 0.96 and more; a fixed camera with other traffic, up to 0.77; unrelated photos, 0.4."""
SMALLEST_DECODE = (4 * CELLS, 4 * CELLS)


def signature(image: Image.Image) -> np.ndarray:
    """A unit vector of a thumbnail's gradients. That of an image with no edges is zero, and is like nothing."""
    grey = np.asarray(to_rgb(image).convert("L").resize((CELLS + 1, CELLS + 1), Image.Resampling.BOX), np.float32)
    edges = np.concatenate([np.diff(grey, axis=1)[1:].ravel(), np.diff(grey, axis=0)[:, 1:].ravel()])
    edges = np.sign(edges) * np.sqrt(np.abs(edges))  # So that one strong edge, such as a border, cannot decide.
    edges -= edges.mean()
    return edges / max(float(np.linalg.norm(edges)), 1e-6)


def nearest(queries: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each of the signatures [n, D], the index of the most alike in `known` [m, D], and how alike, up to 1."""
    indices = []
    scores = []
    for start in range(0, len(queries), 256):
        alike = queries[start : start + 256] @ known.T
        indices.append(alike.argmax(1))
        scores.append(alike.max(1))
    return np.concatenate(indices), np.concatenate(scores)
