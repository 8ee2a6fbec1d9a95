"""A cheap rival that adds no images. It shows those that hold rare classes more often."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from detection.data.settings import Fraction, Settings
from tasks.arms.base import Additions, Arm

if TYPE_CHECKING:
    from tasks.engine.context import StageContext, Summary


class RepeatSettings(Settings):
    """The `repeat` arm, which shows images that hold rare classes more often."""

    threshold: Annotated[Fraction, Field(gt=0)] = 0.1
    """Images are repeated if they hold a class that is in less than this share of them."""


class Repeat(Arm):
    name = "repeat"
    version = 1
    title = "repeat-factor"
    subject = "repeat-factor sampling"
    style = ("#cc79a7", "v", ":")
    settings = RepeatSettings

    def make(self, context: StageContext) -> Summary:
        from detection.data.order import repeat_factors

        real = context.real()
        threshold = context.params.repeat.threshold
        factors = repeat_factors([real.header.only_things(record) for record in real.records], threshold)
        notes = {"images that are repeated": sum(factor > 1 for factor in factors)}
        return {"images": len(real), "threshold": threshold, "largest_factor": max(factors), "notes": notes}

    def additions(self, context: StageContext) -> Additions:
        return Additions(repeat_threshold=context.summary_of("samples")["threshold"])


ARMS = [Repeat()]
