"""Can the detector learn this dataset at all? A run asks before it pays for a generator.

The first real-only detector usually settles it. Only if that one is incompetent is another trained, on all the data.
"""

from detection.base.seeds import seed_for
from detection.data.shards import Shards, splits_in
from detection.evaluation.metrics import scorer_for
from tasks.arms.base import Additions
from tasks.engine.context import StageContext, Summary
from tasks.planning.costs import MAX_TRIAL_IMAGES
from tasks.training.finding import finder_for, train_named
from tasks.verdict.measure import blind_ap, common_ap, incompetence
from tasks.verdict.results import ClassScore


def run(context: StageContext) -> Summary:
    """It scores `val` whichever split the report does, so that `test` decides nothing."""
    name = context.job.detector
    training = Shards(context.input("train"), "train")
    val = Shards.scored(context.input("val"), "val") if "val" in splits_in(context.input("val")) else None
    if not val or not any(val.header.only_things(record).targets for record in val.records):
        return {"problem": "", "notes": {"trials passed over, as val has no labels to score": 1}}
    val = val.some(MAX_TRIAL_IMAGES, "trial", labelled_first=True)
    blind = blind_ap(training, val)

    folder = context.input("baseline")
    images = context.summary_of("baseline")["real_images"]
    while True:
        found = finder_for(context, folder, as_scored=True)(val, val.records)
        classes = scorer_for(val.header, val.records, found).scores()["classes"]
        score = common_ap({name: ClassScore(**each) for name, each in classes.items()})
        problem = incompetence(score, blind)
        if not problem or images == len(training):
            return {"detector": name, "real_images": images, "mAP": score, "blind": blind, "problem": problem}
        train_named(context, training, Additions(), seed_for("trial"))
        folder = context.out
        images = len(training)
