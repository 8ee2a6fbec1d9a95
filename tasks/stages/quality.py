"""How a source's images compare with real ones. With no generator to give layouts to, it has no fidelity."""

from detection.data.shards import Shards
from tasks.engine.context import StageContext, Summary
from tasks.training.image_quality import copying, distances


def run(context: StageContext) -> Summary:
    settings = context.params.fidelity
    source = Shards(context.input("source"), "train")
    held_out = context.held_out()
    training = context.real()
    count = min(len(source), len(held_out), (settings and settings.images) or len(held_out))
    real, made, known = (images.some(count, "fidelity") for images in (held_out, source, training))
    return {
        "split": context.params.evaluate.split,
        "images": count,
        "distances": distances(context, real, made, known, "as given") if settings else [],
        "copying": copying(training, {"real held-out": real, "the source": made}),
    }
