"""Score one detector on the real held-out images, in their own pixels: overall, by condition, and resampled."""

import numpy as np
from safetensors.torch import load_file

from detection.base.files import atomic_write
from detection.checkpoint import load_detector
from detection.evaluation.bootstrap import Reweighted, scores_by_class
from detection.evaluation.detections import read_detections, write_detections
from detection.evaluation.metrics import scorer_for
from tasks.engine.context import StageContext, Summary
from tasks.training.detectors import HALFWAY, detect_all
from tasks.verdict.results import BY_CLASS, Scores, Slice

CONDITIONS = ("view", "time", "weather")


def run(context: StageContext) -> Summary:
    path = context.out / "detections.parquet"
    split = context.params.evaluate.split
    runtime = context.params.runtime
    held_out = context.held_out()
    records = held_out.records
    detector = load_detector(context.input("detector"))
    detector.inference = context.params.inference(detector.kind)
    if not path.exists():
        write_detections(path, detect_all(detector, held_out, records, runtime))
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
    if missed := sum(detector.boxes_past_cap(held_out.header.only_things(record)) for record in records):
        scores.setdefault("notes", {})["boxes past the most that the detector reports in an image"] = missed
    # This figure invites a change of settings, so it is never taken on test.
    if split == "val" and (halfway := context.input("detector") / HALFWAY).exists():
        detector.load_state_dict(load_file(halfway), strict=False)
        found = detect_all(detector, held_out, records, runtime)
        scores["halfway"] = scorer_for(held_out.header, records, found).scores()["classes"]
    return Scores(split=split, **scores, conditions=slices).model_dump(exclude_unset=True)
