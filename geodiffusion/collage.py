"""The collage: a real scene with exemplars laid in the layout's boxes. The generator makes one picture of it."""

import cmath
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import cv2
import numpy as np
from PIL import Image

from detection.base.seeds import rng_for
from detection.data.geometry import Window, covered, resized
from detection.data.record import Box, Record
from geodiffusion.exemplars import Exemplar, Library
from geodiffusion.inpainting import Background
from geodiffusion.layouts import Request

SEAM = 0.03
"""The width of the ring around an exemplar that is left to the generator, as a share of the box's size."""
RECOLOURED = 0.75
LEFTOVERS = 0.08
"""An erased object takes this much more with it, as its mask is not exact."""


@dataclass(frozen=True)
class Collage(Background):
    known: np.ndarray
    """[H, W], uint8: 255 for real pixels, less for an exemplar that has lost detail, and 0 where there are none."""
    objects: np.ndarray
    """[H, W], true on the exemplars."""
    changed: tuple[Box, ...] = ()
    """Where an object was laid or erased."""
    sources: tuple[str, ...] = ()
    """The ids of the real images that it has pixels of."""

    @property
    def real_share(self) -> float:
        return float(self.known.mean() / 255)

    def part(self, window: Window, size: tuple[int, int]) -> "Collage":
        def scaled(array: np.ndarray) -> np.ndarray:
            return np.array(Image.fromarray(array).resize(size, Image.Resampling.BILINEAR, window))

        redraw, objects = (scaled(mask.astype(np.uint8) * 255) for mask in (self.redraw, self.objects))
        return Collage(scaled(self.pixels), redraw > 0, scaled(self.known), objects > 127)


def bounds(box: Box, size: tuple[int, int]) -> Window:
    """The box in whole pixels, at least one of them, inside the frame."""
    x1, y1, x2, y2 = map(round, box.xyxy)
    left, top = min(max(x1, 0), size[0] - 1), min(max(y1, 0), size[1] - 1)
    return left, top, min(max(x2, left + 1), size[0]), min(max(y2, top + 1), size[1])


def width_of(share: float, box: Box) -> int:
    return max(round(share * math.sqrt(box.area)), 1)


def without_detail(patch: Image.Image, variation: float) -> Image.Image:
    """At a variation of one half, a side of 64 pixels keeps the detail of 8."""
    coarse = [max(round(side ** (1 - variation)), 1) for side in patch.size]
    return patch.resize((coarse[0], coarse[1]), Image.Resampling.BOX).resize(patch.size, Image.Resampling.BILINEAR)


def _filled(pixels: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """Each pixel that is not kept gets the mean of the nearest ones that are."""
    levels = [cv2.bitwise_and(given := cv2.cvtColor(pixels, cv2.COLOR_RGB2RGBA), given, mask=kept.view(np.uint8))]
    levels[0] = levels[0].astype(np.float32)
    while max(levels[-1].shape[:2]) > 1:
        levels.append(cv2.pyrDown(levels[-1]))
    total = levels.pop() + [128e-6, 128e-6, 128e-6, 255e-6]
    for level in reversed(levels):  # Each coarser level counts only where the finer ones have next to nothing.
        total = cv2.scaleAdd(cv2.pyrUp(total.astype(np.float32), dstsize=level.shape[1::-1]), 0.1, level)
    filled = pixels.copy()
    filled[~kept] = (255 * total[~kept][:, :3] / total[~kept][:, 3:]).round().clip(0, 255)
    return filled


@dataclass
class Board:
    """A collage while it is being made. Masks lie over their boxes, at any resolution."""

    pixels: np.ndarray
    changed: list[Box] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.size = (self.pixels.shape[1], self.pixels.shape[0])
        self._known = np.full(self.pixels.shape[:2], 255, np.uint8)
        self._objects = np.zeros(self.pixels.shape[:2], bool)

    def _spread(self, mask: np.ndarray, box: Box, grow: int = 0) -> np.ndarray:
        left, top, right, bottom = bounds(box, self.size)
        spread = np.zeros(self._known.shape, np.uint8)
        spread[top:bottom, left:right] = cv2.resize(mask.astype(np.uint8) * 255, (right - left, bottom - top)) > 100
        return np.asarray(cv2.dilate(spread, None, iterations=grow) if grow else spread) > 0

    def erase(self, mask: np.ndarray, box: Box, grow: int, spared: Sequence[Box] = ()) -> None:
        gone = self._spread(mask, box, grow) & ~self._objects
        self._known[gone & ~covered(gone.shape, spared, ())] = 0
        self.changed.append(box)

    def lay(self, patch: Image.Image, mask: np.ndarray, box: Box, variation: float, seam: int) -> None:
        """`patch` has the size of the box's `bounds`. With a variation of 1, the whole box is left blank."""
        mask = mask | (variation == 1)
        self.erase(mask, box, seam)
        left, top, right, bottom = bounds(box, self.size)
        inside = self._spread(mask, box)
        self.pixels[inside] = np.asarray(without_detail(patch, variation))[inside[top:bottom, left:right]]
        self._known[inside] = round(255 * (1 - variation))
        self._objects |= inside

    def collage(self, sources: Sequence[str] = ()) -> Collage:
        """Blanks are filled from the scene around them, so that no exemplar's colour spreads beyond its box."""
        redraw = (self._known == 0) | self._objects
        shown = self._objects & (self._known > 0)
        pixels = np.where(shown[..., None], self.pixels, _filled(self.pixels, ~redraw))
        return Collage(pixels, redraw, self._known, self._objects, tuple(self.changed), tuple(dict.fromkeys(sources)))


def recoloured(patch: Image.Image, own: np.ndarray, other: np.ndarray) -> Image.Image:
    """Turn and scale its hues so that the mean colour `own` moves towards `other`, both in Lab. Greys stay grey."""
    lab = cv2.cvtColor(np.asarray(patch) / np.float32(255), cv2.COLOR_RGB2Lab)
    before, after = (complex(*colour[1:]) for colour in (own, other))
    factor = cmath.rect(min((abs(after) + 4) / (abs(before) + 4), 2), cmath.phase(after) - cmath.phase(before))
    chroma = (lab[..., 1] + 1j * lab[..., 2]) * factor
    lightness = 100 * (lab[..., 0] / 100) ** (((own[0] + 20) / (other[0] + 20)) ** 0.5)
    rgb = cv2.cvtColor(np.stack([lightness, chroma.real, chroma.imag], 2).astype(np.float32), cv2.COLOR_Lab2RGB)
    return Image.fromarray((rgb * 255).round().clip(0, 255).astype(np.uint8))


def _lay(
    board: Board, library: Library, exemplar: Exemplar, box: Box, variation: float, rng: np.random.Generator
) -> None:
    """It may take the colours of another of its class, so it varies only as the class does."""
    left, top, right, bottom = bounds(box, board.size)
    size = (right - left, bottom - top)
    patch = library.picture(exemplar.image).resize(size, Image.Resampling.BICUBIC, exemplar.box.xyxy)
    mask = library.mask(exemplar)
    if rng.random() < RECOLOURED:
        pool = library.objects[box.label]
        patch = recoloured(patch, library.colour(exemplar), library.colour(pool[rng.integers(len(pool))]))
    if rng.random() < 0.5 and not box.corners_3d:
        patch = patch.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        mask = mask[:, ::-1]
    board.lay(patch, mask, box, variation, width_of(SEAM, box))


def collage_for(library: Library, request: Request, variation: float, photo: np.ndarray | None = None) -> Collage:
    """The scene is `photo`, or else the real image that the request edits. A request that edits nothing gets a scene
    from the library, with its own objects erased. A box whose class has no exemplar is left to the generator."""
    rng = rng_for("collage", request.layout.seed or 0)
    size = (request.layout.width, request.layout.height)
    drawn: Sequence[Box] = request.redraw or request.layout.boxes
    kept = [box for box in (*request.layout.boxes, *request.untouched) if box not in drawn]
    row = None
    if photo is not None:
        scene = Image.fromarray(photo)
        drawn, kept = (list(resized(request.layout.with_boxes(b), scene.size).boxes) for b in (request.redraw, kept))
        erased: Sequence[Box] = drawn
        sources = []
    elif request.redraw:
        row = library.rows[str(request.layout.source_layout)]
        scene = library.picture(row)
        erased = request.erased
        sources = [library.records[row].id]
    else:
        chosen = library.scene_for(request.layout, rng)
        scene = library.picture(chosen).resize(size, Image.Resampling.BILINEAR)
        erased = resized(library.images.header.only_things(library.records[chosen]), size).boxes
        sources = [library.records[chosen].id]

    board = Board(np.array(scene))
    for box in (box for box in erased if box.area):
        mask = np.ones((1, 1), bool) if row is None else library.mask(Exemplar(row, box))
        board.erase(mask, box, width_of(LEFTOVERS, box), kept)
    for box in sorted(drawn, key=lambda box: box.xyxy[3]):  # What stands lower in a frame is usually nearer.
        if exemplar := request.exemplars.get(box.xyxy) or library.best_for(box, row, rng):
            _lay(board, library, exemplar, box, variation, rng)
            sources += [library.records[exemplar.image].id] * (variation < 1)
        else:
            left, top, right, bottom = bounds(box, board.size)
            board.lay(Image.new("RGB", (right - left, bottom - top)), np.ones((1, 1), bool), box, 1, 1)
    return board.collage(sources)


def with_provenance(labels: Record, given: Background | None) -> Record:
    """The labels of the image that is drawn over `given`, with its sources and its share of real pixels."""
    if given is None:
        return replace(labels, real_share=0.0)
    sources = given.sources if isinstance(given, Collage) else tuple(filter(None, [labels.source_layout]))
    return replace(labels, sources=sources, real_share=round(given.real_share, 4))
