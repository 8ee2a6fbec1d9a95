"""Score one detector on the real held-out images, in their own pixels: overall, by condition, and resampled."""

from dataclasses import replace

import numpy as np
from safetensors.torch import load_file

from detection.base.files import atomic_write
from detection.data.shards import Shards
from detection.evaluation.bootstrap import Reweighted, scores_by_class
from detection.evaluation.detections import read_detections, write_detections
from detection.evaluation.metrics import scorer_for
from tasks.engine.context import StageContext, Summary
from tasks.training.detectors import HALFWAY, DetectorFinder
from tasks.training.finding import finder_for
from tasks.verdict.results import BY_CLASS, Scores, Slice

CONDITIONS = ("view", "time", "weather")


def run(context: StageContext) -> Summary:
    return score(context, context.held_out(), context.params.evaluate.split)


def score(context: StageContext, held_out: Shards, split: str) -> Summary:
    path = context.out / "detections.parquet"
    records = held_out.records
    finder = finder_for(context, context.input("detector"), as_scored=True)
    if isinstance(finder, DetectorFinder):
        finder = replace(finder, saved=context.checkpoints / "final")
    write_detections(path, finder(held_out, records))
    scorer = scorer_for(held_out.header, records, read_detections(path))
    reweighted = Reweighted(scorer)
    with atomic_write(context.out / BY_CLASS) as partial, partial.open("wb") as file:
        np.save(file, scores_by_class(reweighted, records))
    slices = {}
    for condition in CONDITIONS:
        for value in sorted({getattr(record, condition) for record in records} - {None}):
            chosen = np.array([getattr(record, condition) == value for record in records], float)
            slices[f"{condition}: {value}"] = Slice(mAP=reweighted(chosen), images=int(chosen.sum()))

    scores = scorer.scores()
    if notes := finder.notes(held_out):
        scores["notes"] = scores.get("notes", {}) | notes
    # This figure invites a change of settings, so it is never taken on test.
    halfway = context.input("detector") / HALFWAY
    if split == "val" and isinstance(finder, DetectorFinder) and halfway.exists():
        finder.detector.load_state_dict(load_file(halfway), strict=False)
        finder = replace(finder, saved=context.checkpoints / "halfway")
        scores["halfway"] = scorer_for(held_out.header, records, finder(held_out, records)).scores()["classes"]
    return Scores(split=split, **scores, conditions=slices).model_dump(exclude_unset=True)
