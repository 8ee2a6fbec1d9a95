"""The `paste` arm's images: the budget's real objects, pasted into its other images."""

from detection.data.paste import Paster
from detection.data.shards import Header, shard_path, write_shard
from tasks.engine.context import Summary, Work
from tasks.engine.progress import Progress

PER_SHARD = 256


def run(work: Work) -> Summary:
    real, settings = work.real(), work.params.paste
    paster, copies = Paster(real, settings.size, settings.placing, work.job.draw or 0), settings.copies(len(real))
    progress, sources = Progress("images", len(real)), max(PER_SHARD // copies, 1)
    for shard, start in enumerate(range(0, len(real), sources)):
        if not (path := shard_path(work.out, "train", shard)).exists():
            indices = range(len(real))[start : start + sources]
            rows = (row for index in indices for row in paster.copies(index, copies))
            write_shard(path, Header(real.header.categories, "pasted"), rows)
        progress(min(start + sources, len(real)))
    return {"images": len(real) * copies}
