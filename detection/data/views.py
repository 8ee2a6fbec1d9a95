"""What a detector is shown of an image in training: a zoomed, flipped and recoloured part, or a mosaic of four."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from detection.data.geometry import MIN_VISIBLE, Move, clipped, covered, mapped
from detection.data.record import Box, Record
from detection.data.settings import Strong

AIMED = 0.9
"""The share of the crops that are made to hold an object."""
LUMA = np.array([0.299, 0.587, 0.114])
MOSAIC_CENTRE = (0.3, 0.7)


@dataclass(frozen=True)
class Example:
    record: Record
    pixels: np.ndarray
    """[H, W, 3], uint8."""

    @property
    def id(self) -> str:
        return self.record.id


def mean_colour(pixels: np.ndarray) -> np.ndarray:
    return np.asarray(pixels[::8, ::8].reshape(-1, 3).mean(0), np.uint8)


def painted_out(pixels: np.ndarray, regions: Sequence[Box], spared: Sequence[Box], colour: np.ndarray) -> np.ndarray:
    """Any detector learns a flat patch neither as an object nor as what lay there."""
    if not regions:
        return pixels
    painted = pixels.copy()
    painted[covered(pixels.shape, regions, spared)] = colour
    return painted


def _recoloured(pixels: np.ndarray, most: float, rng: np.random.Generator) -> np.ndarray:
    """Brightness, contrast and saturation are each linear, so one matrix applies all three."""
    brightness, contrast, saturation = rng.uniform(1 - most, 1 + most, 3)
    matrix = brightness * contrast * (saturation * np.eye(3) + (1 - saturation) * LUMA)
    offset = brightness * (1 - contrast) * (mean_colour(pixels) @ LUMA)
    return np.asarray(Image.fromarray(pixels).convert("RGB", tuple(np.column_stack([matrix, [offset] * 3]).flat)))


def _some_object(boxes: Sequence[Box], rng: np.random.Generator) -> Box:
    """Each class in the image is as likely as any other, so that crops do not lose the rare ones."""
    label = rng.choice(sorted({box.label for box in boxes}))
    chosen = [box for box in boxes if box.label == label]
    return chosen[rng.integers(len(chosen))]


def view(example: Example, size: tuple[int, int], move: Move, strong: Strong, rng: np.random.Generator) -> Example:
    """The example, flipped and zoomed, as seen through a frame of `size`. What it leaves bare has its mean colour.

    `move` shifts it from the frame's centre. An image that is much larger or smaller than the frame goes further.
    """
    record = example.record
    frame = np.array(size)
    whole = np.array([record.width, record.height])
    signs = np.where([move.flip, rng.random() < strong.flip_vertical], -1, 1)
    zoom = np.exp(rng.uniform(*np.log(sorted(strong.zoom))))
    is_cropped = (whole * zoom > frame + 0.5).any()
    aim = _some_object(record.boxes, rng) if record.boxes and is_cropped and rng.random() < AIMED else None
    if aim:  # An object that is too large for the frame is shown smaller, down to half its size.
        corners = np.reshape(aim.xyxy, (2, 2))
        zoom = np.clip((frame / np.maximum(corners[1] - corners[0], 1)).min(), zoom / 2, zoom)
    zoomed = np.maximum((whole * zoom).round(), 1)
    slack = frame - zoomed
    shift = np.array([move.dx, move.dy])
    offset = slack / 2 + shift + rng.uniform(-1, 1, 2) * np.maximum(abs(slack) / 2 - abs(shift), 0)
    factors = signs * zoomed / whole
    if aim:
        low, high = np.sort(corners * factors + zoomed * (signs < 0), 0)
        offset = -low + rng.random(2) * (frame - (high - low))
        offset = offset.clip(np.minimum(slack, 0), np.maximum(slack, 0))
    offset = offset.round()

    pixels = np.empty((size[1], size[0], 3), np.uint8)
    pixels.reshape(size[1], -1)[:] = np.tile(colour := mean_colour(example.pixels), size[0])
    shown = np.array([offset, offset + zoomed]).clip(0, frame).astype(int)
    if (shown[1] > shown[0]).all():
        origin = offset + zoomed * (signs < 0)
        source = np.sort((shown - origin) / factors, 0).clip(0, whole)
        left, top = start = np.floor(source[0]).astype(int)
        right, bottom = np.ceil(source[1]).astype(int)
        part = Image.fromarray(example.pixels[top:bottom, left:right])
        part = part.resize(tuple(shown[1] - shown[0]), Image.Resampling.BILINEAR, tuple((source - start).flat))
        pixels[shown[0, 1] : shown[1, 1], shown[0, 0] : shown[1, 0]] = np.asarray(part)[:: signs[1], :: signs[0]]

    kept = list[Box]()
    slivers = list[Box]()
    transform = (*factors.tolist(), *(offset + zoomed * (signs < 0)).tolist())
    for box in (mapped(box, *transform) for box in record.boxes):
        if (inside := clipped(box, *size)).area > 0:
            (kept if inside.area >= MIN_VISIBLE * box.area else slivers).append(inside)
    if strong.hide_unlabelled:
        pixels = painted_out(pixels, slivers, kept, colour)
    if strong.colour:
        pixels = _recoloured(pixels, strong.colour, rng)
    return Example(replace(record, width=size[0], height=size[1], boxes=tuple(kept)), pixels)


def mosaic(
    examples: Sequence[Example], size: tuple[int, int], flip: float, strong: Strong, rng: np.random.Generator
) -> Example:
    """A view of each of four examples, which meet at a random point. It bears the first one's id."""
    x, y = (round(side * rng.uniform(*MOSAIC_CENTRE)) for side in size)
    cells = [(0, 0, x, y), (x, 0, size[0], y), (0, y, x, size[1]), (x, y, *size)]
    pixels = np.empty((size[1], size[0], 3), np.uint8)
    boxes = []
    for example, (left, top, right, bottom) in zip(examples, rng.permutation(cells).tolist(), strict=True):
        seen = view(example, (right - left, bottom - top), Move(rng.random() < flip, 0, 0), strong, rng)
        pixels[top:bottom, left:right] = seen.pixels
        boxes += [mapped(box, 1, 1, left, top) for box in seen.record.boxes]
    return Example(replace(examples[0].record, width=size[0], height=size[1], boxes=tuple(boxes)), pixels)
