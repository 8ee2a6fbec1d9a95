"""Score one detector on the real held-out images, in their own pixels: overall, by condition, and resampled."""

import numpy as np

from detection.base.files import write_json
from detection.checkpoint import load_detector
from detection.evaluation.bootstrap import Reweighted, bootstrap_weights
from detection.evaluation.detections import read_detections, write_detections
from detection.evaluation.metrics import scorer_for
from tasks.engine.context import StageContext, Summary
from tasks.training.detectors import detect_all
from tasks.verdict.results import Resampled, Scores, Slice

CONDITIONS = ("view", "time", "weather")


def run(context: StageContext) -> Summary:
    path = context.out / "detections.parquet"
    held_out = context.held_out()
    records = held_out.records
    if not path.exists():
        detector = load_detector(context.input("detector"))
        detector.inference = context.params.inference(detector.kind)
        write_detections(path, detect_all(detector, held_out, records, context.params.runtime))
    scorer = scorer_for(held_out.header, records, read_detections(path))
    reweighted = Reweighted(scorer)
    weights, groups = bootstrap_weights(records)
    resampled = Resampled(groups=groups, mAP=list(map(reweighted, weights)))
    write_json(context.out / "resampled.json", resampled.model_dump(), indent=None)
    slices = {}
    for condition in CONDITIONS:
        for value in sorted({getattr(record, condition) for record in records} - {None}):
            chosen = np.array([getattr(record, condition) == value for record in records], float)
            slices[f"{condition}: {value}"] = Slice(mAP=reweighted(chosen), images=int(chosen.sum()))
    scores = Scores(split=context.params.evaluate.split, **scorer.scores(), conditions=slices)
    return scores.model_dump(exclude_unset=True)
