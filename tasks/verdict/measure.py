"""What arms are compared on, and whether a detector is good enough for a comparison to mean anything."""

from collections.abc import Mapping, Sequence
from statistics import fmean

import numpy as np

from detection.base.errors import InputError
from detection.data.shards import Shards
from detection.evaluation.blind import blind_detections
from detection.evaluation.bootstrap import METRICS
from detection.evaluation.metrics import scorer_for
from tasks.sections import Verdict
from tasks.verdict.results import ClassScore, Measured

MIN_BOXES = 10
"""A class with fewer held-out boxes doubles the noise of a mean, and the bootstrap understates its share."""
NEAR_ZERO = 2.0
"""In points of mAP."""
MAX_BLIND_IMAGES = 500


def common_classes(classes: Mapping[str, ClassScore]) -> list[str]:
    """Those with enough held-out boxes or, if none has, all that have any."""
    enough = [name for name, each in classes.items() if each.instances >= MIN_BOXES]
    return enough or [name for name, each in classes.items() if each.instances]


def common_ap(classes: Mapping[str, ClassScore]) -> float:
    return fmean(classes[name].AP or 0 for name in common_classes(classes))


def measured_classes(classes: Mapping[str, ClassScore], settings: Verdict) -> Sequence[str]:
    for name in settings.classes or ():
        if name not in classes or not classes[name].instances:
            raise InputError(f"params.yaml: verdict.classes: no held-out image that is scored has a {name!r}")
    return settings.classes or common_classes(classes)


def measured(by_class: np.ndarray, classes: Mapping[str, ClassScore], groups: int, settings: Verdict) -> Measured:
    """`by_class` is what `scores_by_class` gives."""
    chosen = measured_classes(classes, settings)
    scores = by_class[:, [name in chosen for name in classes], METRICS.index(settings.metric)].astype(float)
    score, *resampled = np.ma.masked_invalid(scores).mean(1).tolist()
    return Measured(
        metric=settings.metric,
        classes=[name for name in classes if name in chosen],
        by_choice=bool(settings.classes),
        scarce=[name for name, each in classes.items() if 0 < each.instances < MIN_BOXES],
        score=score,
        groups=groups,
        resampled=resampled,
    )


def blind_ap(training: Shards, held_out: Shards) -> float:
    """`common_ap` of boxes that ignore the image."""
    records = held_out.records[:: len(held_out) // MAX_BLIND_IMAGES + 1]
    found = blind_detections(training.records, records, len(held_out.header.things))
    classes = scorer_for(held_out.header, records, found).scores()["classes"]
    scores = {name: ClassScore(**each) for name, each in classes.items()}
    return common_ap(scores) if common_classes(scores) else 0.0


def incompetence(ap: float, blind: float) -> str:
    """Why a detector with this `common_ap` has learned nothing of use. Empty if it has learned something."""
    if ap < NEAR_ZERO:
        return f"{ap:.1f} mAP, which is near zero"
    return f"{ap:.1f} mAP, where boxes that ignore the image score {blind:.1f}" if ap <= blind else ""
