"""Check synthetic labels with a detector that has seen the same budget, and no more."""

from detection.base.files import write_json
from detection.data.shards import Shards
from detection.evaluation.mistakes import Mistakes, mistakes
from tasks.engine.context import StageContext, Summary
from tasks.training.finding import Finder, finder_for

MAX_REAL = 500


def _check(context: StageContext, auditor: Finder, images: Shards) -> tuple[dict[str, Mistakes], dict[str, float]]:
    records = [images.header.only_things(record) for record in images.records]
    settings = context.params.audit
    found = auditor(images, records)
    wrong = {r.id: mistakes(r, each, settings.seen, settings.sure) for r, each in zip(records, found, strict=True)}
    boxes = max(sum(len(record.targets) for record in records), 1)
    return wrong, {
        "not_drawn": sum(len(each.misses) for each in wrong.values()) / boxes,
        "not_asked_for": sum(len(each.false_alarms) for each in wrong.values()) / boxes,
    }


def run(context: StageContext) -> Summary:
    auditor = finder_for(context, context.input("baseline"))
    real = context.real()
    wrong, rates = _check(context, auditor, Shards(context.job.added_images, "train"))
    some = {record.id for record in real.records[:MAX_REAL]}
    _, own_rates = _check(context, auditor, real.where(lambda record: record.id in some))
    doubts = {id: [box.xyxy for box in each.misses + each.false_alarms] for id, each in wrong.items()}
    write_json(context.out / "doubts.json", {id: regions for id, regions in doubts.items() if regions}, indent=None)
    notes = {
        "boxes that were not drawn": sum(len(each.misses) for each in wrong.values()),
        "objects that were not asked for": sum(len(each.false_alarms) for each in wrong.values()),
        "images with either": sum(map(bool, doubts.values())),
    }
    return {"images": len(wrong), "rates": rates, "rates_on_real": own_rates, "notes": notes}
