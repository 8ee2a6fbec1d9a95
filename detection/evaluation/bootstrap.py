"""mAP with each image counted any number of times: for the bootstrap, and for slices of the held-out set."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from detection.base.seeds import rng_for
from detection.data.record import Record
from detection.evaluation.metrics import Scorer

RESAMPLES = 300
RECALLS = np.linspace(0, 1, 101)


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

    def average_precision(self, weights: np.ndarray) -> float | None:
        if not (truths := weights[self._truth_images] @ self._truths):
            return None
        each = weights[self._images]
        hits = (self._hit * each[self._marked]).cumsum(1)
        made = each.cumsum()[self._marked] - (self._skip * each[self._marked]).cumsum(1)
        precision = np.pad(hits / np.maximum(made, 1e-12), ((0, 0), (0, 1)))
        envelope = np.maximum.accumulate(precision[:, ::-1], 1)[:, ::-1]
        curves = [best[np.searchsorted(found / truths, RECALLS)] for found, best in zip(hits, envelope, strict=True)]
        return float(np.mean(curves))


class Reweighted:
    def __init__(self, scorer: Scorer) -> None:
        rows = defaultdict(list)
        for match in scorer.matches():
            outcomes = (np.array(match[key], bool) for key in ("dtMatched", "dtIgnore"))
            truths = match["gtIgnore"].count(False)
            rows[match["category_id"]].append((match["image_id"] - 1, truths, np.array(match["dtScores"]), *outcomes))
        self._rankings = [_Ranking(sorted(part, key=lambda row: row[0])) for part in rows.values()]

    def __call__(self, weights: np.ndarray) -> float | None:
        """mAP in points, as if image i were in the set `weights[i]` times."""
        scores = [score for ranking in self._rankings if (score := ranking.average_precision(weights)) is not None]
        return 100 * float(np.mean(scores)) if scores else None


def bootstrap_weights(records: Sequence[Record], count: int = RESAMPLES) -> tuple[np.ndarray, int]:
    """[count, images], the same for every detector, and how many groups were drawn from. A log stays together."""
    _, group = np.unique([record.group or f"image {record.id}" for record in records], return_inverse=True)
    groups = int(group.max()) + 1
    return rng_for("bootstrap").multinomial(groups, [1 / groups] * groups, count)[:, group].astype(float), groups
