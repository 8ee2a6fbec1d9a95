"""Train a detector and run it over shards: shared by the experiment's detectors, the auditor and the judge."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from PIL import Image

from detection.base.files import atomic_write
from detection.checkpoint import AnySettings, new_detector
from detection.data.geometry import resized
from detection.data.images import decode
from detection.data.mix import Mix
from detection.data.order import images_by_class
from detection.data.overlay import overlay, side_by_side
from detection.data.record import Record
from detection.data.settings import Rule
from detection.data.shards import Shards
from detection.detectors.diffusiondet.model import DiffusionDet
from detection.detectors.interface import Detector
from detection.evaluation.detections import Detections
from tasks.engine.context import StageContext, Summary
from tasks.engine.progress import Progress
from tasks.engine.runtime import Runtime
from tasks.engine.tables import write_losses
from tasks.training.devices import device_for
from tasks.training.loop import train

PREVIEWS = 3


def _preview(detector: Detector, real: Shards) -> Iterator[Image.Image]:
    for index, record in enumerate(real.records[:PREVIEWS]):
        pixels = decode(real.image(index), detector.size)
        [found] = detector.detect([resized(record, detector.size)], [pixels])
        yield overlay(Image.fromarray(pixels), found.captioned(detector.class_names, 0.3))


def train_detector(
    context: StageContext, settings: AnySettings, synthetic: Shards | None, rule: Rule, seed: int, **mixing: Any
) -> Summary:
    """`mixing` has what an arm adds to the options of `Mix`."""
    real, recipe = context.real(), settings.train
    steps, things = recipe.total_steps(len(real)), real.header.things
    mixing.update(jitter=settings.jitter, steps=steps)
    mixing.setdefault("repeat_threshold", settings.repeat_threshold)
    mix = Mix(
        real,
        synthetic,
        size=settings.size,
        batch=recipe.batch,
        rule=rule,
        augment=context.params.augment,
        seed=seed,
        **mixing,
    )
    torch.manual_seed(seed)
    detector = new_detector(settings, [thing.name for thing in things], context.located)
    if isinstance(detector, DiffusionDet):
        counts = images_by_class(real.records)
        detector.class_images.copy_(torch.tensor([counts[label] for label in range(len(things))]))
    tally = "unmatched" if isinstance(detector, DiffusionDet) else None
    runtime = context.params.runtime
    losses = train(
        detector, mix, recipe, steps=steps, seed=seed, checkpoints=context.checkpoints, runtime=runtime, tally=tally
    )
    detector.class_ids, detector.pixel_range = [thing.source_id for thing in things], real.header.pixel_range
    detector.save(context.out)
    write_losses(context.out / "loss.csv", losses)
    with atomic_write(context.out / "preview.png") as partial:
        side_by_side(list(_preview(detector, real))).save(partial, "PNG")
    unmatched = int(detector.get_buffer(tally)) if tally else 0
    return {
        "detector": detector.kind,
        "real_images": len(real),
        "synthetic_images": len(synthetic or ()),
        "steps": len(losses),
        "batch": mix.batch,
        "lr": recipe.lr * recipe.lr_scale,
        "dropped": {"times that a box got no proposal": unmatched} if unmatched else {},
    }


def detect_all(detector: Detector, images: Shards, frames: Sequence[Record], runtime: Runtime) -> list[Detections]:
    """Detect in each image, in the pixels of its record in `frames`."""
    found, progress = list[Detections](), Progress("images", len(images))
    detector.to(device_for(runtime))
    for start in range(0, len(images), runtime.device_batch):
        batch = frames[start : start + runtime.device_batch]
        found += detector.detect(batch, [decode(images.image(start + at), detector.size) for at in range(len(batch))])
        progress(len(found))
    return found
