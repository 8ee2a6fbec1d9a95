"""A quick search for the few images that each one may be a copy of. `alignment` then decides."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from detection.base.seeds import rng_for

SIDE = 32
CELLS = 8
DIMENSIONS = 96
TURNS = 8
"""The ways to mirror a square and to turn it by right angles."""
NEIGHBOURS = 3
MIN_SIMILARITY = 0.42
TRIALS = 1024
"""How many altered copies are made to learn which features such changes leave alone."""
LIST_SIZE = 1000
LISTS_SEARCHED = 6


def turned(pixels: np.ndarray, turn: int) -> np.ndarray:
    """One of the `TURNS` of [H, W, ...]. Bit 0 mirrors left and right, bit 1 top and bottom, and bit 2 transposes."""
    pixels = pixels[:: -1 if turn & 2 else 1, :: -1 if turn & 1 else 1]
    return pixels.swapaxes(0, 1) if turn & 4 else pixels


def small_grey(thumbnail: np.ndarray) -> np.ndarray:
    """[SIDE, SIDE], uint8."""
    return cv2.resize(cv2.cvtColor(thumbnail, cv2.COLOR_RGB2GRAY), (SIDE, SIDE), interpolation=cv2.INTER_AREA)


def _features(greys: np.ndarray) -> np.ndarray:
    """[SIDE, SIDE, n] to [CELLS, CELLS, 4, n]: each cell's mean slope across and down, and its mean steepness."""
    slopes = np.stack(np.gradient(greys.astype(np.float32), axis=(1, 0)), 2)
    steepness = np.sqrt(np.abs(slopes))  # The root keeps one strong edge, such as a border, from deciding.
    steepness /= steepness.mean((0, 1, 2)) + 1e-3
    both = np.concatenate([np.copysign(steepness, slopes), steepness], 2)
    return both.reshape(CELLS, SIDE // CELLS, CELLS, SIDE // CELLS, 4, -1).mean((1, 3))


def _flat(features: np.ndarray, turn: int = 0) -> np.ndarray:
    """[n, D]: the features that the images would have after a turn."""
    signs = np.array([-1 if turn & 1 else 1, -1 if turn & 2 else 1, 1, 1], np.float32)
    features = turned(features * signs[:, None], turn)
    return (features[:, :, [1, 0, 3, 2]] if turn & 4 else features).reshape(-1, features.shape[-1]).T


def _altered(grey: np.ndarray, aspect: float, rng: np.random.Generator) -> np.ndarray:
    """A copy as an augmentation makes it: cropped, with another gamma, and half the time rotated."""
    angle = np.radians(rng.uniform(-11, 11)) * rng.integers(2)
    low, high = rng.uniform(0, 0.11, (2, 2)) * (rng.random((2, 2)) < 0.8) * SIDE
    if rng.random() < 0.15:  # Some tools enlarge the frame to hold the whole rotated photo.
        low = high = -abs(np.sin(angle)) * np.array([1 / aspect, aspect]) * SIDE / 2
    rotation = np.array([[np.cos(angle), np.sin(angle) / aspect], [-np.sin(angle) * aspect, np.cos(angle)]])
    linear = rotation * (1 - (low + high) / SIDE)
    centre = np.full(2, (SIDE - 1) / 2)
    warp = np.column_stack([linear, centre + (low - high) / 2 - linear @ centre])
    toned = 255 * (grey.astype(np.float32) / 255) ** 2 ** rng.uniform(-0.6, 0.6)
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    fill = 255.0 * (rng.random() < 0.3)
    return cv2.warpAffine(toned, warp, (SIDE, SIDE), flags=flags, borderValue=fill)


def _projection(greys: Sequence[np.ndarray], aspects: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
    """The features' mean, and the directions in which photos differ most from each other and least from their
    own copies. This is linear discriminant analysis, with each photo as a class."""
    rng = rng_for("altered copies")
    picks = rng.integers(len(greys), size=TRIALS)
    originals = _flat(_features(np.stack([greys[at] for at in picks], 2)))
    changes = _flat(_features(np.stack([_altered(greys[at], aspects[at], rng) for at in picks], 2))) - originals
    mean = originals.mean(0)
    within, between = (rows.T @ rows / TRIALS for rows in (changes, originals - mean))
    values, vectors = np.linalg.eigh(within)
    whiten = vectors / np.sqrt(values.clip(0) + 0.05 * values.mean() + 1e-9)
    values, vectors = np.linalg.eigh(whiten.T @ between @ whiten)
    return mean, (whiten @ vectors[:, -DIMENSIONS:]).astype(np.float32)


def _descriptors(greys: Sequence[np.ndarray], aspects: Sequence[float]) -> np.ndarray:
    """Unit vectors [n, TURNS, DIMENSIONS]."""
    mean, projection = _projection(greys, aspects)
    parts = []
    for start in range(0, len(greys), 256):
        features = _features(np.stack(greys[start : start + 256], 2))
        parts.append(np.stack([(_flat(features, turn) - mean) @ projection for turn in range(TURNS)], 1))
    descriptors = np.concatenate(parts)
    return descriptors / np.maximum(np.linalg.norm(descriptors, axis=2, keepdims=True), 1e-9)


def _lists(known: np.ndarray, queries: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Indices of some known vectors, and of the queries to compare with them.

    A large dataset is cut into lists of like images, and a query searches only the nearest lists, so that the time
    grows with the number of images and not with its square.
    """
    count = len(known) // LIST_SIZE
    if count <= LISTS_SEARCHED:
        yield np.arange(len(known)), np.arange(len(queries))
        return
    centres = known[rng_for("lists").choice(len(known), count, replace=False)]
    for _ in range(8):  # Spherical k-means.
        homes = (known @ centres.T).argmax(1)
        np.add.at(centres, homes, known)
        centres /= np.maximum(np.linalg.norm(centres, axis=1, keepdims=True), 1e-9)
    blocks = np.array_split(queries, len(queries) // 4096 + 1)
    searched = np.concatenate([np.argsort(-block @ centres.T)[:, :LISTS_SEARCHED] for block in blocks])
    for at in range(count):
        yield np.flatnonzero(homes == at), np.flatnonzero((searched == at).any(1))


def candidates(greys: Sequence[np.ndarray], aspects: Sequence[float]) -> list[tuple[int, int, int]]:
    """Triples (a, b, turn), the most alike first: image a, after that turn, looks like image b.

    `greys` are from `small_grey`, and `aspects` are the photos' widths over their heights.
    """
    descriptors = _descriptors(greys, aspects)
    known = descriptors[:, 0]
    queries = descriptors.reshape(-1, DIMENSIONS)
    found: list[tuple[float, int, int, int]] = []
    for members, asking in _lists(known, queries):
        for block in np.array_split(asking, len(asking) // 512 + 1) if len(members) else ():
            alike = queries[block] @ known[members].T
            for _ in range(NEIGHBOURS + 1):  # An image is its own nearest neighbour.
                best = alike.argmax(1)
                scores = alike[np.arange(len(block)), best]
                alike[np.arange(len(block)), best] = -1
                near = scores > MIN_SIMILARITY
                block = block[near]
                alike = alike[near]
                columns = (scores[near], block // TURNS, members[best[near]], block % TURNS)
                found += zip(*(column.tolist() for column in columns), strict=True)
    taken = np.zeros(len(greys), int)
    pairs = dict[tuple[int, int], tuple[int, int, int]]()
    for _, a, b, turn in sorted(found, reverse=True):
        if a != b and taken[a] < NEIGHBOURS:
            taken[a] += 1
            pairs.setdefault((min(a, b), max(a, b)), (a, b, turn))
    return list(pairs.values())
