"""The layouts that a generator is asked to draw for augmentation."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from detection.base.errors import InputError
from detection.base.seeds import rng_for, seed_for
from detection.data.geometry import Move, resized
from detection.data.placing import Bank
from detection.data.record import Box, Corners, Record
from detection.data.settings import Augment
from detection.data.shards import Header
from geodiffusion.editing import Editor
from geodiffusion.exemplars import Exemplar, Library
from geodiffusion.prompt import Prompter
from geodiffusion.settings import Layouts

CUT_BOXES = "boxes past a full prompt"
CUT_LAYOUTS = "layouts too crowded for one prompt"
TRIES_PER_IMAGE = 20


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
    exemplars: Mapping[Corners, Exemplar] = field(default_factory=dict)
    """By their new boxes, those that have been chosen already."""
    erased: tuple[Box, ...] = ()
    """The real objects that give way to them."""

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
        library: Library | None = None,
        aim: Mapping[str, float] | None = None,
    ) -> None:
        """A generator with exemplars gives the `library` of these sources. `aim` has a factor on each class's odds."""
        self._library = library
        self._editor = library and Editor(library, settings.placing, aim or {})
        self._names = header.class_names
        if unknown := settings.images_of.keys() - {thing.name for thing in header.things}:
            raise InputError(f"layouts.images_of names {min(unknown)!r}, which is no class of this dataset")
        self._sources = sources
        self._prompter = prompter
        self._size = size
        self._settings = settings
        self._augment = augment
        self._bank = Bank(sources, header, size, settings.placing, settings.min_area, aim=aim)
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

    def _fit(self, layout: Record, rng: np.random.Generator, first: int) -> Record:
        words = self._settings.words
        return self._prompter.fit(layout, rng, first, words[rng.integers(len(words))] if words else "")

    def _anew(self, whole: Record, wanted: int | None, rng: np.random.Generator) -> Request:
        """Filter, flip and shift, as the paper does; then rearrange, add and restage."""
        least = self._settings.min_area
        large = large_enough(whole, least)
        move = Move.random(rng, self._size, self._augment.flip, self._augment.shift)
        moved = large_enough(move.labels(large), least)
        boxes = self._rearranged(moved, rng)
        boxes += [box for _, box in self._bank.additions(boxes, rng, first=wanted)]
        boxes.sort(key=lambda box: box.label != wanted)
        layout = self._fit(self._restaged(moved.with_boxes(boxes), rng), rng, first=int(wanted is not None))
        self.dropped["boxes under layouts.min_area"] += len(whole.boxes) - len(large.boxes)
        self.dropped["boxes shifted out of the frame"] += len(large.boxes) - len(moved.boxes)
        self.dropped[CUT_BOXES] += len(boxes) - len(layout.boxes)
        self.notes[CUT_LAYOUTS] += len(boxes) > len(layout.boxes)
        return Request(layout)

    def _inpainted(
        self, whole: Record, regions: Sequence[Box], wanted: int | None, rng: np.random.Generator
    ) -> Request:
        """Redraw some of the real image's objects, and add others. `regions` are its crowds and ignored boxes."""
        large = large_enough(whole, self._settings.min_area).boxes
        redrawn = [box for box in large if rng.random() < self._settings.redraw]
        added = [box for _, box in self._bank.additions([*whole.boxes, *regions], rng, first=wanted)]
        chosen = [*added, *redrawn]
        others = [box for box in large if box not in redrawn]
        layout = self._fit(whole.with_boxes([*chosen, *others]), rng, first=len(chosen))
        named = {(box.label, box.xyxy) for box in layout.boxes}
        self.dropped[CUT_BOXES] += sum((box.label, box.xyxy) not in named for box in added)
        self.notes[CUT_LAYOUTS] += len(layout.boxes) < len(chosen) + len(others)
        untouched = (*(box for box in whole.boxes if (box.label, box.xyxy) not in named), *regions)
        return Request(layout, layout.boxes[: len(chosen)], untouched)

    def _edited(self, whole: Record, row: int, wanted: int | None, rng: np.random.Generator) -> Request:
        """Swap some of the real image's objects for exemplars, and add others. It keeps its size in the library."""
        assert self._library and self._editor
        real = self._library.records[row]
        edits = self._editor.edits(row, self._settings.redraw, rng, wanted)
        others = [box for box in real.targets if all(box is not edit.replaces for edit in edits)]
        boxes = (*(edit.box for edit in edits), *others)
        layout = self._fit(replace(whole, width=real.width, height=real.height, boxes=boxes), rng, len(edits))
        named = {(box.label, box.xyxy) for box in layout.boxes}
        made = [edit for edit in edits if (edit.box.label, edit.box.xyxy) in named]
        self.dropped[CUT_BOXES] += sum(not edit.replaces for edit in edits if edit not in made)
        self.notes["objects that were added"] += sum(not edit.replaces for edit in made)
        self.notes["objects that were swapped"] += len(erased := tuple(edit.replaces for edit in made if edit.replaces))
        kept = [box for box in real.boxes if box not in erased]
        untouched = tuple(box for box in kept if not box.is_target or (box.label, box.xyxy) not in named)
        exemplars = {edit.box.xyxy: edit.exemplar for edit in made}
        return Request(layout, layout.boxes[: len(made)], untouched, None, exemplars, erased)

    def _stored_size(self, source: Record) -> tuple[int, int] | None:
        """The source's shape, with as many pixels as were drawn."""
        scale = (self._size[0] * self._size[1] / (source.width * source.height)) ** 0.5
        size = (max(round(source.width * scale), 1), max(round(source.height * scale), 1))
        return size if self._settings.keep_aspect and size != self._size else None

    def request(self, draw: int, row: int, copy: int | str, wanted: int | None = None) -> Request | None:
        """From one source. None if that leaves no box to draw, or none of the class that is `wanted`."""
        source = self._sources[row]
        names = (draw, source.id, copy)
        rng = rng_for("layout", *names)
        whole = bare_layout(source, f"synthetic/{source.id}/{copy}", self._size, seed_for("noise", *names))
        regions = [box for box in resized(source, self._size).boxes if not box.is_target]
        counted = (self.dropped.copy(), self.notes.copy())
        if not (inpaint := rng_for("inpaint", *names).random() < self._settings.real_backgrounds):
            request = replace(self._anew(whole, wanted, rng), stored_size=self._stored_size(source))
            self.dropped["crowd or ignored boxes"] += len(regions)
        elif self._library:
            request = self._edited(whole, row, wanted, rng)
        else:
            request = replace(self._inpainted(whole, regions, wanted, rng), stored_size=self._stored_size(source))
        drawn = request.redraw if inpaint else request.layout.boxes
        if any(wanted in (None, box.label) for box in drawn):
            return request
        if wanted is None:
            self.dropped["layouts left with no box to draw"] += 1
        else:  # Another source is tried, so nothing is lost.
            self.dropped, self.notes = counted
        return None

    def _of_class(self, draw: int, name: str, count: int) -> Iterator[Request]:
        label = self._names.index(name)
        is_known = any(box.label == label for source in self._sources for box in source.targets)
        rng = rng_for("images of", draw, name)
        for attempt in range(count * TRIES_PER_IMAGE * is_known):
            if request := self.request(draw, int(rng.integers(len(self._sources))), f"{label}-{attempt}", label):
                yield request
                if not (count := count - 1):
                    return
        why = "there is no room for one" if is_known else "the budget has none"
        self.dropped[f"images of {name} that were asked for, as {why}"] += count

    def requests(self, draw: int) -> list[Request]:
        copies = range(self._settings.copies(len(self._sources)))
        usual = [self.request(draw, row, copy) for row in range(len(self._sources)) for copy in copies]
        asked = (each for name, count in self._settings.images_of.items() for each in self._of_class(draw, name, count))
        return [*filter(None, usual), *asked]

    def some(self, draw: int, boxes: int) -> list[Request]:
        """Requests like those, from sources at random, until they draw this many boxes."""
        chosen = list[Request]()
        for attempt, row in enumerate(rng_for("some", draw).integers(len(self._sources), size=4 * boxes).tolist()):
            if boxes > 0 and (request := self.request(draw, row, f"trial-{attempt}")):
                chosen.append(request)
                boxes -= len(request.redraw or request.layout.boxes)
        return chosen
