"""How a generator learns to use exemplars, with no pairs of images: it restores a real one that was made a collage."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from detection.base.errors import InputError
from detection.base.seeds import rng_for
from detection.data.geometry import Window, clipped, flipped, mapped
from detection.data.images import decode
from detection.data.order import batch_indices
from detection.data.record import Box
from geodiffusion.collage import LEFTOVERS, SEAM, Board, bounds, width_of
from geodiffusion.exemplars import Exemplar, Library
from geodiffusion.model import Generator, TrainingExample
from geodiffusion.prompt import emptied
from geodiffusion.reweighting import loss_weights
from geodiffusion.settings import Finetune
from geodiffusion.windows import ROOM, layout_in, window_around

RECOLOURING = (0.2, 0.05)
"""The largest change of an exemplar's brightness, and of each of its channels."""
MAX_ENLARGEMENT = 4
MAX_OBJECTS = 8
"""The most exemplars in a whole scene. A window has its own object and one other."""


def _variation(rng: np.random.Generator) -> float:
    """Half of the exemplars keep all their detail, and a tenth keep none."""
    return float(np.clip(rng.uniform(-1.25, 1.25), 0, 1))


class Restorations:
    """`examples(step)` is that step's batch. Only the library's images are ever read."""

    def __init__(self, library: Library, generator: Generator, settings: Finetune, seed: int) -> None:
        self._library = library
        self._prompter = generator.prompter
        self._frame = generator.settings.frame
        self._in_windows = bool(generator.settings.window)
        self._stride = generator.codec.stride
        self._settings = settings
        self._seed = seed
        things = map(library.images.header.only_things, library.records)
        objects = ([box for box in record.targets if box.area >= 4] for record in things)
        self._objects = {row: boxes for row, boxes in enumerate(objects) if boxes or not self._in_windows}
        self._rows = list(self._objects)
        if not self._rows:
            raise InputError("the budget's images hold no object, so a generator with windows has nothing to learn")
        self.batch = settings.batch

    def _window(self, row: int, objects: Sequence[Box], rng: np.random.Generator) -> Window:
        size = (self._library.records[row].width, self._library.records[row].height)
        if objects and rng.random() < self._settings.object_crops:
            filling = max(np.subtract(objects[0].xyxy[2:], objects[0].xyxy[:2]) / self._frame) * rng.uniform(ROOM, 3)
            scale = float(np.clip(filling, 1 / MAX_ENLARGEMENT, 1))
            return window_around(objects[0], self._frame, size, scale, rng.uniform(-1, 1, 2).tolist())
        if self._in_windows:
            return window_around(objects[0], self._frame, size, 1, rng.uniform(-1, 1, 2).tolist())
        return (0, 0, *size)

    def _pixels(self, row: int, window: Window) -> Image.Image:
        """A window that is enlarged is cut from the image as it is stored, which may have more detail."""
        picture = self._library.picture(row)
        stored = self._library.images.records[row]
        if window[2] - window[0] < self._frame[0] and stored.width > picture.width:
            window = mapped(Box(0, window), stored.width / picture.width, stored.height / picture.height).xyxy  # type: ignore[assignment]
            picture = Image.fromarray(decode(self._library.images.image(row), (stored.width, stored.height)))
        return picture.resize(self._frame, Image.Resampling.BILINEAR, clipped(Box(0, window), *picture.size).xyxy)

    def _spoil(self, board: Board, picture: Image.Image, mask: np.ndarray, box: Box, rng: np.random.Generator) -> None:
        """Make a real object look laid on: recoloured, with a blank seam, and often beside an erased one."""
        if rng.random() < 0.5:
            reach = np.subtract(box.xyxy[2:], box.xyxy[:2]) * rng.choice([0.15, 1.0], p=[0.75, 0.25])
            beside = clipped(mapped(box, 1, 1, *rng.uniform(-reach, reach)), *board.size)
            board.erase(mask[:, ::-1], beside, width_of(LEFTOVERS, box))
        gains = np.exp(rng.uniform(-1, 1) * RECOLOURING[0] + rng.uniform(-1, 1, 3) * RECOLOURING[1])
        patch = (np.asarray(picture.crop(bounds(box, board.size))) * gains).clip(0, 255).astype(np.uint8)
        board.lay(Image.fromarray(patch), mask, box, _variation(rng), width_of(SEAM * rng.uniform(0.5, 2), box))

    def _example(self, row: int, rng: np.random.Generator) -> TrainingExample:
        objects = [self._objects[row][at] for at in rng.permutation(len(self._objects[row]))]
        window = left, top, right, bottom = self._window(row, objects, rng)
        picture = self._pixels(row, window)
        layout = layout_in(self._library.records[row], window, self._frame)
        sx, sy = (self._frame[0] / (right - left), self._frame[1] / (bottom - top))
        transform = (sx, sy, -left * sx, -top * sy)
        if flip := rng.random() < self._settings.flip:
            picture = picture.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
            layout = flipped(layout)
            transform = (-sx, sy, right * sx, -top * sy)

        board = Board(np.array(picture))
        placed = ((box, mapped(box, *transform)) for box in objects)
        whole = [(box, there) for box, there in placed if clipped(there, *self._frame).area > 0.99 * there.area]
        for box, there in whole[: 2 if self._in_windows else MAX_OBJECTS]:
            mask = self._library.mask(Exemplar(row, box))
            self._spoil(board, picture, mask[:, ::-1] if flip else mask, there, rng)
        layout = self._prompter.fit(layout, rng)
        cells = (self._frame[1] // self._stride, self._frame[0] // self._stride)
        weights = loss_weights(layout, *cells, self._settings.reweighting, (), self._prompter.class_names)
        layout = emptied(layout) if rng.random() < self._settings.empty_prompt else layout
        return TrainingExample(layout, None, weights, np.array(picture), board.collage())

    def __call__(self, step: int, wanted: range | None = None) -> list[TrainingExample]:
        """Only the `wanted` places of the batch are loaded."""
        return [
            self._example(self._rows[index], rng_for("restoration", self._seed, step, place))
            for place, index in enumerate(batch_indices(len(self._rows), self.batch, self._seed, step))
            if wanted is None or place in wanted
        ]
