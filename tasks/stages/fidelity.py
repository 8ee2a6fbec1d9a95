"""The judge's mAP on images generated from held-out layouts, beside its mAP on the real ones; and image quality."""

import shutil
from collections.abc import Sequence

from safetensors.torch import load_file

from detection.checkpoint import load_detector
from detection.data.record import Record
from detection.data.shards import Shards
from detection.evaluation.detections import read_detections, write_detections
from detection.evaluation.metrics import scorer_for
from geodiffusion.checkpoint import load_generator
from geodiffusion.layouts import CUT_LAYOUTS, Request, large_enough
from geodiffusion.probes import fidelity_layout, moved
from tasks.engine.context import StageContext, Summary
from tasks.planning.costs import MAX_TRAINING_LAYOUTS
from tasks.stages.oracle import DETECTIONS, FEATURES, fidelity_images
from tasks.stages.shortcuts import chosen_sampler
from tasks.training.detectors import detect_all
from tasks.training.image_quality import copying, distances
from tasks.training.sampling import Sampling, sample_into_shards

PER_SHARD = 128


def run(context: StageContext) -> Summary:
    params = context.params
    settings = context.params.fidelity
    split = context.params.evaluate.split
    generator = load_generator(context.input("generator"))
    judge = load_detector(context.input("judge"))
    training = context.real()
    real, unusable = fidelity_images(context)
    oracle = context.input("oracle")

    def large(record: Record) -> int:
        return len(large_enough(record, settings.min_area).targets)

    sampling = Sampling(generator, chosen_sampler(context), params.runtime, training)

    def generate(name: str, sources: Sequence[Record]) -> tuple[Shards, list[Record], Summary]:
        pairs = [
            fidelity_layout(each, generator.prompter, generator.settings.size, settings.min_area) for each in sources
        ]
        requests = [Request(layout) for layout, _ in pairs]
        folder = context.out / name
        made = sample_into_shards(context, sampling, requests, real.header, folder, split, PER_SHARD)
        return Shards(folder, split), [truth for _, truth in pairs], made

    def score(name: str, images: Shards, truth: Sequence[Record]) -> Summary:
        found = detect_all(judge, images, truth, params.runtime)
        write_detections(context.out / f"detections_{name}.parquet", found)
        return scorer_for(real.header, truth, found).scores()

    generated, truth, made = generate("generated", real.records)
    shutil.copyfile(oracle / DETECTIONS, context.out / DETECTIONS)
    scores = {"oracle": scorer_for(real.header, truth, read_detections(oracle / DETECTIONS)).scores()}
    scores["generated"] = score("generated", generated, truth)
    for how in ("flipped", "shifted") if settings.moved else ():
        scores[how] = score(how, *generate(how, [moved(record, how, params.augment) for record in real.records])[:2])
    learned, _, _ = generate("learned", training.some(min(len(real), MAX_TRAINING_LAYOUTS), "fidelity").records)
    sets = {"real held-out": real, "from held-out layouts": generated, "from training layouts": learned}

    cut = [large(record) - len(scored.targets) for record, scored in zip(real.records, truth, strict=True)]
    dropped = {
        "boxes past a full prompt, ignored on both sides": sum(cut),
        "boxes under fidelity.min_area, ignored on both sides": sum(len(r.targets) - large(r) for r in real.records),
        "layouts with too few or too many boxes": unusable,
    }
    return {
        **made,
        "split": split,
        **scores,
        "distances": distances(
            context,
            real,
            generated,
            training.some(len(real), "fidelity"),
            made["image_format"],
            load_file(oracle / FEATURES),
        ),
        "copying": copying(training, sets),
        "dropped": {reason: count for reason, count in dropped.items() if count},
        "notes": {CUT_LAYOUTS: sum(map(bool, cut))} if any(cut) else {},
    }
