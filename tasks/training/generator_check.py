"""Check a generator on layouts like those that it will be asked for, and picture what it drew."""

from dataclasses import asdict
from pathlib import Path

import numpy as np
from PIL import Image

from detection.base.files import atomic_write
from detection.data.geometry import resized
from detection.data.overlay import overlay, sheet
from detection.data.shards import Shards
from geodiffusion import quality
from geodiffusion.compiling import uncompiled
from geodiffusion.exemplars import Library
from geodiffusion.layouts import Augmenter
from geodiffusion.recognition import SIDE, Recogniser, Sighting, crop, largest_first
from tasks.engine.context import Summary
from tasks.params import Params
from tasks.training.devices import autocast, device_for
from tasks.training.sampling import Sampling

SCENES_SHOWN = 3
CROPS_SHOWN = 14
CROPS_AT_ONCE = 64


def check_generator(
    sampling: Sampling, real: Shards, params: Params, weights: str, draw: int, pictures: Path
) -> Summary:
    """`weights` is where `check.features` is found. The pictures are real and generated scenes, and then objects."""
    generator = sampling.generator
    size = generator.settings.size
    count = params.check.objects
    library = generator.library or Library(real, size)
    augmenter = Augmenter(
        real.records, real.header, generator.prompter, size, params.layouts, params.augment, generator.library
    )
    requests = augmenter.some(draw, 3 * count // 2)
    drawn = list[Sighting]()
    scenes = list[tuple[Image.Image, Image.Image]]()
    with uncompiled():
        made = list(sampling.labelled(requests))
    for request, (labels, pixels) in zip(requests, made, strict=True):
        row = library.rows[str(labels.source_layout)]
        picture = Image.fromarray(pixels).resize((labels.width, labels.height))
        asked = request.layout.with_boxes(request.redraw or request.layout.boxes)
        for box, there in zip(asked.boxes, resized(asked, picture.size).boxes, strict=True):
            exemplar = request.exemplars.get(box.xyxy)
            if box.label < len(real.header.things):
                drawn.append(Sighting(picture, there, frozenset([row, exemplar.image if exemplar else row])))
        if len(scenes) < SCENES_SHOWN:
            scenes.append(
                (library.picture(row), overlay(picture, [(box, "") for box in resized(asked, picture.size).boxes]))
            )
    drawn = largest_first(drawn, count)

    features = quality.dinov2(weights, SIDE)

    def embed(crops: np.ndarray) -> np.ndarray:
        batches = np.array_split(crops, len(crops) // CROPS_AT_ONCE + 1)
        with autocast(params.runtime):
            return features.of(batches, device_for(params.runtime)).numpy()

    recogniser = Recogniser(library, embed, count)
    sides = {"real": recogniser.real_like(drawn), "generated": drawn}
    objects = (
        [Image.fromarray(crop(each.picture, each.box, SIDE)) for each in some[:CROPS_SHOWN]] for some in sides.values()
    )
    with atomic_write(pictures) as partial:
        sheet([[pair[0] for pair in scenes], [pair[1] for pair in scenes], *objects]).save(partial, "JPEG", quality=90)
    return {name: (found := recogniser.judge(some)) and asdict(found) for name, some in sides.items()}
