"""A layout becomes a prompt, holding as many of its boxes as the text encoder can read."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from detection.base.errors import InputError
from detection.data.record import Box, Record
from geodiffusion.location import Grid

SHORT_WORDS = {"construction_vehicle": "construction", "traffic_cone": "cone"}
VIEWS = ("front", "front left", "front right", "back", "back left", "back right")
WEATHERS = ("sunny", "rain")
TIMES = ("daytime", "night")
TEMPLATE_WORDS = " ".join(["A An image of camera with", *VIEWS, *WEATHERS, *TIMES])
CORNER_ORDER = (0, 1, 2, 3, 6, 7, 4, 5)
"""nuScenes' corners as a prompt lists them. Read backwards, it is the same box turned round."""


def class_words(names: Sequence[str]) -> list[str]:
    """What a prompt calls each class. No two sound alike, and none can pass for a special token."""
    words: list[str] = []
    for name in names:
        plain = " ".join(re.sub(r"[-_<>]", " ", SHORT_WORDS.get(name, name)).lower().split()) or "object"
        spoken = plain
        number = 1
        while spoken in words:
            number += 1
            spoken = f"{plain} {number}"
        words.append(spoken)
    return words


@dataclass(frozen=True)
class Style:
    """How a generator's prompts are worded."""

    views: bool = True
    weather: bool = False
    corners_3d: bool = False
    template: str | None = None
    """A released checkpoint's, with `{bbox}` and any of `{camera}`, `{weather}` and `{timeofday}`."""
    most_boxes: int | None = None

    def sentence(self, layout: Record, boxes: str, words: str = "") -> str:
        if words:  # Without angle brackets, they cannot pass for a special token.
            return f"{self.sentence(layout, boxes)} , {' '.join(re.sub('[<>]', ' ', words).split())}"
        if self.template:
            said = {"camera": layout.view or VIEWS[0], "weather": layout.weather or WEATHERS[0], "bbox": boxes}
            said["timeofday"] = layout.time or TIMES[0]
            return re.sub(r"\{(\w+)\}", lambda field: said[field[1]], self.template).strip()
        conditions = " ".join(filter(None, (layout.weather, layout.time))) if self.weather else ""
        camera = f" of {layout.view} camera" if self.views and layout.view else ""
        return f"{f'A {conditions}' if conditions else 'An'} image{camera} with {boxes}".strip()


class Prompter:
    def __init__(self, tokenizer: Any, grid: Grid, class_names: Sequence[str], style: Style) -> None:
        self._tokenizer = tokenizer
        self._grid = grid
        self.style = style
        self.class_names = list(class_names)
        self._words = class_words(class_names)
        self._costs = [len(ids) for ids in tokenizer(self._words, add_special_tokens=False).input_ids]
        wordiest = Record("", 1, 1, view="front left", weather="sunny", time="daytime")
        if max(self._costs) + (8 if style.corners_3d else 2) > self._room(wordiest):
            name = class_names[int(np.argmax(self._costs))]
            raise InputError(f"the class name {name!r} does not fit a prompt of {tokenizer.model_max_length} tokens")

    def _room(self, layout: Record, words: str = "") -> int:
        used = len(self._tokenizer(self.style.sentence(layout, "", words)).input_ids)
        return int(self._tokenizer.model_max_length) - used

    def _points(self, box: Box) -> list[tuple[float, ...]]:
        if box.corners_3d is None:
            return [box.xyxy[:2], box.xyxy[2:]]
        return [box.corners_3d[2 * corner : 2 * corner + 2] for corner in CORNER_ORDER]

    def fit(self, layout: Record, rng: np.random.Generator, first: int = 0, words: str = "") -> Record:
        """The layout as the generator gets it: target boxes shuffled, cut where the prompt is full, and that prompt.

        The `first` boxes get their place before the others. Conditions that the prompt does not name are removed.
        `words` end the prompt.
        """
        targets = layout.targets
        style = self.style
        room = self._room(layout, words)
        if words and room < max(self._costs) + 2:
            raise InputError(f"the words {words!r:.60} leave no room for a box in the prompt")
        order = sorted(rng.permutation(len(targets)), key=lambda index: index >= first)
        parts = []
        kept = []
        for index in order[: style.most_boxes]:
            box = targets[index] if style.corners_3d else replace(targets[index], corners_3d=None)
            points = self._points(box)
            room -= self._costs[box.label] + len(points)
            if room < 0:
                break
            parts += [
                self._words[box.label],
                *(self._grid.token(x / layout.width, y / layout.height) for x, y in points),
            ]
            kept.append(box)
        layout = replace(layout, boxes=tuple(kept), prompt=style.sentence(layout, " ".join(parts), words))
        layout = layout if style.views else replace(layout, view=None)
        return layout if style.weather else replace(layout, weather=None, time=None)


def turned_round(box: Box) -> Box:
    """The 3D box whose prompt lists the same corners backwards."""
    points = np.reshape(box.corners_3d or (), (8, 2))
    turned = np.empty_like(points)
    turned[list(CORNER_ORDER)] = points[list(CORNER_ORDER[::-1])]
    return replace(box, corners_3d=tuple(turned.ravel().tolist()))


def emptied(layout: Record) -> Record:
    """No prompt, boxes or conditions: the other half of guidance."""
    return replace(layout, boxes=(), prompt="", view=None, weather=None, time=None)
