"""Score one detector on the real held-out images, in their own pixels."""

from detection.checkpoint import load_detector
from detection.data.shards import Shards
from detection.diffusiondet.model import DiffusionDet
from detection.metrics import coco_scores
from tasks.detecting import detect_all
from tasks.work import Summary, Work


def run(work: Work) -> Summary:
    settings, detector = work.params.evaluate, load_detector(work.input("detector"))
    if isinstance(detector, DiffusionDet):
        detector.sampling = settings.diffusiondet
    held_out = Shards(work.input("ingest"), settings.split)
    found = detect_all(work, detector, held_out, held_out.records, "detections")
    return {"split": settings.split, **coco_scores(held_out.records, found, held_out.header.class_names)}
