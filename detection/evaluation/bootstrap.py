"""mAP with each image counted any number of times: for the bootstrap, and for slices of the held-out set."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from detection.base.seeds import rng_for
from detection.data.record import Record
from detection.evaluation.metrics import Scorer

RESAMPLES = 300
BLOCKS = 12
"""So few cost little: Student's t is 2.2 for them, and 2.0 for very many."""
RECALLS = np.linspace(0, 1, 101)
METRICS = ("mAP", "AP50", "AP75")


class _Ranking:
    """One class's detections, best first. Matching is within an image, so weights do not change it."""

    def __init__(self, rows: Sequence[tuple[Any, ...]]) -> None:
        images, truths, scores, matched, ignored = zip(*rows, strict=True)
        self._truth_images = np.array(images)
        self._truths = np.array(truths)
        order = np.argsort(-np.concatenate(scores), kind="stable")
        self._images = np.repeat(images, [len(part) for part in scores])[order]
        hit = np.hstack(matched)[:, order]
        skip = np.hstack(ignored)[:, order]  # [IoU, detections]
        self._marked = np.flatnonzero((hit | skip).any(0))  # All others are false alarms at every IoU.
        self._hit = (hit & ~skip)[:, self._marked]
        self._skip = skip[:, self._marked]

    def average_precision(self, weights: np.ndarray) -> list[float]:
        """Each of the `METRICS`. They are NaN if the weights leave no box of the class."""
        if not (truths := weights[self._truth_images] @ self._truths):
            return [np.nan] * len(METRICS)
        each = weights[self._images]
        hits = (self._hit * each[self._marked]).cumsum(1)
        made = each.cumsum()[self._marked] - (self._skip * each[self._marked]).cumsum(1)
        precision = np.pad(hits / np.maximum(made, 1e-12), ((0, 0), (0, 1)))
        envelope = np.maximum.accumulate(precision[:, ::-1], 1)[:, ::-1]
        curves = [best[np.searchsorted(found / truths, RECALLS)] for found, best in zip(hits, envelope, strict=True)]
        return [np.mean(curves).item(), curves[0].mean(), curves[5].mean()]


class Reweighted:
    def __init__(self, scorer: Scorer) -> None:
        rows = defaultdict(list)
        for match in scorer.matches():
            outcomes = (np.array(match[key], bool) for key in ("dtMatched", "dtIgnore"))
            truths = match["gtIgnore"].count(False)
            rows[match["category_id"]].append((match["image_id"] - 1, truths, np.array(match["dtScores"]), *outcomes))
        self._classes = len(scorer.categories)
        self._rankings = {id - 1: _Ranking(sorted(part, key=lambda row: row[0])) for id, part in rows.items()}

    def by_class(self, weights: np.ndarray) -> np.ndarray:
        """[classes, METRICS] in points, as if image i were in the set `weights[i]` times. NaN where undefined."""
        scores = np.full((self._classes, len(METRICS)), np.nan)
        for label, ranking in self._rankings.items():
            scores[label] = ranking.average_precision(weights)
        return 100 * scores

    def __call__(self, weights: np.ndarray) -> float | None:
        """The same as one mAP."""
        scores = self.by_class(weights)[:, 0]
        return None if np.isnan(scores).all() else float(np.nanmean(scores))


def _natural(name: str) -> list[str]:
    """A key that puts frame 9 before frame 10."""
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]


def blocks_of(records: Sequence[Record]) -> np.ndarray:
    """Each image's block, from 0. A block is a run of whole groups, in the order of their names.

    Frames that are seconds apart are too unlike for ingest to group them, yet they share a scene, and their names are
    neighbours.
    """
    names = [record.group or record.id for record in records]
    sizes = Counter(names)
    order = sorted(sizes, key=lambda name: (_natural(name), name))
    counts = np.array([sizes[name] for name in order])
    places = (counts.cumsum() - counts / 2) * BLOCKS // len(names) if len(order) > BLOCKS else range(len(order))
    block_of = dict(zip(order, places, strict=True))
    return np.unique([block_of[name] for name in names], return_inverse=True)[1]


def block_count(records: Sequence[Record]) -> int:
    return int(blocks_of(records).max()) + 1


def bootstrap_weights(records: Sequence[Record], count: int = RESAMPLES) -> np.ndarray:
    """[count, images], the same for every detector."""
    blocks = block_count(records)
    return rng_for("bootstrap").multinomial(blocks, [1 / blocks] * blocks, count)[:, blocks_of(records)].astype(float)


def scores_by_class(reweighted: Reweighted, records: Sequence[Record], count: int = RESAMPLES) -> np.ndarray:
    """[1 + count, classes, METRICS]: on the records as they are, and then on each bootstrap sample."""
    samples = [np.ones(len(records)), *bootstrap_weights(records, count)]
    return np.array(list(map(reweighted.by_class, samples)), np.float32)
