"""A layout becomes a prompt, holding as many of its boxes as the text encoder can read."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from detection.data.errors import InputError
from detection.data.record import Record
from geodiffusion.location import Grid

SHORT_WORDS = {"construction_vehicle": "construction", "traffic_cone": "cone"}
VIEWS = ("front", "front left", "front right", "back", "back left", "back right")
TEMPLATE_WORDS = " ".join(["An image of camera with", *VIEWS])


def class_words(names: Sequence[str]) -> list[str]:
    """What a prompt calls each class. No two sound alike, and none can pass for a special token."""
    words: list[str] = []
    for name in names:
        plain = " ".join(re.sub(r"[-_<>]", " ", SHORT_WORDS.get(name, name)).lower().split()) or "object"
        spoken, number = plain, 1
        while spoken in words:
            number += 1
            spoken = f"{plain} {number}"
        words.append(spoken)
    return words


class Prompter:
    def __init__(self, tokenizer: Any, grid: Grid, class_names: Sequence[str], views: bool) -> None:
        self._tokenizer, self._grid, self._views = tokenizer, grid, views
        self._words = class_words(class_names)
        self._costs = [len(ids) + 2 for ids in tokenizer(self._words, add_special_tokens=False).input_ids]
        longest = len(tokenizer("An image of front left camera with").input_ids) + max(self._costs)
        if longest > tokenizer.model_max_length:
            name = class_names[int(np.argmax(self._costs))]
            raise InputError(f"the class name {name!r} does not fit a prompt of {tokenizer.model_max_length} tokens")

    def _opening(self, layout: Record) -> str:
        return f"An image of {layout.view} camera with" if self._views and layout.view else "An image with"

    def fit(self, layout: Record, rng: np.random.Generator) -> Record:
        """The layout as the generator gets it: target boxes shuffled, cut where the prompt is full, and that prompt."""
        targets = layout.targets
        parts, kept = [self._opening(layout)], []
        room = self._tokenizer.model_max_length - len(self._tokenizer(parts[0]).input_ids)
        for index in rng.permutation(len(targets)):
            box = targets[index]
            room -= self._costs[box.label]
            if room < 0:
                break
            x1, y1, x2, y2 = box.xyxy
            corners = (self._grid.token(x / layout.width, y / layout.height) for x, y in ((x1, y1), (x2, y2)))
            parts += [self._words[box.label], *corners]
            kept.append(box)
        return replace(layout, boxes=tuple(kept), prompt=" ".join(parts))


def emptied(layout: Record) -> Record:
    """No prompt and no boxes: the other half of guidance."""
    return replace(layout, boxes=(), prompt="")
