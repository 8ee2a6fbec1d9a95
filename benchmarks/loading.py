"""How long detector training waits for shuffled shards, and how fast one core feeds it."""

import sys
import time
from pathlib import Path

import torch

from benchmarks.measure import show
from benchmarks.stages import run, workspace
from detection.checkpoint import new_detector
from detection.data.mix import KEEP_DECODED_BELOW
from detection.data.shards import Shards, shard_path, write_shard
from detection.data.views import Example
from tasks.arms.base import Additions
from tasks.engine.progress import timed
from tasks.graph import Job
from tasks.params import Params
from tasks.training.detectors import batches_for
from tasks.training.loop import train


def _waiting(name: str, params: Params, real: Shards, steps: int) -> None:
    """With no workers, every second of loading is a second of waiting."""
    settings, waited = params.faster_rcnn, list[float]()
    mix = batches_for(settings, real, Additions(), "equal", params.augment, params.equal, 0)

    def batches(step: int, places: range) -> list[Example]:
        seconds, batch = timed(lambda: mix(step, places))
        waited.append(seconds)
        return batch

    detector, began = new_detector(settings, real.header.class_names), time.perf_counter()
    train(detector, batches, settings.train, steps=steps, seed=0, checkpoints=Path("state"), runtime=params.runtime)
    total, rate = time.perf_counter() - began, timed(lambda: [mix(step) for step in range(steps, steps + 100)])[0]
    show(name, waiting_share=sum(waited) / total, images_per_second_per_core=100 * mix.batch / rate)


def main(data: Path) -> None:
    torch.set_num_threads(1)
    with workspace(
        f"data.path={data / 'bccd'}", "faster_rcnn.size=[256, 192]", "faster_rcnn.backbone.stages=3", preset="cpu"
    ) as params:
        run(Job("ingest"))
        _waiting("cpu preset, BCCD", params, Shards(Job("ingest").output, "train"), 150)
    settings = [
        "runtime={precision: fp32, workers: 0}",
        "faster_rcnn={backbone: {weights: timm/resnet50.a1_in1k}, train: {batch: 2}}",
    ]
    with workspace(f"data.path={data / 'nuscenes_3samples'}", *settings, preset="gpu") as params:
        run(Job("ingest"))
        frames = Shards(Job("ingest").output, "val")
        rows = [(record, frames.image(at)) for at, record in enumerate(frames.records)]
        for shard in range(KEEP_DECODED_BELOW // (800 * 456 * 3 * len(rows) * 8) + 1):  # Too many to keep decoded.
            write_shard(shard_path(Path("many"), "train", shard), frames.header, rows * 8)
        _waiting("R50-FPN, 1600×900 to 800×456", params, Shards(Path("many"), "train"), 2)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
