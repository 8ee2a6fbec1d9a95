"""The layouts that a generator is asked to draw: for augmentation, and for measuring fidelity."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from detection.data.geometry import Move, resized
from detection.data.record import Box, Record
from detection.data.seeds import rng_for, seed_for
from detection.data.settings import Augment
from geodiffusion.prompt import Prompter
from geodiffusion.settings import Layouts


def _request(source: Record, id: str, size: tuple[int, int], seed: int) -> Record:
    """The source's target boxes and view at the generator's size. Nothing else of it describes the new image."""
    boxes = tuple(Box(box.label, box.xyxy) for box in source.targets)
    layout = Record(id, source.width, source.height, boxes, view=source.view, group=source.group)
    return replace(resized(layout, size), seed=seed, source_layout=source.id)


def _large_enough(layout: Record, min_area: float) -> Record:
    return layout.with_boxes([box for box in layout.boxes if box.area >= min_area * layout.width * layout.height])


def augmented_layouts(
    sources: Sequence[Record], prompter: Prompter, size: tuple[int, int], settings: Layouts, augment: Augment, draw: int
) -> tuple[list[Record], dict[str, int]]:
    """Filter, flip and shift each source. Returns layouts with prompts and seeds, and counts of what was dropped."""
    layouts, dropped = [], Counter[str]()
    for source in sources:
        for copy in range(settings.per_image):
            rng = rng_for("layout", draw, source.id, copy)
            whole = _request(source, f"synthetic/{source.id}/{copy}", size, seed_for("noise", draw, source.id, copy))
            large = _large_enough(whole, settings.min_area)
            moved = _large_enough(Move.random(rng, size, augment.flip, augment.shift).labels(large), settings.min_area)
            layout = prompter.fit(moved, rng)
            dropped["crowd or ignored boxes"] += len(source.boxes) - len(whole.boxes)
            dropped["boxes under layouts.min_area"] += len(whole.boxes) - len(large.boxes)
            dropped["boxes shifted out of the frame"] += len(large.boxes) - len(moved.boxes)
            dropped["boxes past a full prompt"] += len(moved.boxes) - len(layout.boxes)
            if layout.boxes:
                layouts.append(layout)
            else:
                dropped["layouts left with no box"] += 1
    return layouts, dict(+dropped)


def fidelity_layout(source: Record, prompter: Prompter, size: tuple[int, int]) -> tuple[Record, Record]:
    """The unmoved layout to generate, and the ground truth on which its image and the real one are both scored.

    A box that the prompt has no room for is in the real image but was never asked of the generator,
    so the ground truth ignores it.
    """
    whole = _request(source, source.id, size, seed_for("fidelity noise", source.id))
    layout = prompter.fit(whole, rng_for("fidelity layout", source.id))
    asked = set(map(id, layout.boxes))
    scored = [replace(box, ignore=id(twin) not in asked) for box, twin in zip(source.targets, whole.boxes, strict=True)]
    return layout, source.with_boxes([*scored, *(box for box in source.boxes if not box.is_target)])
