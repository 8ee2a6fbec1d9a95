"""`sampler.fast: auto`: find the fastest sampler that holds fidelity on this generator.

The budget's real-only detector judges the budget's own layouts, so nothing held out has a say. The order of the
shortcuts is counted and not timed, so the choice is the same on a busy machine.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from PIL import Image

from detection.base.files import read_json, write_json
from detection.data.record import Record
from detection.data.shards import Header, Shards, shard_path, write_shard
from detection.evaluation.metrics import scorer_for
from geodiffusion.checkpoint import load_generator
from geodiffusion.compiling import uncompiled
from geodiffusion.layouts import Augmenter, Request
from geodiffusion.sampler import sampler_for
from geodiffusion.settings import Sampler
from tasks.engine.context import StageContext, Summary
from tasks.planning.costs import SHORTCUT_LAYOUTS
from tasks.training.finding import finder_for
from tasks.training.sampling import Sampling

CHOICE = "sampler.json"
ALLOWED_LOSS = {"fidelity": 1.0, "small": 2.0}
"""In points of mAP."""
LEAST_FIDELITY = 5.0
"""Under this, the detector sees too little for a loss to show."""


def chosen_sampler(context: StageContext) -> Sampler:
    """For a stage that samples: its settings, with the shortcut that was chosen for them, if any."""
    folder = context.job.optional_inputs(context.unwatched).get("shortcuts")
    change = read_json(folder / CHOICE) if folder else {}
    return context.params.sampler.model_copy(update=change)


def _drawn(labels: Record, request: Request) -> Record:
    """An inpainted image's real objects would hide what a shortcut does to the new ones, so they are ignored."""
    if not request.redraw or len(labels.boxes) != len(request.layout.boxes):
        return labels
    new = [box in request.redraw for box in request.layout.boxes]
    return labels.with_boxes(
        [box if is_new else replace(box, ignore=True) for box, is_new in zip(labels.boxes, new, strict=True)]
    )


def _smallest_third(truth: Sequence[Record]) -> list[Record]:
    shares = [box.area / (record.width * record.height) for record in truth for box in record.targets]
    limit = float(np.quantile(shares or [0], 1 / 3))
    return [
        record.with_boxes(
            [replace(box, ignore=box.ignore or box.area > limit * record.width * record.height) for box in record.boxes]
        )
        for record in truth
    ]


def run(context: StageContext) -> Summary:
    params = context.params
    write_json(context.out / CHOICE, {})
    if not params.sampler.shortcuts():
        return {"tried": []}
    real = context.real()
    generator = load_generator(context.input("generator"))
    sampling = Sampling(generator, params.sampler, params.runtime, real)
    whole = sampler_for(generator, params.sampler)
    size = generator.settings.size
    augmenter = Augmenter(
        real.records, real.header, generator.prompter, size, params.layouts, params.augment, generator.library
    )
    requests = augmenter.some(context.job.draw or 0, SHORTCUT_LAYOUTS)
    finder = finder_for(context, context.input("baseline"))

    def measure(sampler: Sampler) -> Summary:
        sampling.sampler = sampler
        rows = []
        with uncompiled():
            for at, (request, (labels, pixels)) in enumerate(zip(requests, sampling.labelled(requests), strict=True)):
                image = Image.fromarray(pixels).resize((labels.width, labels.height))
                rows.append((replace(_drawn(labels, request), id=str(at)), sampling.image_format[1](image)))
        write_shard(shard_path(context.checkpoints, "train", 0), Header(real.header.categories, "synthetic"), rows)
        images = Shards(context.checkpoints, "train")
        found = finder(images, images.records)
        truths = {"fidelity": images.records, "small": _smallest_third(images.records)}
        scores = {name: scorer_for(real.header, truth, found).scores()["mAP"] or 0 for name, truth in truths.items()}
        return {"sampler": sampler.as_recorded(), "speed_up": whole.work / sampler.work, **scores}

    tried = [measure(whole)]
    for sampler in whole.shortcuts() if tried[0]["fidelity"] >= LEAST_FIDELITY else ():
        tried.append(measure(sampler))
        if all(tried[-1][name] >= tried[0][name] - loss for name, loss in ALLOWED_LOSS.items()):
            write_json(context.out / CHOICE, sampler.as_recorded() | {"as_released": False})
            return {"chosen": tried[-1], "tried": tried}
    return {"chosen": tried[0], "tried": tried}
