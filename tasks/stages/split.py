"""One budget of one draw, as a list of training image ids."""

from detection.data.budgets import budget_ids
from detection.data.errors import InputError
from detection.data.files import write_json
from detection.data.shards import Shards
from tasks.work import Summary, Work


def run(work: Work) -> Summary:
    budget, draw = work.job.budget, work.job.draw
    assert budget is not None and draw is not None
    train = Shards(work.input("ingest"), "train")
    ids = budget_ids([record.id for record in train.records], budget, draw)
    chosen, classes = set(ids), dict.fromkeys(train.header.class_names, 0)
    for box in (box for record in train.records if record.id in chosen for box in record.targets):
        classes[train.header.categories[box.label].name] += 1
    if not any(classes[thing.name] for thing in train.header.things):
        raise InputError(f"budgets: the {len(ids)} images of the {budget}% budget have no boxes; use a larger one")
    write_json(work.out / "ids.json", ids)
    return {"images": len(ids), "boxes": sum(classes.values()), "classes": classes}
