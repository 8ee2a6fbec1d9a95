"""Small models for the rectangles, and how to tell that a generator has learned them."""

import numpy as np
import torch
from samples import COLOURS, NAMES, smoke

from detection.checkpoint import new_detector
from detection.data.images import decode
from detection.data.shards import Shards
from geodiffusion.checkpoint import new_generator
from geodiffusion.finetuning import TrainingExamples, parameter_groups
from geodiffusion.latents import Latents, encode_mirrors, write_latents
from geodiffusion.probes import fidelity_layout
from geodiffusion.tuning import tunable
from tasks.training.devices import compiles, device_for
from tasks.training.loop import train

SIZE = (64, 48)


def start(params):
    torch.manual_seed(0)
    return new_generator(params.generator, NAMES)


def examples(generator, params, squares, folder):
    real = Shards(squares, "train")
    pixels = np.stack([decode(real.image(index), generator.settings.size) for index in range(len(real))])
    moments = encode_mirrors(generator.codec, pixels, torch.device("cpu"))
    write_latents(folder / "latents.safetensors", [record.id for record in real.records], moments)
    return TrainingExamples(real.records, Latents(folder), generator.prompter, params.finetune, 0)


def finetune(generator, params, squares, folder):
    batches, recipe = examples(generator, params, squares, folder), params.finetune
    more = {"steps": recipe.steps, "seed": 0, "checkpoints": folder / "state", "runtime": params.runtime}
    with tunable(generator, recipe):
        generator.for_training(
            device_for(params.runtime), params.runtime.gradient_checkpointing, compiles(params.runtime)
        )
        return train(generator, batches, recipe, groups=parameter_groups(generator, recipe), **more)


def layouts(generator, squares):
    return [
        fidelity_layout(record, generator.prompter, generator.settings.size)[0]
        for record in Shards(squares, "val").records
    ]


def obedience(images, layouts):
    """The overlap between where each colour was asked for and where it was drawn."""
    nearest = np.linalg.norm(np.stack(images)[..., None, :] - np.array([*COLOURS, (128, 128, 128)]), axis=-1).argmin(-1)
    asked = np.full_like(nearest, 2)
    for mask, layout in zip(asked, layouts, strict=True):
        for box in layout.boxes:
            x1, y1, x2, y2 = map(round, box.xyxy)
            mask[y1:y2, x1:x2] = box.label
    return ((nearest == asked) & (asked < 2)).sum() / ((nearest < 2) | (asked < 2)).sum()


def detector(kind, **changes):
    torch.manual_seed(0)
    if kind == "mmdet":
        kind, changes = "faster_rcnn", {"faster_rcnn__mmdet": "faster_rcnn", **changes}
    return new_detector(getattr(smoke(**changes), kind), NAMES)
