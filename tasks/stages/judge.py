"""Train the detector that measures fidelity, on all real training images. Nothing that trains reads it."""

from detection.data.seeds import seed_for
from tasks.detecting import train_detector
from tasks.work import Summary, Work


def run(work: Work) -> Summary:
    return train_detector(work, work.params.judge, None, "equal", seed_for("judge"))
