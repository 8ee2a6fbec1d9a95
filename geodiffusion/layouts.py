"""The layouts that a generator is asked to draw for augmentation."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from detection.base.errors import InputError
from detection.base.seeds import rng_for, seed_for
from detection.data.geometry import Move, resized
from detection.data.placing import Bank
from detection.data.record import Box, Record
from detection.data.settings import Augment
from detection.data.shards import Header
from geodiffusion.prompt import Prompter
from geodiffusion.settings import Layouts

CUT_BOXES = "boxes past a full prompt"
CUT_LAYOUTS = "layouts too crowded for one prompt"


@dataclass(frozen=True)
class Request:
    layout: Record
    """With its prompt and seed. Its boxes are exactly those of the prompt."""
    redraw: tuple[Box, ...] = ()
    """If any, only these are painted, into the real image that the layout came from."""
    untouched: tuple[Box, ...] = ()
    """That real image's objects which the prompt does not name. They keep their pixels, and so their labels."""
    stored_size: tuple[int, int] | None = None
    """If the image is not stored at the size that it is drawn at."""

    @property
    def labels(self) -> Record:
        labels = self.layout.with_boxes([*self.layout.boxes, *self.untouched])
        return resized(labels, self.stored_size) if self.stored_size else labels


def bare_layout(source: Record, id: str, size: tuple[int, int], seed: int) -> Record:
    """The source's target boxes and conditions at the generator's size. Nothing else of it describes the new image."""
    boxes = tuple(Box(box.label, box.xyxy, corners_3d=box.corners_3d) for box in source.targets)
    conditions = {name: getattr(source, name) for name in ("view", "weather", "time", "group")}
    layout = resized(Record(id, source.width, source.height, boxes, **conditions), size)
    return replace(layout, seed=seed, source_layout=source.id, origin="generated")


def large_enough(layout: Record, min_area: float) -> Record:
    return layout.with_boxes([box for box in layout.boxes if box.area >= min_area * layout.width * layout.height])


class Augmenter:
    """Makes requests from the `sources` alone, and counts in `dropped` and `notes` what it leaves out."""

    def __init__(
        self,
        sources: Sequence[Record],
        header: Header,
        prompter: Prompter,
        size: tuple[int, int],
        settings: Layouts,
        augment: Augment,
    ) -> None:
        self._sources = sources
        self._prompter = prompter
        self._size = size
        self._settings = settings
        self._augment = augment
        self._bank = Bank(sources, header, size, settings.placing, settings.min_area)
        self.dropped = Counter[str]()
        self.notes = Counter[str]()
        self.notes["favoured classes with no whole object in the budget"] = self._bank.unmet_favours
        if (settings.restage.night or settings.restage.rain) and not prompter.style.weather:
            raise InputError("layouts.restage needs a generator with generator.weather: true")

    def _rearranged(self, layout: Record, rng: np.random.Generator) -> list[Box]:
        boxes = list(layout.boxes)
        for at, box in enumerate(layout.boxes if self._settings.rearrange else ()):
            if rng.random() < self._settings.rearrange:
                other = self._bank.place(box.label, boxes[:at] + boxes[at + 1 :], rng)
                boxes[at] = other[1] if other else box
        return boxes

    def _restaged(self, layout: Record, rng: np.random.Generator) -> Record:
        night, rain = rng.random(2) < (self._settings.restage.night, self._settings.restage.rain)
        return replace(layout, time="night" if night else layout.time, weather="rain" if rain else layout.weather)

    def _anew(self, whole: Record, rng: np.random.Generator) -> Request:
        """Filter, flip and shift, as the paper does; then rearrange, add and restage."""
        least = self._settings.min_area
        large = large_enough(whole, least)
        move = Move.random(rng, self._size, self._augment.flip, self._augment.shift)
        moved = large_enough(move.labels(large), least)
        boxes = self._rearranged(moved, rng)
        boxes += [box for _, box in self._bank.additions(boxes, rng)]
        layout = self._prompter.fit(self._restaged(moved.with_boxes(boxes), rng), rng)
        self.dropped["boxes under layouts.min_area"] += len(whole.boxes) - len(large.boxes)
        self.dropped["boxes shifted out of the frame"] += len(large.boxes) - len(moved.boxes)
        self.dropped[CUT_BOXES] += len(boxes) - len(layout.boxes)
        self.notes[CUT_LAYOUTS] += len(boxes) > len(layout.boxes)
        return Request(layout)

    def _inpainted(self, whole: Record, regions: Sequence[Box], rng: np.random.Generator) -> Request:
        """Redraw some of the real image's objects, and add others. `regions` are its crowds and ignored boxes."""
        large = large_enough(whole, self._settings.min_area).boxes
        redrawn = [box for box in large if rng.random() < self._settings.redraw]
        added = [box for _, box in self._bank.additions([*whole.boxes, *regions], rng)]
        chosen = [*added, *redrawn]
        others = [box for box in large if box not in redrawn]
        layout = self._prompter.fit(whole.with_boxes([*chosen, *others]), rng, first=len(chosen))
        named = {(box.label, box.xyxy) for box in layout.boxes}
        self.dropped[CUT_BOXES] += sum((box.label, box.xyxy) not in named for box in added)
        self.notes[CUT_LAYOUTS] += len(layout.boxes) < len(chosen) + len(others)
        untouched = (*(box for box in whole.boxes if (box.label, box.xyxy) not in named), *regions)
        return Request(layout, layout.boxes[: len(chosen)], untouched)

    def _stored_size(self, source: Record) -> tuple[int, int] | None:
        """The source's shape, with as many pixels as were drawn."""
        scale = (self._size[0] * self._size[1] / (source.width * source.height)) ** 0.5
        size = (max(round(source.width * scale), 1), max(round(source.height * scale), 1))
        return size if self._settings.keep_aspect and size != self._size else None

    def requests(self, draw: int) -> list[Request]:
        requests = []
        for source in self._sources:
            regions = [box for box in resized(source, self._size).boxes if not box.is_target]
            for copy in range(self._settings.copies(len(self._sources))):
                names = (draw, source.id, copy)
                rng = rng_for("layout", *names)
                whole = bare_layout(source, f"synthetic/{source.id}/{copy}", self._size, seed_for("noise", *names))
                inpaint = rng_for("inpaint", *names).random() < self._settings.real_backgrounds
                request = self._inpainted(whole, regions, rng) if inpaint else self._anew(whole, rng)
                self.dropped["crowd or ignored boxes"] += 0 if inpaint else len(regions)
                if request.redraw if inpaint else request.layout.boxes:
                    requests.append(replace(request, stored_size=self._stored_size(source)))
                else:
                    self.dropped["layouts left with no box to draw"] += 1
        return requests
