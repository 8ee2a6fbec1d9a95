"""The rules that follow from the data alone: scale, crops, depth, anchors and caps. They are pure functions."""

import math
from dataclasses import dataclass

import numpy as np

from detection.data.fingerprint import Fingerprint
from detection.data.geometry import fitted
from tasks.arms import BASELINE
from tasks.engine.sources import DETECTOR_SECTIONS
from tasks.planning.draft import Draft

MAX_SIDE = 4096
MIN_SIDE = 32
TILE_ABOVE = 1024 * 1024
"""Images with more pixels than this, once scaled, are scored in tiles."""
THIRD_STAGE_SEES = 128
"""The side, in pixels, of the largest object that three stages will do for. A fourth doubles a step on a CPU."""
PROMPT_TOKENS = (48, 512)
WINDOW = [64, 64]
WINDOW_TOKENS = 96
NO_ROOM_ABOVE = 0.08


@dataclass(frozen=True)
class Hardware:
    """What the rules take for granted on one kind of machine."""

    hours: float
    median_object: int
    """Images are scaled until the median object's side has this many pixels,"""
    small_object: int
    """and that of the tenth percentile this many,"""
    least_side: int
    """and their long side at least this many."""
    crop_pixels: int
    min_stages: int
    generator_pixels: tuple[int, int]
    """The fewest and the most, for a generator that works on whole images."""
    exemplars_below: float
    """With fewer training images than this, a generator is given exemplars."""
    detector_steps: int
    generator_steps: int
    """The floors."""


CPU = Hardware(1, 40, 12, 160, 256 * 192, 3, (128 * 96, 256 * 192), math.inf, 1000, 700)
GPU = Hardware(12, 64, 24, 640, 800 * 608, 4, (512 * 384, 800 * 456), 10_000, 1500, 3000)


def _rounded(sides: np.ndarray | tuple[float, ...], multiple: int = 1) -> list[int]:
    return [int(np.clip(round(side / multiple) * multiple, MIN_SIDE, MAX_SIDE)) for side in sides]


def _sides(data: Fingerprint, size: list[int]) -> np.ndarray:
    """Each object's size, as the root of its area, when images are scaled to fit `size`."""
    return np.asarray(np.sqrt(np.prod(data.boxes, 1)) * _scale(data, size))


def _scale(data: Fingerprint, size: list[int]) -> float:
    return max(fitted(data.size, (size[0], size[1]))) / max(data.size)


def working_size(data: Fingerprint, hardware: Hardware) -> list[int]:
    """The smallest scale at which the objects can be told apart, and never more than the images have."""
    small, median = np.maximum(np.percentile(np.sqrt(np.prod(data.boxes, 1)), [10, 50]), 1e-3)
    long = max(data.size)
    wanted = max(long * hardware.median_object / median, long * hardware.small_object / small, hardware.least_side)
    side = min(math.ceil(wanted / 32) * 32, long, MAX_SIDE)
    return _rounded(np.multiply(data.size, side / long))


def crop_size(data: Fingerprint, size: list[int], hardware: Hardware) -> list[int] | None:
    """Most objects fit in it with room to spare. None if that would save little."""
    large = np.percentile(_sides(data, size), 90)
    area = max(hardware.crop_pixels, (1.5 * large) ** 2)
    if area * 1.4 >= math.prod(size):
        return None
    aspect = np.clip(size[0] / size[1], 3 / 4, 4 / 3)
    return np.minimum(_rounded((math.sqrt(area * aspect), math.sqrt(area / aspect)), 32), size).tolist()


def tile_size(data: Fingerprint, size: list[int]) -> list[int] | None:
    """Neighbouring tiles share a quarter of a side, which must hold nearly every object."""
    largest = np.percentile(np.max(data.boxes, 1), 99) * _scale(data, size)
    side = _rounded((max(768, 4 * largest),), 32)[0]
    return [side, side] if math.prod(size) > TILE_ABOVE and side < max(size) else None


def _detector(draft: Draft, name: str, data: Fingerprint, hardware: Hardware) -> Draft:
    size = working_size(data, hardware)
    median = np.median(_sides(data, size))
    limit = ", and the images have no more" if max(size) >= max(data.size) else ""
    draft = draft.choose(f"{name}.size", size, f"the median object is then {median:.0f} pixels{limit}")
    draft = draft.choose(f"{name}.keep_aspect", True, "objects keep their shapes")
    size = draft[f"{name}.size"]
    crop = crop_size(data, size, hardware)
    why = "a step costs less than on whole images, at the same scale" if crop else "whole images cost little more"
    draft = draft.choose(f"{name}.crop_size", crop, why)
    tile = tile_size(data, size)
    why = (
        "the images are large, and nearly every object fits where tiles overlap" if tile else "images are scored whole"
    )
    draft = draft.choose(f"{name}.tile_size", tile, why)
    if draft[f"{name}.start"]:  # The user's weights fix the architecture.
        return draft
    large = np.percentile(_sides(data, size), 90)
    stages = max(hardware.min_stages, 3 + int(large > THIRD_STAGE_SEES))
    return draft.choose(f"{name}.backbone.stages", stages, f"nine objects in ten are under {large:.0f} pixels")


def _own_settings(draft: Draft, name: str, data: Fingerprint) -> Draft:
    settings = getattr(params := draft.params, name)
    boxes = np.array(data.boxes) * _scale(data, list(settings.size))
    for key, (value, reason) in DETECTOR_SECTIONS[name].fitted(settings, boxes, data.most_boxes).items():
        draft = draft.choose(f"{name}.{key}", value, reason)
    if inference := params.inference(name):
        for key, (value, reason) in DETECTOR_SECTIONS[name].fitted_inference(inference, data.most_boxes).items():
            draft = draft.choose(f"evaluate.{name}.{key}", value, reason)
    return draft


def _recipe(draft: Draft, images: int, hardware: Hardware) -> Draft:
    """How the generator is conditioned, and what follows from that."""
    is_small = not draft["generator.base"]
    if images < hardware.exemplars_below:
        why = (
            "a small model cannot draw photographs unaided"
            if is_small
            else f"{images} images are too few for tokens alone"
        )
        draft = draft.choose("generator.conditioning", "tokens+canvas+exemplars", why)
    else:
        draft = draft.choose("generator.conditioning", "tokens", f"{images} images are enough for the paper's method")
    if not draft["generator.conditioning"].endswith("exemplars"):
        return draft
    if any(draft["layouts.restage"].values()):
        draft = draft.choose("layouts.real_backgrounds", 0.5, "restaged layouts cannot keep their own images")
    else:
        draft = draft.choose("layouts.real_backgrounds", 1.0, "new objects are drawn into real images")
    if is_small:
        draft = draft.choose("generator.window", WINDOW, "its cost then does not grow with the image")
        return draft.choose("finetune.batch", 8, "windows are cheap").choose(
            "sampler.steps", 2, "it has little to change"
        )
    draft = draft.choose("finetune.object_crops", 0.5, "enlarged objects teach what small ones look like")
    draft = draft.choose("sampler.variation", 0.3, "Stable Diffusion can redraw an exemplar's detail")
    if BASELINE.name in draft["arms"]:
        draft = draft.choose("audit.by", draft["detectors"][:1], "a redrawn object may not be what its label says")
    return draft


def _generator(draft: Draft, data: Fingerprint, hardware: Hardware, detector_size: list[int]) -> Draft:
    if window := draft["generator.window"]:
        draft = draft.choose(
            "generator.size", [math.ceil(side / 8) * 8 for side in detector_size], "the detector's size"
        )
        draft = draft.choose("generator.grid", [side // 2 for side in window], "a bin is at least two pixels")
    elif not draft["generator.released"]:
        pixels = np.clip(math.prod(detector_size), *hardware.generator_pixels)
        size = _rounded(np.multiply(data.size, math.sqrt(pixels / math.prod(data.size))), 8)
        why = f"the images' usual shape, in which the median object is {np.median(_sides(data, size)):.0f} pixels"
        draft = draft.choose("generator.size", size, why)
        grid = [side // 2 for side in draft["generator.size"]]
        # The canvas places a small model's boxes, so more location tokens would only cost time.
        grid = grid if draft["generator.base"] else np.minimum(grid, draft["generator.grid"]).tolist()
        draft = draft.choose("generator.grid", grid, "a bin is at least two pixels")
    if not (draft["generator.base"] or draft["generator.released"]):
        boxes = data.most_boxes + draft["layouts.placing.added"]
        tokens = int(np.clip(math.ceil(boxes * (2 + data.longest_name) / 16 + 1) * 16, *PROMPT_TOKENS))
        tokens = min(tokens, WINDOW_TOKENS) if window else tokens
        draft = draft.choose("generator.scratch.prompt_tokens", tokens, f"a layout may have {boxes} boxes")
    area = 4**2 / math.prod(draft["generator.size"])
    draft = draft.choose("layouts.min_area", float(f"{area:.2g}"), "only boxes under 4 by 4 pixels are left out")
    draft = draft.choose("layouts.keep_aspect", True, "objects keep their shapes")
    return draft.choose("finetune.reweighting.unnamed", 0.0, "an object with no box in the prompt is not learned")


def sized(draft: Draft, data: Fingerprint, images: int, hardware: Hardware) -> Draft:
    """Every detector and arm gets the same rules. `images` is the size of the smallest budget."""
    for name in (name for name in DETECTOR_SECTIONS if name in draft.settings):
        draft = _own_settings(_detector(draft, name, data, hardware), name, data)
    size = draft[f"{draft.lead(draft['detectors'])}.size"]
    draft = draft.choose("paste.size", size, "the detector's size").choose("paste.keep_aspect", True, "as the detector")
    if not all(draft.settings.get(name) for name in ("generator", "layouts")):
        return draft
    draft = draft if draft["generator.released"] else _recipe(draft, images, hardware)
    covered = np.median(np.prod(data.boxes, 1)) / math.prod(data.size)
    is_placed_by_user = any(key.startswith(("layouts.placing.", "layouts.aim")) for key in draft.yours)
    if covered > NO_ROOM_ABOVE and draft["generator.conditioning"].endswith("exemplars") and not is_placed_by_user:
        why = f"the median object covers {covered:.0%} of an image, so objects are swapped and none is added"
        draft = draft.choose("layouts.placing.added", 0, why).choose("layouts.placing.rarity", 1.0, "none is added")
        draft = draft.choose("layouts.redraw", 1.0, "an image has few objects")
    can_aim = BASELINE.name in draft["arms"] and draft["layouts.placing.added"] > 0
    why = "weak classes get more" if can_aim else "that needs added objects, and the real-only detector"
    draft = draft.choose("layouts.aim", can_aim, why)
    return _generator(draft, data, hardware, size)
