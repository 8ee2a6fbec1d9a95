"""One budget of one draw, as a list of training image ids."""

import math

from detection.base.errors import InputError
from detection.base.files import write_json
from detection.data.budgets import budget_of
from detection.data.shards import Shards
from tasks.engine.context import StageContext, Summary


def run(context: StageContext) -> Summary:
    budget = context.job.budget
    draw = context.job.draw
    assert budget is not None and draw is not None
    train = Shards(context.input("train"), "train")
    ids = budget_of(train.records, train.header, budget, draw)
    chosen = set(ids)
    classes = dict.fromkeys(train.header.class_names, 0)
    for box in (box for record in train.records if record.id in chosen for box in record.targets):
        classes[train.header.categories[box.label].name] += 1
    if not any(classes[thing.name] for thing in train.header.things):
        raise InputError(f"budgets: the {len(ids)} images of the {budget}% budget have no boxes; use a larger one")
    write_json(context.out / "ids.json", ids)
    extra = len(ids) - math.ceil(len(train) * budget / 100)
    notes = {"notes": {"images past the budget, to keep a group whole": extra}} if extra else {}
    return {"images": len(ids), "boxes": sum(classes.values()), "classes": classes, **notes}
