"""Train one detector on a budget's real images, and on what its arm adds."""

from detection.base.seeds import seed_for
from tasks.arms import ARMS
from tasks.engine.context import StageContext, Summary
from tasks.training.detectors import train_detector


def run(context: StageContext) -> Summary:
    job = context.job
    params = context.params
    # The arm is no part of the seed: the arms of one comparison start from the same weights.
    seed = seed_for("detector", job.draw or 0, job.seed or 0)
    additions = ARMS[str(job.arm)].additions(context)
    return train_detector(context, getattr(params, str(job.detector)), context.real(), additions, params.rule, seed)
