"""Fine-tune a generator on one budget's images, or on all of them for the `full` arm; or adopt a released one."""

import shutil
from pathlib import Path

import torch
from PIL import Image

from detection.base.errors import InputError, first_few
from detection.base.files import atomic_write
from detection.base.hub import model_file
from detection.base.seeds import rng_for, seed_for
from detection.data.overlay import overlay, side_by_side
from detection.data.shards import Shards
from geodiffusion.checkpoint import is_tuned, load_generator, new_generator, save_generator
from geodiffusion.compiling import uncompiled
from geodiffusion.finetuning import examples_for, parameter_groups
from geodiffusion.layouts import CUT_BOXES, CUT_LAYOUTS, Request
from geodiffusion.model import Generator
from geodiffusion.probes import fidelity_layout
from geodiffusion.released import CONFIG, check_agreement, read_released
from geodiffusion.sampler import sampler_for
from geodiffusion.tuning import tunable
from tasks.engine.context import StageContext, Summary
from tasks.engine.scratch import STATE
from tasks.engine.tables import write_losses
from tasks.training.devices import autocast, compiles, device_for
from tasks.training.distributed import is_main
from tasks.training.generator_check import check_generator
from tasks.training.loop import train
from tasks.training.sampling import Sampling
from tasks.verdict.failed import failure, stop_message
from tasks.verdict.results import Checked
from tasks.verdict.starts import Seen, digests

PREVIEWS = 3


def _preview(context: StageContext, generator: Generator, real: Shards, steps: int) -> None:
    """A trial of a few training steps gets as few sampling steps."""
    sampler = sampler_for(generator)
    sampler = sampler.model_copy(update={"steps": min(sampler.steps, steps)})
    layouts = [
        fidelity_layout(each, generator.prompter, generator.settings.size)[0] for each in real.records[:PREVIEWS]
    ]
    with uncompiled():
        sampling = Sampling(generator, sampler, context.params.runtime, real)
        images = list(sampling.images(list(map(Request, layouts))))
    pictures = [
        overlay(Image.fromarray(pixels), [(box, generator.class_names[box.label]) for box in layout.boxes])
        for pixels, layout in zip(images, layouts, strict=True)
    ]
    with atomic_write(context.out / "preview.png") as partial:
        side_by_side(pictures).save(partial, "PNG")


def _check_halfway(context: StageContext, generator: Generator, real: Shards, steps: int) -> None:
    """It may stop the stage, and changes nothing: each step seeds its own random numbers."""
    params = context.unwatched.for_arm(context.job.arm)
    if not (params.check.features and params.check.stop):
        return
    pictures = context.workspace / STATE / "logs" / f"{context.job.slug}-halfway.jpg"
    sampling = Sampling(generator, params.sampler, params.runtime, real, in_training=True)
    with autocast(params.runtime):
        found = check_generator(sampling, real, params, context.located(params.check.features), 0, pictures)
    if problem := failure(Checked.model_validate(found), params.check.least / 2):
        problem = f"the generator has failed its check after {steps // 2 + 1} of {steps} steps: {problem}"
        raise InputError(stop_message(problem, pictures))


def _about_start(context: StageContext, base: str | None, real: Shards) -> Summary:
    """Record what the generator has seen, and say so if its start saw more than the budget."""
    is_warm = is_tuned(base)
    seen = Seen(digests(real), Seen.read(Path(str(base))).in_all if is_warm else set())
    seen.write(context.out)
    more = seen.earlier is None or not seen.earlier <= seen.own
    notes = {"warm starts that saw more than the budget, and may have seen the held-out images": 1} if more else {}
    return {"start": context.params.generator.base, "notes": notes} if is_warm else {}


def _adopt(context: StageContext, name: str, real: Shards) -> Summary:
    check_agreement(context.params.generator, read_released(context.located(name)))
    generator = load_generator(context.located(name), real.header.class_names)
    generator.settings = generator.settings.model_copy(update={"released": name})
    shutil.copyfile(model_file(context.located(name), CONFIG), context.out / CONFIG)
    save_generator(generator, context.out)
    return {"released": name, "steps": 0}


def run(context: StageContext) -> Summary:
    real = context.real()
    settings = context.params.generator
    recipe = context.params.finetune
    runtime = context.params.runtime
    if settings.released:
        return _adopt(context, settings.released, real) if is_main() else {}
    seed = seed_for("generator", context.job.draw or 0)
    steps = recipe.total_steps(len(real))
    # The checkpoint must not claim a control that its data could not teach.
    conditions = sorted({word for record in real.records for word in (record.weather, record.time) if word})
    taught = {
        "views": settings.views and any(record.view for record in real.records),
        "weather": settings.weather and bool(conditions),
        "boxes": settings.boxes if any(box.corners_3d for r in real.records for box in r.boxes) else "2d",
    }
    settings = settings.model_copy(update=taught)
    torch.manual_seed(seed)
    base = settings.base and context.located(settings.base)
    generator = new_generator(settings, real.header.class_names, base, recipe.untrained_text)
    examples = examples_for(generator, real, context.input("encode"), recipe, seed)
    with tunable(generator, recipe):
        generator.for_training(device_for(runtime), runtime.gradient_checkpointing, compiles(runtime))
        groups = parameter_groups(generator, recipe)
        losses = train(
            generator,
            examples,
            recipe,
            steps=steps,
            seed=seed,
            checkpoints=context.checkpoints,
            runtime=runtime,
            groups=groups,
            halfway=lambda _: _check_halfway(context, generator, real, steps),
        )
    if not is_main():
        return {}
    # A tokenizer is saved with the padding of its last call, and a run that resumes after its last step has made none.
    generator.tokenizer("", padding="max_length")
    save_generator(generator, context.out)
    write_losses(context.out / "loss.csv", losses)
    _preview(context, generator, real, steps)
    prompted = [] if settings.window else real.records  # A window holds few boxes.
    cut = [len(r.targets) - len(generator.prompter.fit(r, rng_for("count", r.id)).boxes) for r in prompted]
    start = _about_start(context, base, real)
    notes = start.get("notes", {}) | ({CUT_LAYOUTS: sum(map(bool, cut))} if any(cut) else {})
    if lacking := sorted(recipe.reweighting.classes.keys() - generator.class_names):
        notes[f"classes in finetune.reweighting.classes that the dataset lacks ({first_few(lacking)})"] = len(lacking)
    return {
        **start,
        "images": len(real),
        "steps": steps,
        "batch": recipe.batch,
        "conditions": conditions if settings.weather else [],
        "tuned_parameters": sum(parameter.numel() for group in groups for parameter in group["params"]),
        "dropped": {f"{CUT_BOXES}, in one pass": sum(cut)} if any(cut) else {},
        "notes": notes,
    }
