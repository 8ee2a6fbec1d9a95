"""Train one detector on a budget's real images, and on what its arm adds."""

from detection.base.seeds import seed_for
from tasks.arms import arm_named
from tasks.engine.context import StageContext, Summary
from tasks.training.finding import train_named


def run(context: StageContext) -> Summary:
    job = context.job
    # The arm is no part of the seed: the arms of one comparison start from the same weights.
    seed = seed_for("detector", job.draw or 0, job.seed or 0)
    return train_named(context, context.real(), arm_named(job.arm).additions(context), seed)
