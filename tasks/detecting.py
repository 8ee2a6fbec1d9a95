"""Train a detector and run it over shards: shared by the experiment's detectors and the judge."""

import pyarrow as pa
import pyarrow.parquet as pq
import torch

from detection.checkpoint import new_detector
from detection.data.files import by_rename
from detection.data.images import decode
from detection.data.mix import Mix
from detection.data.record import Record
from detection.data.settings import Rule
from detection.data.shards import Shards
from detection.detector import Detector
from detection.diffusiondet.model import DiffusionDet
from detection.metrics import Detections
from detection.settings import DiffusionDetSettings, FasterRCNNSettings
from tasks.device import device_for
from tasks.progress import Progress
from tasks.tables import write_losses
from tasks.training import train
from tasks.work import Summary, Work

DETECTIONS = pa.schema(
    [("image_id", pa.string()), ("xyxy", pa.list_(pa.float32())), ("score", pa.float32()), ("label", pa.int32())]
)


def train_detector(
    work: Work, settings: FasterRCNNSettings | DiffusionDetSettings, synthetic: Shards | None, rule: Rule, seed: int
) -> Summary:
    real, recipe = work.real(), settings.train
    mix = Mix(
        real, synthetic, size=settings.size, batch=recipe.batch, rule=rule, augment=work.params.augment, seed=seed
    )
    torch.manual_seed(seed)
    detector = new_detector(settings, real.header.class_names, work.located(settings.backbone.weights))
    steps = recipe.total_steps(len(real))
    losses = train(
        detector, mix, recipe, steps=steps, seed=seed, checkpoint=work.checkpoint, runtime=work.params.runtime
    )
    detector.save(work.out)
    write_losses(work.out / "loss.csv", losses)
    unmatched = int(detector.unmatched) if isinstance(detector, DiffusionDet) else 0
    return {
        "detector": detector.kind,
        "real_images": len(real),
        "synthetic_images": len(synthetic or ()),
        "steps": steps,
        "batch": mix.batch,
        "dropped": {"times that a box got no proposal": unmatched} if unmatched else {},
    }


def detect_all(work: Work, detector: Detector, images: Shards, frames: list[Record], name: str) -> list[Detections]:
    """Detect in each image, in the pixels of its record in `frames`, and store that as `name`.parquet."""
    runtime, found = work.params.runtime, list[Detections]()
    detector.to(device_for(runtime))
    progress = Progress("images", len(images))
    for start in range(0, len(images), runtime.device_batch):
        batch = frames[start : start + runtime.device_batch]
        found += detector.detect(batch, [decode(images.image(start + at), detector.size) for at in range(len(batch))])
        progress(len(found))
    tables = (
        pa.table(
            [[image.image_id] * len(image.scores), list(image.xyxy), image.scores, image.labels], schema=DETECTIONS
        )
        for image in found
    )
    with by_rename(work.out / f"{name}.parquet") as partial:
        pq.write_table(pa.concat_tables(tables), partial)
    return found
