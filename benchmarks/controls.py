"""Does a small generator, trained on the drawn street scenes, obey each control?

Each control is set at random on held-out layouts, so that the boxes cannot give it away. A classifier that has
seen only drawn training images then says what the generated image shows.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image
from sklearn.ensemble import ExtraTreesClassifier

from benchmarks.measure import show
from benchmarks.stages import FINETUNE, TO_A_GENERATOR, run, workspace
from detection.checkpoint import load_detector
from detection.data.geometry import resized
from detection.data.images import decode
from detection.data.record import Box, Record
from detection.data.shards import Shards
from detection.evaluation.metrics import Scorer
from geodiffusion.checkpoint import load_generator
from geodiffusion.inpainting import background
from geodiffusion.layouts import bare_layout
from geodiffusion.prompt import TIMES, VIEWS, WEATHERS, emptied, turned_round
from geodiffusion.sampler import generate
from tasks.graph import Job
from tasks.params import Params

SETTINGS = ["data={format: nuscenes, drawn_images: 800}", "generator={weather: true, boxes: 3d}", "finetune.steps=1800"]
SETTINGS += ["sampler.guidance=1.5"]
WITH_LAMPS = (0, 1, 3)
"""Cars, trucks and buses: white lamps in front, and red ones behind."""


def _thumbnail(pixels: np.ndarray, window: Sequence[float] | None = None) -> np.ndarray:
    corners: Any = window and tuple(window)
    return np.array(Image.fromarray(pixels).resize((16, 12), Image.Resampling.BILINEAR, corners)).ravel()


def _near_end(box: Box, size: tuple[int, int]) -> tuple[bool, list[float]] | None:
    """Whether a vehicle faces the camera, and the bounds of the end that shows; None if it is side-on or cut off."""
    if box.label not in WITH_LAMPS or not box.corners_3d:
        return None
    faces = np.reshape(box.corners_3d, (2, 4, 2))
    widths = np.array([faces[0, 0, 0] - faces[0, 1, 0], faces[1, 1, 0] - faces[1, 0, 0]])  # Positive if it shows.
    low, high = faces[widths.argmax()].min(0), faces[widths.argmax()].max(0)
    return (
        (bool(widths.argmax() == 0), [*low, *high])
        if widths.max() > 8 and low.min() >= 0 and (high <= size).all()
        else None
    )


def _ends(images: Sequence[np.ndarray], layouts: Sequence[Record]) -> tuple[list[np.ndarray], list[bool]]:
    ends = [
        (image, _near_end(box, (r.width, r.height)))
        for image, r in zip(images, layouts, strict=True)
        for box in r.boxes
    ]
    return [_thumbnail(image, end[1]) for image, end in ends if end], [end[0] for _, end in ends if end]


class Trial:
    def __init__(self, params: Params) -> None:
        self.generator, self.sampler, self.rng = (
            load_generator(FINETUNE.output),
            params.sampler,
            np.random.default_rng(0),
        )
        self.size, self.sets = params.generator.size, {}
        for split in ("train", "val"):
            shards = Shards(Job("ingest").output, split)
            records = [resized(record, self.size) for record in shards.records]
            self.sets[split] = ([decode(shards.image(at), self.size) for at in range(len(shards))], records)
        self.things = shards.header.things
        self.layouts = [bare_layout(record, record.id, self.size, seed) for seed, record in enumerate(records)]

    def draw(self, layouts: Sequence[Record], backgrounds: Sequence[Any] = ()) -> list[np.ndarray]:
        parts = (slice(at, at + 16) for at in range(0, len(layouts), 16))
        return [
            image
            for part in parts
            for image in generate(self.generator, layouts[part], self.sampler, backgrounds[part])
        ]

    def told(self, layouts: Sequence[Record]) -> list[Record]:
        return [self.generator.prompter.fit(layout, self.rng) for layout in layouts]

    def condition(self, name: str, values: Sequence[str], **fixed: Any) -> None:
        def labelled(images: Sequence[np.ndarray], records: Sequence[Record]) -> tuple[list[np.ndarray], list[str]]:
            return list(map(_thumbnail, images)), [getattr(record, name) for record in records]

        reader = ExtraTreesClassifier(random_state=0).fit(*labelled(*self.sets["train"]))
        asked = self.told([replace(each, **fixed | {name: str(self.rng.choice(values))}) for each in self.layouts])
        obeyed, on_drawn = reader.score(*labelled(self.draw(asked), asked)), reader.score(*labelled(*self.sets["val"]))
        show(name, obeyed=obeyed, chance=1 / len(values), classifier_on_held_out=on_drawn, images=len(asked))

    def orientation(self) -> None:
        reader = ExtraTreesClassifier(random_state=0).fit(*_ends(*self.sets["train"]))
        turned = self.told([each.with_boxes([turned_round(box) for box in each.boxes]) for each in self.layouts])
        scores = {}
        for name, asked in (("as_labelled", self.told(self.layouts)), ("turned_round", turned)):
            crops, facing = _ends(self.draw(asked), asked)
            scores[name] = reader.score(crops, facing)
        on_drawn = reader.score(*_ends(*self.sets["val"]))
        show("orientation", **scores, chance=0.5, classifier_on_held_out=on_drawn, vehicles=len(facing))

    def inpainting(self) -> None:
        """As in the paper: mask one object in each image, redraw it, and let a detector find it."""
        pairs = [
            (image, each)
            for image, each in zip(self.sets["val"][0], self.told(self.layouts), strict=True)
            if each.boxes
        ]
        real, layouts = [image for image, _ in pairs], [each for _, each in pairs]
        masks = [background(image, each.boxes[:1]) for image, each in pairs]
        truth = [
            each.with_boxes([replace(box, ignore=at > 0) for at, box in enumerate(each.boxes)]) for each in layouts
        ]
        judge = load_detector(Job("judge").output)
        sets = {
            "real": real,
            "redrawn": self.draw(layouts, masks),
            "with_no_layout": self.draw(list(map(emptied, layouts)), masks),
        }
        scores = {
            name: Scorer(truth, judge.detect(truth, images), self.things).scores()["mAP"]
            for name, images in sets.items()
        }
        show("inpainting mAP", **scores, objects=len(truth))


def main() -> None:
    with workspace(*SETTINGS) as params:
        run(*TO_A_GENERATOR, Job("judge"))
        trial = Trial(params)
        trial.condition("view", VIEWS)
        trial.condition("time", TIMES, weather="sunny")
        trial.condition("weather", WEATHERS, time="daytime")
        trial.orientation()
        trial.inpainting()


if __name__ == "__main__":
    main()
