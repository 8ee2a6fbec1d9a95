"""Score one detector on the real held-out images, in their own pixels: overall, by condition, and resampled."""

import numpy as np

from detection.base.files import write_json
from detection.checkpoint import load_detector
from detection.data.shards import Shards
from detection.detectors.diffusiondet.model import DiffusionDet
from detection.evaluation.bootstrap import Reweighted, bootstrap_weights
from detection.evaluation.detections import read_detections, write_detections
from detection.evaluation.metrics import scorer_for
from tasks.engine.context import StageContext, Summary
from tasks.training.detectors import detect_all

CONDITIONS = ("view", "time", "weather")


def run(context: StageContext) -> Summary:
    settings, path = context.params.evaluate, context.out / "detections.parquet"
    held_out = Shards.scored(context.input("ingest"), settings.split)
    records = held_out.records
    if not path.exists():
        detector = load_detector(context.input("detector"))
        if isinstance(detector, DiffusionDet):
            detector.sampling = settings.diffusiondet
        write_detections(path, detect_all(detector, held_out, records, context.params.runtime))
    scorer = scorer_for(held_out.header, records, read_detections(path))
    reweighted, (weights, groups) = Reweighted(scorer), bootstrap_weights(records)
    write_json(context.out / "resampled.json", {"groups": groups, "mAP": list(map(reweighted, weights))}, indent=None)
    slices = {}
    for condition in CONDITIONS:
        for value in sorted({getattr(record, condition) for record in records} - {None}):
            chosen = np.array([getattr(record, condition) == value for record in records], float)
            slices[f"{condition}: {value}"] = {"mAP": reweighted(chosen), "images": int(chosen.sum())}
    return {"split": settings.split, **scorer.scores(), "conditions": slices}
