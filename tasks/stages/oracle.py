"""The real side of fidelity, once for every generator: held-out images' features, and the judge's detections."""

from safetensors.torch import save_file

from detection.base.errors import InputError
from detection.base.files import atomic_write
from detection.checkpoint import load_detector
from detection.data.shards import Shards
from detection.evaluation.detections import write_detections
from geodiffusion.layouts import large_enough
from tasks.engine.context import StageContext, Summary
from tasks.training.detectors import detect_all
from tasks.training.image_quality import features_of, networks

DETECTIONS = "detections_oracle.parquet"
FEATURES = "features.safetensors"


def fidelity_images(context: StageContext) -> tuple[Shards, int]:
    """The held-out images whose layouts are generated, and how many have too few or too many boxes."""
    settings = context.params.fidelity
    held_out = context.held_out()
    least, most = settings.boxes or (1, float("inf"))
    usable = held_out.where(lambda record: least <= len(large_enough(record, settings.min_area).targets) <= most)
    if not usable:
        raise InputError(f"no {context.params.evaluate.split} layout passes fidelity.min_area and fidelity.boxes")
    return usable.some(settings.images, "fidelity"), len(held_out) - len(usable)


def run(context: StageContext) -> Summary:
    real, _ = fidelity_images(context)
    runtime = context.params.runtime
    write_detections(
        context.out / DETECTIONS, detect_all(load_detector(context.input("judge")), real, real.records, runtime)
    )
    with atomic_write(context.out / FEATURES) as partial:
        save_file({key: features_of(real, network, runtime) for key, _, network in networks(context)}, partial)
    return {"images": len(real)}
