"""Synthetic images for the budget's own layouts."""

from detection.base.errors import InputError
from detection.base.files import read_json
from geodiffusion.checkpoint import load_generator
from geodiffusion.layouts import Augmenter
from tasks.engine.context import StageContext, Summary
from tasks.stages.shortcuts import chosen_sampler
from tasks.training.sampling import Sampling, sample_into_shards


def run(context: StageContext) -> Summary:
    real = context.real()
    generator = load_generator(context.input("generator"))
    params = context.params
    size = generator.settings.size
    settings = params.layouts
    for condition, share in settings.restage:
        if share and condition not in context.summary_of("generator").get("conditions", [condition]):
            raise InputError(f"params.yaml: layouts.restage.{condition}: the generator saw no {condition} image")
    if settings.words and generator.codec.vae is None:
        raise InputError("params.yaml: layouts.words needs Stable Diffusion, and generator.base is a small model")
    sampling = Sampling(generator, chosen_sampler(context), params.runtime, real)
    aim = read_json(context.job.aim / "factors.json") if settings.aim else {}
    augmenter = Augmenter(
        real.records, real.header, generator.prompter, size, settings, params.augment, generator.library, aim
    )
    requests = augmenter.requests(context.job.draw or 0)
    made = sample_into_shards(context, sampling, requests, real.header, context.out, "train", settings.per_shard)
    augmenter.notes["images inpainted into real ones"] = sum(bool(request.redraw) for request in requests)
    return {**made, "dropped": dict(+augmenter.dropped), "notes": dict(+augmenter.notes)}
