"""Which classes is the real-only detector weak at? It is scored on the budget's own images, so nothing held out, and
no label beyond the budget, has a say in what is generated."""

import math
from statistics import fmean

from detection.base.files import write_json
from detection.evaluation.metrics import scorer_for
from tasks.engine.context import StageContext, Summary
from tasks.planning.costs import MAX_TRIAL_IMAGES
from tasks.training.finding import finder_for


def factors(scores: dict[str, float]) -> dict[str, float]:
    """Each class's shortfall from 100 AP, over their mean, as a half, 1 or 2.

    They are coarse so that a slightly different detector seldom makes the samples stale.
    """
    mean = fmean(101 - score for score in scores.values()) if scores else 1
    steps = {name: round(2 * math.log2((101 - score) / mean)) for name, score in scores.items()}
    return {name: 2.0 if step > 0 else 0.5 for name, step in steps.items() if step}


def run(context: StageContext) -> Summary:
    some = context.real().some(MAX_TRIAL_IMAGES, "aim")
    found = finder_for(context, context.input("baseline"))(some, some.records)
    classes = scorer_for(some.header, some.records, found).scores()["classes"]
    aimed = factors({name: each["AP"] for name, each in classes.items() if each["AP"] is not None})
    write_json(context.out / "factors.json", aimed)
    return {"factors": aimed}
