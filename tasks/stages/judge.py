"""Train the detector that measures fidelity, on all real training images. Nothing that trains reads it."""

from detection.base.seeds import seed_for
from tasks.engine.context import Summary, Work
from tasks.training.detectors import train_detector


def run(work: Work) -> Summary:
    return train_detector(work, work.params.judge, None, "equal", seed_for("judge"))
