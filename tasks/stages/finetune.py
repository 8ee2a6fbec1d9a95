"""Fine-tune a generator on one budget's images, or on all of them for the `full` arm; or adopt a released one."""

import shutil

import torch
from PIL import Image

from detection.base.files import atomic_write
from detection.base.hub import model_file
from detection.base.seeds import rng_for, seed_for
from detection.data.overlay import overlay, side_by_side
from detection.data.shards import Shards
from geodiffusion.checkpoint import load_generator, new_generator, save_generator
from geodiffusion.compiling import uncompiled
from geodiffusion.finetuning import TrainingExamples, parameter_groups
from geodiffusion.latents import Latents
from geodiffusion.layouts import CUT_BOXES, CUT_LAYOUTS, Request
from geodiffusion.model import Generator
from geodiffusion.probes import fidelity_layout
from geodiffusion.released import CONFIG, check_agreement, read_released
from geodiffusion.sampler import sampler_for
from geodiffusion.tuning import tunable
from tasks.engine.context import StageContext, Summary
from tasks.engine.tables import write_losses
from tasks.training.devices import compiles, device_for
from tasks.training.distributed import is_main
from tasks.training.loop import train
from tasks.training.sampling import Sampling

PREVIEWS = 3


def _preview(context: StageContext, generator: Generator, real: Shards, steps: int) -> None:
    """A trial of a few training steps gets as few sampling steps."""
    sampler = sampler_for(generator)
    sampler = sampler.model_copy(update={"steps": min(sampler.steps, steps)})
    layouts = [
        fidelity_layout(each, generator.prompter, generator.settings.size)[0] for each in real.records[:PREVIEWS]
    ]
    with uncompiled():
        images = list(Sampling(generator, sampler, context.params.runtime, real).images(list(map(Request, layouts))))
    pictures = [
        overlay(Image.fromarray(pixels), [(box, generator.class_names[box.label]) for box in layout.boxes])
        for pixels, layout in zip(images, layouts, strict=True)
    ]
    with atomic_write(context.out / "preview.png") as partial:
        side_by_side(pictures).save(partial, "PNG")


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
    examples = TrainingExamples(real.records, Latents(context.input("encode")), generator.prompter, recipe, seed)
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
        )
    if not is_main():
        return {}
    save_generator(generator, context.out)
    write_losses(context.out / "loss.csv", losses)
    _preview(context, generator, real, steps)
    cut = [len(r.targets) - len(generator.prompter.fit(r, rng_for("count", r.id)).boxes) for r in real.records]
    return {
        "images": len(real),
        "steps": steps,
        "batch": recipe.batch,
        "conditions": conditions if settings.weather else [],
        "tuned_parameters": sum(parameter.numel() for group in groups for parameter in group["params"]),
        "dropped": {f"{CUT_BOXES}, in one pass": sum(cut)} if any(cut) else {},
        "notes": {CUT_LAYOUTS: sum(map(bool, cut))} if any(cut) else {},
    }
