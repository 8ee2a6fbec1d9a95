"""Train the detector that measures fidelity, on all real training images. Nothing that trains reads it."""

from detection.base.seeds import seed_for
from tasks.arms.base import Additions
from tasks.engine.context import StageContext, Summary
from tasks.training.detectors import train_detector


def run(context: StageContext) -> Summary:
    return train_detector(context, context.params.judge, context.real(), Additions(), "equal", seed_for("judge"))
