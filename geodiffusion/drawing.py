"""Images for layouts in the authors' JSON form. `docs/generating.md` describes it."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from detection.base.devices import dtype_of, precision_on, usable_device
from detection.base.errors import InputError, first_few
from detection.base.files import write_json
from detection.base.seeds import rng_for, seed_for
from detection.data.exports.coco import write_file
from detection.data.formats.source import number
from detection.data.geometry import clipped, resized
from detection.data.images import decode
from detection.data.overlay import overlay
from detection.data.photos import BrokenImage, read_photo, survey
from detection.data.record import Box, Category, Record
from geodiffusion.checkpoint import load_generator
from geodiffusion.collage import collage_for, with_provenance
from geodiffusion.inpainting import Background, background
from geodiffusion.layouts import CUT_BOXES, CUT_LAYOUTS, Request
from geodiffusion.model import Generator
from geodiffusion.prompt import CORNER_ORDER, TIMES, VIEWS, WEATHERS, class_words
from geodiffusion.sampler import generate, sampler_for
from geodiffusion.settings import Sampler

CHOICES = {"camera": VIEWS, "weather": WEATHERS, "timeofday": TIMES}
KEYS = ("bbox", *CHOICES, "image", "redraw", "seed", "words")
MAX_BOXES = 1000
NO_CAMERA = "layouts drawn without their camera, as the generator learned none"


class BadLayout(InputError):
    """Its message says which, counting from 1."""


@dataclass(frozen=True)
class Drawing:
    image: Image.Image
    labels: Record
    """In the image's pixels, with the prompt and the seed."""
    left_out: int
    """Boxes that did not fit the prompt, and so are neither drawn nor labelled."""


def _box(row: Any, labels: Mapping[str, int]) -> Box:
    if not isinstance(row, list) or len(row) not in (5, 17):
        raise ValueError(f"{row!r:.80} must be a class and x1, y1, x2, y2, or a class and 8 corners")
    label = labels.get(str(row[0]), labels.get(class_words([str(row[0])])[0]))
    if label is None:
        raise ValueError(f"the generator has no class {row[0]!r}: it has {first_few(list(labels), 12)}")
    points = np.reshape([number(value) for value in row[1:]], (-1, 2))
    if len(points) == 8:
        corners = np.empty_like(points)
        corners[list(CORNER_ORDER)] = points
        box = clipped(Box(label, (*points.min(0), *points.max(0)), corners_3d=tuple(corners.ravel().tolist())), 1, 1)
    elif points.min() < 0 or points.max() > 1:
        raise ValueError(f"{row}: coordinates must be fractions of the image, from 0 to 1")
    else:
        box = Box(label, tuple(points.ravel().tolist()))
    if not box.area:
        raise ValueError(f"{row} has no area inside the image")
    return box


def _condition(layout: Mapping[str, Any], key: str, known: bool) -> str | None:
    if layout.get(key) is None:
        return None
    value = " ".join(str(layout[key]).lower().replace("cam_", "").replace("_", " ").split())
    if value not in CHOICES[key]:
        raise ValueError(f"{key} must be one of {', '.join(CHOICES[key])}, not {layout[key]!r}")
    if not known:
        raise ValueError(f"this generator's prompts do not name the {key}: leave it out")
    return value


def _request(generator: Generator, layout: Any, index: int, seed: int) -> tuple[Request, int]:
    if not isinstance(layout, Mapping) or not isinstance(layout.get("bbox"), list):
        raise ValueError("it must have a list under bbox")
    if unknown := layout.keys() - KEYS:
        raise ValueError(f"unknown key {min(unknown)}: the keys are {', '.join(KEYS)}")
    if len(layout["bbox"]) > MAX_BOXES:
        raise ValueError(f"it is over the limit of {MAX_BOXES} boxes")
    names = generator.class_names
    style = generator.prompter.style
    labels = {name: label for words in (class_words(names), names) for label, name in enumerate(words)}
    boxes = [_box(row, labels) for row in layout["bbox"]]
    if any(box.corners_3d for box in boxes) and not style.corners_3d:
        raise ValueError("it has a 3D box, but this generator learned 2D boxes")
    chosen = layout.get("redraw", list(range(len(boxes))))
    if "redraw" in layout and not layout.get("image"):
        raise ValueError("redraw needs an image")
    if not isinstance(chosen, list) or not all(type(at) is int and 0 <= at < len(boxes) for at in chosen):
        raise ValueError("redraw must list places in bbox, counted from 0")
    own_seed = layout.get("seed", seed_for("drawing", seed, index))
    if type(own_seed) is not int or not 0 <= own_seed < 2**63:
        raise ValueError("seed must be a whole number, 0 or more")
    view, weather, time = (_condition(layout, key, key == "camera" or style.weather) for key in CHOICES)
    ordered = tuple(boxes[at] for at in sorted(range(len(boxes)), key=lambda at: at not in chosen))
    whole = Record(
        f"{index:05d}", 1, 1, ordered, view=view, weather=weather, time=time, seed=own_seed, origin="generated"
    )
    whole = resized(whole, generator.settings.size)
    first = len(set(chosen))
    if not isinstance(words := layout.get("words", ""), str):
        raise ValueError("words must be text")
    if words and (generator.codec.vae is None or generator.settings.window):
        raise ValueError("only Stable Diffusion on whole images reads words: leave them out")
    told = generator.prompter.fit(whole, rng_for("drawing", own_seed), first, words)
    if not layout.get("image"):
        return Request(told), len(boxes) - len(told.boxes)
    named = {(box.label, box.xyxy) for box in told.boxes}
    untouched = tuple(box for box in whole.boxes[first:] if (box.label, box.xyxy) not in named)
    return Request(told, told.boxes[:first], untouched), max(first - len(told.boxes), 0)


def _background(generator: Generator, path: Path | None, request: Request, variation: float) -> Background | None:
    photo = read_photo(path) if path else None
    if generator.library:
        return collage_for(generator.library, request, variation, decode(photo.data, photo.size) if photo else None)
    if photo is None:
        return None
    parts = (
        resized(request.layout.with_boxes(boxes), photo.size).boxes for boxes in (request.redraw, request.untouched)
    )
    return background(decode(photo.data, photo.size), *parts)


class Painter:
    """A checkpoint, ours or the authors', and the layouts to draw with it. All are checked before any is drawn."""

    def __init__(
        self,
        checkpoint: str | Path,
        layouts: Any,
        seed: int = 0,
        images_in: Path = Path(),
        device: str = "auto",
        precision: str = "auto",
    ) -> None:
        self._device = usable_device(device, "--device")
        self.precision = precision_on(self._device, precision)
        layouts = layouts if isinstance(layouts, list) else [layouts]
        listed = [each["bbox"] for each in layouts if isinstance(each, Mapping) and isinstance(each.get("bbox"), list)]
        names = sorted({str(row[0]) for rows in listed for row in rows if isinstance(row, list) and row})
        spoken = {class_words([name])[0]: name for name in names}
        self.checkpoint = checkpoint
        self.generator = load_generator(checkpoint, list(spoken.values()) or ["car"])
        self._work: list[tuple[Request, int, Path | None]] = []
        for index, layout in enumerate(layouts):
            try:
                request, left_out = _request(self.generator, layout, index, seed)
                path = images_in / layout["image"] if layout.get("image") else None
                if path:
                    survey(path)
            except (ValueError, TypeError, BrokenImage, InputError) as error:
                raise BadLayout(f"layout {index + 1}: {error}") from None
            self._work.append((request, left_out, path))

        cameras = sum(bool(layout.get("camera")) for layout in layouts)
        self.unused_cameras = 0 if self.generator.prompter.style.views else cameras
        """Layouts that name a camera to a generator that learned none. They are drawn without it."""

    def __len__(self) -> int:
        return len(self._work)

    def drawings(self, sampler: Sampler | None = None, batch: int = 4) -> Iterator[Drawing]:
        self.generator.for_sampling(self._device, dtype_of(self.precision))
        sampler = sampler_for(self.generator, sampler)
        if sampler.variation and not self.generator.library:
            raise InputError(f"{self.checkpoint} has no exemplars, so a variation would have no effect")
        for start in range(0, len(self), batch):
            work = self._work[start : start + batch]
            backgrounds = [_background(self.generator, path, request, sampler.variation) for request, _, path in work]
            layouts = [request.layout for request, _, _ in work]
            images = generate(self.generator, layouts, sampler, backgrounds)
            for (request, left_out, _), given, pixels in zip(work, backgrounds, images, strict=True):
                image = Image.fromarray(pixels)
                yield Drawing(image, resized(with_provenance(request.labels, given), image.size), left_out)


def draw(
    checkpoint: str | Path, layouts: Sequence[Mapping[str, Any]] | Mapping[str, Any], seed: int = 0
) -> list[Drawing]:
    """One drawing for each layout."""
    return list(Painter(checkpoint, layouts if isinstance(layouts, Mapping) else list(layouts), seed).drawings())


def write_drawings(
    painter: Painter, sampler: Sampler, out: Path, batch: int = 4, progress: Callable[[int], None] = lambda _: None
) -> dict[str, Any]:
    """Write `images/`, `overlays/`, `labels.json` in COCO form, and `summary.json`, which this returns."""
    names = painter.generator.class_names
    records = list[Record]()
    cut = list[int]()
    for folder in ("images", "overlays"):
        (out / folder).mkdir()
    for drawing in painter.drawings(sampler, batch):
        name = f"{drawing.labels.id}.png"
        drawing.image.save(out / "images" / name)
        overlay(drawing.image, [(box, names[box.label]) for box in drawing.labels.boxes]).save(out / "overlays" / name)
        records.append(replace(drawing.labels, file_name=f"images/{name}"))
        cut.append(drawing.left_out)
        progress(len(records))
    write_file(out / "labels.json", records, list(map(Category, names)))
    summary = {
        "images": len(records),
        "boxes": sum(len(record.boxes) for record in records),
        "checkpoint": str(painter.checkpoint),
        "sampler": sampler.as_recorded(),
        "precision": painter.precision,
        "seeds": [record.seed for record in records],
        "real_shares": [record.real_share for record in records],
        "sources": [record.sources for record in records],
        "image_format": "png",
        "dropped": {CUT_BOXES: sum(cut)} if any(cut) else {},
        "notes": dict(+Counter({CUT_LAYOUTS: sum(map(bool, cut)), NO_CAMERA: painter.unused_cameras})),
    }
    write_json(out / "summary.json", summary)
    return summary
