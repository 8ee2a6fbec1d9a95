"""The `paste` arm's images: the budget's real objects, pasted into its other images."""

from detection.data.paste import Paster
from detection.data.shards import Header, shard_path, write_shard
from tasks.engine.context import StageContext, Summary
from tasks.engine.progress import Progress

PER_SHARD = 256


def run(context: StageContext) -> Summary:
    real, settings = context.real(), context.params.paste
    paster, copies = Paster(real, settings.size, settings.placing, context.job.draw or 0), settings.copies(len(real))
    progress, sources = Progress("images", len(real)), max(PER_SHARD // copies, 1)
    for shard, start in enumerate(range(0, len(real), sources)):
        if not (path := shard_path(context.out, "train", shard)).exists():
            indices = range(len(real))[start : start + sources]
            rows = (row for index in indices for row in paster.copies(index, copies))
            write_shard(path, Header(real.header.categories, "pasted"), rows)
        progress(min(start + sources, len(real)))
    return {"images": len(real) * copies}
