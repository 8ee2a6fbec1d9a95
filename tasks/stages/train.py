"""Train one detector on a budget's real images, and on what its arm adds."""

from detection.base.files import read_json
from detection.base.seeds import seed_for
from detection.data.shards import Shards
from tasks.engine.context import StageContext, Summary
from tasks.graph import GENERATED
from tasks.training.detectors import train_detector


def run(context: StageContext) -> Summary:
    job, params = context.job, context.params
    settings = getattr(params, str(job.detector))
    # The arm is no part of the seed: the arms of one comparison start from the same weights.
    seed = seed_for("detector", job.draw or 0, job.seed or 0)
    if job.arm == "real":
        return train_detector(context, settings, None, params.rule, seed)
    if job.arm == "repeat":
        threshold = max(context.summary_of("samples")["threshold"], settings.repeat_threshold)
        return train_detector(context, settings, None, params.rule, seed, repeat_threshold=threshold)

    synthetic = Shards(context.input("samples"), "train")
    action = params.audit.applied if job.arm in GENERATED else None
    doubts = read_json(job.audit / "doubts.json") if action else {}
    if action == "drop":
        synthetic = synthetic.where(lambda record: record.id not in doubts)
    summary = train_detector(context, settings, synthetic, params.rule, seed, blend=params.mix, doubts=doubts)
    if doubts and action == "drop":
        summary["dropped"]["images that the audit doubted"] = len(doubts)
    elif doubts:
        summary["dropped"]["regions that the audit doubted"] = sum(map(len, doubts.values()))
    return summary
