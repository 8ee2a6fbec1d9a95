"""The latents of every training image and of its mirror, computed once for all budgets."""

from collections.abc import Sequence

import numpy as np
import torch

from detection.data.images import decode
from geodiffusion.codec import Codec
from geodiffusion.latents import encode_mirrors, write_latents
from tasks.engine.context import StageContext, Summary
from tasks.engine.progress import Progress
from tasks.training.devices import MicroBatchSize, device_for

PER_FILE = 512


def run(context: StageContext) -> Summary:
    if context.params.generator.released:
        return {"images": 0, "codec": "none: a released generator is not tuned"}
    if context.params.generator.has_exemplars:
        return {"images": 0, "codec": "none: with exemplars, fine-tuning encodes its own crops"}
    base = context.params.generator.base
    size = context.params.generator.size
    runtime = context.params.runtime
    real = context.real()
    device = device_for(runtime)
    codec = Codec.load(base and context.located(base)).to(device)
    micro_batch = MicroBatchSize(runtime)

    def encode(batch: Sequence[int]) -> torch.Tensor:
        return encode_mirrors(codec, np.stack([decode(real.image(index), size) for index in batch]), device)

    paths = {
        start: context.out / f"latents-{start // PER_FILE:05d}.safetensors" for start in range(0, len(real), PER_FILE)
    }
    todo = [start for start, path in paths.items() if not path.exists()]
    progress = Progress("images", len(real), min(todo, default=len(real)))
    for start in todo:
        indices = range(len(real))[start : start + PER_FILE]
        moments = []
        for part in micro_batch.parts(encode, indices):
            moments.append(part)
            progress(start + sum(map(len, moments)))
        write_latents(paths[start], [real.records[index].id for index in indices], torch.cat(moments))
    return {"images": len(real), "size": size, "codec": "folded pixels" if codec.vae is None else "vae"}
