"""Add a source to one budget. Its images are stored once, so this only names them, and says what they repeat."""

from detection.base.files import write_json
from detection.data.shards import Shards
from tasks.engine.context import StageContext, Summary

BEYOND = "images that repeat a training image outside the budget"


def run(context: StageContext) -> Summary:
    budget = {record.id for record in context.real().records}
    records = Shards(context.input("source"), "train").records
    copied = [record.source_layout for record in records if record.source_layout]
    within = sum(id in budget for id in copied)
    notes = {"images that repeat one of the budget's": within, BEYOND: len(copied) - within}
    write_json(context.out / "source.json", {"digest": context.summary_of("source")["digest"]})
    return {"images": len(records), "notes": {what: count for what, count in notes.items() if count}}
