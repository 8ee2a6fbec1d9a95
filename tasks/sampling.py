"""Generate layouts into shards, carrying on after the last whole one."""

from collections.abc import Sequence
from dataclasses import replace

from PIL import Image

from detection.data.images import encode_png
from detection.data.record import Record
from detection.data.shards import Header, shard_path, write_shard
from geodiffusion.model import Generator
from geodiffusion.sampler import generate
from tasks.device import device_for
from tasks.progress import Progress
from tasks.work import Summary, Work


def sample_into_shards(
    work: Work, generator: Generator, layouts: Sequence[Record], real: Header, split: str, per_shard: int
) -> Summary:
    """Each image is stored with the very record that the generator was given."""
    runtime, digest = work.params.runtime, work.summary_of("generator")["digest"]
    generator.to(device_for(runtime))
    shards = [layouts[at : at + per_shard] for at in range(0, max(len(layouts), 1), per_shard)]
    todo = [index for index in range(len(shards)) if not shard_path(work.out, split, index).exists()]
    done = len(layouts) - sum(len(shards[index]) for index in todo)
    progress = Progress("images", len(layouts), done)
    for index in todo:
        rows = []
        for at in range(0, len(shards[index]), runtime.device_batch):
            batch = shards[index][at : at + runtime.device_batch]
            for layout, pixels in zip(batch, generate(generator, batch, work.params.sampler), strict=True):
                rows.append((replace(layout, generator=digest), encode_png(Image.fromarray(pixels))))
            progress(done := done + len(batch))
        write_shard(shard_path(work.out, split, index), Header(real.categories, "synthetic"), rows)
    return {
        "images": len(layouts),
        "boxes": sum(len(layout.boxes) for layout in layouts),
        "generator": digest,
        "sampler": work.params.sampler.model_dump(),
        "image_format": "png",
    }
