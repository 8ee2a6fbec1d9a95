"""The `repeat` arm adds no images. It shows those that hold rare classes more often."""

from detection.data.order import repeat_factors
from tasks.engine.context import StageContext, Summary


def run(context: StageContext) -> Summary:
    real, threshold = context.real(), context.params.repeat.threshold
    factors = repeat_factors([real.header.only_things(record) for record in real.records], threshold)
    notes = {"images that are repeated": sum(factor > 1 for factor in factors)}
    return {"images": len(real), "threshold": threshold, "largest_factor": max(factors), "notes": notes}
