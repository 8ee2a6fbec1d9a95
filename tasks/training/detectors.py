"""Train a detector and run it over shards: shared by the experiment's detectors, the auditor and the judge."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from PIL import Image
from safetensors.torch import save_file

from detection.base.files import atomic_write
from detection.checkpoint import new_detector
from detection.data.geometry import resized
from detection.data.images import decode
from detection.data.mix import Mix
from detection.data.overlay import overlay, side_by_side
from detection.data.record import Record
from detection.data.settings import Augment, Recipe, Rule, Strong
from detection.data.shards import Shards
from detection.detectors.interface import Detector
from detection.detectors.kind import TrainedSettings
from detection.evaluation.detections import Detections, read_detections, write_detections
from tasks.arms import BASELINE
from tasks.arms.base import Additions
from tasks.engine.context import StageContext, Summary
from tasks.engine.progress import Progress
from tasks.engine.runtime import Runtime
from tasks.engine.tables import write_losses
from tasks.training.devices import MicroBatchSize, device_for
from tasks.training.distributed import is_main
from tasks.training.loop import train

PREVIEWS = 3
IMAGES_IN_PART = 512
HALFWAY = "halfway.safetensors"
LONGEST_AVERAGE = 0.9999
"""The loop's average spans about a tenth of the steps so far, until this decay caps it."""


def _preview(detector: Detector, real: Shards) -> Iterator[Image.Image]:
    for index, record in enumerate(real.records[:PREVIEWS]):
        pixels = decode(real.image(index), size := detector.input_size(record))
        [found] = detector.detect([resized(record, size)], [pixels])
        yield overlay(Image.fromarray(pixels), found.captioned(detector.class_names, 0.3))


def batches_for(
    settings: TrainedSettings,
    real: Shards,
    additions: Additions,
    rule: Rule,
    augment: Augment,
    strong: Strong,
    seed: int,
) -> Mix:
    return Mix(
        real,
        additions.images,
        size=settings.size,
        keep_aspect=settings.keep_aspect,
        crop_size=settings.crop_size,
        batch=settings.train.batch,
        rule=rule,
        augment=augment,
        strong=strong,
        seed=seed,
        steps=settings.train.total_steps(len(real)),
        blend=additions.blend,
        jitter=settings.jitter,
        repeat_threshold=max(settings.repeat_threshold, additions.repeat_threshold),
        doubts=additions.doubts,
    )


def recipe_for(settings: TrainedSettings, rule: Rule, strong: Strong) -> Recipe:
    ema = settings.train.ema or (LONGEST_AVERAGE if strong.average and rule == "equal" else None)
    return settings.train.model_copy(update={"ema": ema})


def train_detector(
    context: StageContext, settings: TrainedSettings, real: Shards, additions: Additions, rule: Rule, seed: int
) -> Summary:
    strong = context.params.equal
    recipe = recipe_for(settings, rule, strong)
    things = real.header.things
    steps = recipe.total_steps(len(real))
    mix = batches_for(settings, real, additions, rule, context.params.augment, strong, seed)
    torch.manual_seed(seed)
    detector = new_detector(settings, [thing.name for thing in things], context.located)
    detector.prepare(real.records)

    def keep_halfway(weights: Mapping[str, torch.Tensor]) -> None:
        with atomic_write(context.out / HALFWAY) as path:
            save_file({name: value.contiguous() for name, value in weights.items()}, path)

    losses = train(
        detector,
        mix,
        recipe,
        steps=steps,
        seed=seed,
        checkpoints=context.checkpoints,
        runtime=context.params.runtime,
        batch=mix.batch,
        groups=detector.parameter_groups(recipe.lr),
        training_stats=list(detector.training_stats),
        halfway=keep_halfway if strong.average and recipe.ema and context.job.arm == BASELINE.name else None,
    )
    if not is_main():
        return {}
    detector.class_ids = [thing.source_id for thing in things]
    detector.pixel_range = real.header.pixel_range
    detector.save(context.out)
    write_losses(context.out / "loss.csv", losses)
    with atomic_write(context.out / "preview.png") as partial:
        side_by_side(list(_preview(detector, real))).save(partial, "PNG")
    counted = {what: int(detector.get_buffer(name)) for name, what in detector.training_stats.items()}
    if strong.hide_unlabelled and rule == "equal":
        regions = sum(not box.is_target for record in real.records for box in record.boxes)
        counted["crowds and ignored regions, which were painted out"] = regions
    return {
        "detector": detector.kind,
        "real_images": len(real),
        "synthetic_images": len(additions.images or ()),
        "steps": len(losses),
        "batch": mix.batch,
        "lr": recipe.lr * recipe.lr_scale,
        "dropped": {what: count for what, count in counted.items() if count} | additions.dropped,
    }


def detect_all(
    detector: Detector, images: Shards, frames: Sequence[Record], runtime: Runtime, saved: Path | None = None
) -> list[Detections]:
    """Detect in each image, in the pixels of its record in `frames`. Finished parts are kept in the folder `saved`, and
    a later call with the same detector and images goes on from them."""
    found = list[Detections]()
    while saved and (path := saved / f"{len(found)}.parquet").exists():
        by_id = {each.image_id: each for each in read_detections(path)}
        found += [by_id.get(frame.id) or Detections.none(frame.id) for frame in frames[len(found) :][:IMAGES_IN_PART]]
    progress = Progress("images", len(images), len(found))
    micro_batch = MicroBatchSize(runtime)
    detector.to(device_for(runtime))

    def detect(places: Sequence[int]) -> list[Detections]:
        pixels = [decode(images.image(at), detector.input_size(frames[at])) for at in places]
        return detector.detect([frames[at] for at in places], pixels)

    for start in range(len(found), len(images), IMAGES_IN_PART):
        for some in micro_batch.parts(detect, range(len(images))[start : start + IMAGES_IN_PART]):
            found += some
            progress(len(found))
        if saved and len(found) < len(images):
            write_detections(saved / f"{start}.parquet", found[start:])
    return found


@dataclass(frozen=True)
class DetectorFinder:
    detector: Detector
    runtime: Runtime
    saved: Path | None = None
    """Where it keeps finished parts, if it is called just once."""

    def __call__(self, images: Shards, frames: Sequence[Record]) -> list[Detections]:
        return detect_all(self.detector, images, frames, self.runtime, self.saved)

    def notes(self, images: Shards) -> dict[str, int]:
        """What holds its score on these images down."""
        missed = sum(self.detector.boxes_past_cap(images.header.only_things(record)) for record in images.records)
        return {"boxes past the most that the detector reports in an image": missed} if missed else {}
