"""Synthetic images for the budget's own layouts, filtered, flipped and shifted."""

from geodiffusion.checkpoint import load_generator
from geodiffusion.layouts import augmented_layouts
from tasks.sampling import sample_into_shards
from tasks.work import Summary, Work


def run(work: Work) -> Summary:
    real, generator, params = work.real(), load_generator(work.input("generator")), work.params
    layouts, dropped = augmented_layouts(
        real.records, generator.prompter, generator.settings.size, params.layouts, params.augment, work.job.draw or 0
    )
    made = sample_into_shards(work, generator, layouts, real.header, "train", params.layouts.per_shard)
    return {**made, "dropped": dropped}
