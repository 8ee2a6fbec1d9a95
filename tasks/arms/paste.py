"""A cheap rival: the budget's real objects, pasted into its other images."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from detection.data.settings import Extras, Placing, Size
from tasks.arms.base import Arm
from tasks.engine.progress import Progress

if TYPE_CHECKING:
    from tasks.engine.context import StageContext, Summary
    from tasks.params import Params

PER_SHARD = 256


class PasteSettings(Extras):
    """The `paste` arm, which pastes the budget's own objects into its images: rescaled, flipped and feathered."""

    size: Size
    """The width and height of its images."""
    keep_aspect: bool = False
    """Scale each image to fit `size`, upright or on its side, and stretch none."""
    placing: Placing = Placing(added=3)


class Paste(Arm):
    name = "paste"
    version = 2
    title = "copy-paste"
    subject = "copy-paste"
    style = ("#009e73", "D", ":")
    settings = PasteSettings
    adds_images = True

    def make(self, context: StageContext) -> Summary:
        from detection.data.paste import Paster
        from detection.data.shards import Header, Shards, shard_path, write_shard

        real = context.real()
        settings = context.params.paste
        paster = Paster(real, settings.size, settings.placing, context.job.draw or 0, settings.keep_aspect)
        copies = settings.copies(len(real))
        sources = max(PER_SHARD // copies, 1)
        progress = Progress("images", len(real))
        for shard, start in enumerate(range(0, len(real), sources)):
            if not (path := shard_path(context.out, "train", shard)).exists():
                indices = range(len(real))[start : start + sources]
                rows = (row for index in indices for row in paster.copies(index, copies))
                write_shard(path, Header(real.header.categories, "pasted"), rows)
            progress(min(start + sources, len(real)))
        made = Shards(context.out, "train").records
        own = copies * sum(len(record.boxes) for record in real.records)
        pasted = sum(len(record.boxes) for record in made) - own
        return {"images": len(made), "notes": {"boxes that were pasted": pasted}}

    def extra_images(self, params: Params, real_images: int) -> int:
        return real_images * int(params.paste.copies(real_images))

    def cost(self, params: Params, real_images: int) -> tuple[float, float]:
        pixels = math.prod(params.paste.size)
        images = self.extra_images(params, real_images)
        return images * (params.paste.placing.added + 1) * (5e-4 + pixels * 5e-9), images * pixels * 0.7


ARMS = [Paste()]
