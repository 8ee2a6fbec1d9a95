"""Generate layouts into shards, carrying on after the last whole one."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from detection.data.images import decode, encode_jpeg, encode_png
from detection.data.record import Record
from detection.data.shards import Header, Shards, shard_path, write_shard
from geodiffusion.collage import collage_for, with_provenance
from geodiffusion.compiling import uncompiled
from geodiffusion.exemplars import Library
from geodiffusion.inpainting import Background, background
from geodiffusion.layouts import Request
from geodiffusion.model import Generator
from geodiffusion.sampler import generate, sampler_for
from geodiffusion.settings import Sampler
from tasks.engine.context import StageContext, Summary
from tasks.engine.progress import Progress
from tasks.engine.runtime import Runtime
from tasks.training.devices import MicroBatchSize, compiles, device_for, dtype_for
from tasks.training.distributed import rank_and_size


class Sampling:
    """A generator on its device. The batch halves when memory runs out, which changes no image's noise."""

    def __init__(
        self, generator: Generator, sampler: Sampler | None, runtime: Runtime, real: Shards, in_training: bool = False
    ) -> None:
        """Exemplars and backgrounds come from `real` alone. A generator that is `in_training` is left as it is."""
        self.generator = generator
        if not in_training:
            generator.for_sampling(device_for(runtime), dtype_for(runtime), compiles(runtime))
        if generator.settings.has_exemplars and not (generator.library and generator.library.images is real):
            generator.library = Library(real, generator.settings.size)
        self.image_format = ("jpeg", encode_jpeg) if generator.library else ("png", encode_png)
        self.sampler = sampler_for(generator, sampler)
        self._micro_batch = MicroBatchSize(runtime)
        self._real = real
        self._rows = {record.id: row for row, record in enumerate(real.records)}

    def _background(self, request: Request) -> Background | None:
        if self.generator.library:
            return collage_for(self.generator.library, request, self.sampler.variation)
        if not request.redraw:
            return None
        image = self._real.image(self._rows[str(request.layout.source_layout)])
        return background(decode(image, self.generator.settings.size), request.redraw, request.untouched)

    def _drawn(self, batch: Sequence[Request]) -> list[tuple[Record, np.ndarray]]:
        with uncompiled(when=len(batch) < self._micro_batch.images):
            backgrounds = list(map(self._background, batch))
            images = generate(self.generator, [each.layout for each in batch], self.sampler, backgrounds)
        labels = map(with_provenance, (each.labels for each in batch), backgrounds)
        return list(zip(labels, images, strict=True))

    def images(self, requests: Sequence[Request]) -> Iterator[np.ndarray]:
        return (pixels for _, pixels in self.labelled(requests))

    def labelled(self, requests: Sequence[Request]) -> Iterator[tuple[Record, np.ndarray]]:
        """Each image with its labels, which may be in the pixels of another size."""
        for made in self._micro_batch.parts(self._drawn, requests):
            yield from made


def sample_into_shards(
    context: StageContext,
    sampling: Sampling,
    requests: Sequence[Request],
    real: Header,
    folder: Path,
    split: str,
    per_shard: int,
) -> Summary:
    """Each image is stored with the very record that the generator was given. Processes take shards in turn."""
    digest = context.summary_of("generator")["digest"]
    (rank, size) = rank_and_size()
    shards = [requests[at : at + per_shard] for at in range(0, max(len(requests), 1), per_shard)]
    todo = [index for index in range(len(shards))[rank::size] if not shard_path(folder, split, index).exists()]
    done = max(len(requests) - size * sum(len(shards[index]) for index in todo), 0)
    progress = Progress("images", len(requests), done)

    image_format, encode = sampling.image_format

    def write(index: int, images: list[tuple[Record, Future[bytes]]]) -> None:
        rows = ((replace(labels, generator=digest), image.result()) for labels, image in images)
        write_shard(shard_path(folder, split, index), Header(real.categories, "synthetic"), rows)

    with ThreadPoolExecutor(1) as writer:  # It encodes and writes while the next batch is sampled.
        writing: Future[None] | None = None
        for index in todo:
            images = []
            for labels, pixels in sampling.labelled(shards[index]):
                image = Image.fromarray(pixels).resize((labels.width, labels.height))
                images.append((labels, writer.submit(encode, image)))
                progress(done := min(done + size, len(requests)))
            if writing:
                writing.result()
            writing = writer.submit(write, index, images)
        if writing:
            writing.result()
    return {
        "images": len(requests),
        "boxes": sum(len(request.labels.boxes) for request in requests),
        "generator": digest,
        "sampler": sampling.sampler.as_recorded(),
        "image_format": image_format,
    }
