"""The judge's mAP on images generated from held-out layouts, beside its mAP on the real ones."""

from detection.checkpoint import load_detector
from detection.data.seeds import seed_for
from detection.data.shards import Shards
from detection.metrics import coco_scores
from geodiffusion.checkpoint import load_generator
from geodiffusion.layouts import fidelity_layout
from tasks.detecting import detect_all
from tasks.sampling import sample_into_shards
from tasks.work import Summary, Work

PER_SHARD = 128


def run(work: Work) -> Summary:
    split, generator = work.params.evaluate.split, load_generator(work.input("generator"))
    held_out = Shards(work.input("ingest"), split).records
    ids = sorted((record.id for record in held_out if record.targets), key=lambda id: seed_for("fidelity", id))
    real = Shards(work.input("ingest"), split, ids[: work.params.fidelity.images])
    pairs = [fidelity_layout(record, generator.prompter, generator.settings.size) for record in real.records]
    layouts, truth = [layout for layout, _ in pairs], [scored for _, scored in pairs]
    made = sample_into_shards(work, generator, layouts, real.header, split, PER_SHARD)

    judge, scores = load_detector(work.input("judge")), {}
    for name, images in (("oracle", real), ("generated", Shards(work.out, split))):
        found = detect_all(work, judge, images, truth, f"detections_{name}")
        scores[name] = coco_scores(truth, found, real.header.class_names)
    dropped = {
        "boxes past a full prompt, ignored on both sides": sum(len(r.targets) for r in real.records) - made["boxes"],
        "layouts with no box": len(held_out) - len(ids),
    }
    return {**made, "split": split, **scores, "dropped": {reason: n for reason, n in dropped.items() if n}}
