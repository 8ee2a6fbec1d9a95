"""While `test` is reported, score a detector on `val` too, where its share of extra images is chosen."""

from detection.data.shards import Shards
from tasks.engine.context import StageContext, Summary
from tasks.stages.evaluate import score


def run(context: StageContext) -> Summary:
    return score(context, Shards.scored(context.input("val"), "val"), "val")
