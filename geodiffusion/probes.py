"""The layouts that fidelity is measured on: held-out ones as they are, flipped and shifted."""

from dataclasses import replace

from detection.base.seeds import rng_for, seed_for
from detection.data.geometry import Move
from detection.data.record import Record
from detection.data.settings import Augment
from geodiffusion.layouts import bare_layout, large_enough
from geodiffusion.prompt import Prompter


def fidelity_layout(
    source: Record, prompter: Prompter, size: tuple[int, int], min_area: float = 0.0
) -> tuple[Record, Record]:
    """The layout to generate, and the ground truth on which its image and the real one are both scored.

    A box that is too small, or that the prompt has no room for, is in the real image but was never asked
    of the generator, so the ground truth ignores it.
    """
    whole = bare_layout(source, source.id, size, seed_for("fidelity noise", source.id))
    layout = prompter.fit(large_enough(whole, min_area), rng_for("fidelity layout", source.id))
    asked = [(box.label, box.xyxy) for box in layout.boxes]
    scored = []
    for box, resized_box in zip(source.targets, whole.boxes, strict=True):
        scored.append(replace(box, ignore=(resized_box.label, resized_box.xyxy) not in asked))
        if not scored[-1].ignore:
            asked.remove((resized_box.label, resized_box.xyxy))
    return layout, source.with_boxes([*scored, *(box for box in source.boxes if not box.is_target)])


def moved(source: Record, how: str, augment: Augment) -> Record:
    """The source `flipped` or `shifted`: a layout that no camera took."""
    shift = Move.random(rng_for("fidelity shift", source.id), (source.width, source.height), 0, augment.shift)
    return (Move(True, 0, 0) if how == "flipped" else shift).labels(source)
