"""Train one detector on a budget's real images, and on the arm's synthetic ones if it has any."""

from detection.data.seeds import seed_for
from detection.data.shards import Shards
from tasks.detecting import train_detector
from tasks.work import Summary, Work


def run(work: Work) -> Summary:
    job = work.job
    synthetic = None if job.arm == "real" else Shards(work.input("samples"), "train")
    # The arm is no part of the seed: the arms of one comparison start from the same weights.
    seed = seed_for("detector", job.draw or 0, job.seed or 0)
    return train_detector(work, getattr(work.params, str(job.detector)), synthetic, work.params.rule, seed)
