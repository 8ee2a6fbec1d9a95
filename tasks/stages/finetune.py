"""Fine-tune a generator on one budget's images, or on all of them for the `full` arm."""

import torch

from detection.data.seeds import rng_for, seed_for
from geodiffusion.checkpoint import new_generator, save_generator
from geodiffusion.finetuning import Lessons, parameter_groups
from geodiffusion.latents import Latents
from tasks.tables import write_losses
from tasks.training import train
from tasks.work import Summary, Work


def run(work: Work) -> Summary:
    real, settings, recipe = work.real(), work.params.generator, work.params.finetune
    seed, steps = seed_for("generator", work.job.draw or 0), recipe.total_steps(len(real))
    torch.manual_seed(seed)
    generator = new_generator(settings, real.header.class_names, settings.base and work.located(settings.base))
    losses = train(
        generator,
        Lessons(real.records, Latents(work.input("encode")), generator.prompter, recipe, seed),
        recipe,
        steps=steps,
        seed=seed,
        checkpoint=work.checkpoint,
        runtime=work.params.runtime,
        groups=parameter_groups(generator, recipe),
    )
    save_generator(generator, work.out)
    write_losses(work.out / "loss.csv", losses)
    cut = [len(r.targets) - len(generator.prompter.fit(r, rng_for("count", r.id)).boxes) for r in real.records]
    return {
        "images": len(real),
        "steps": steps,
        "batch": recipe.batch,
        "dropped": {"boxes past a full prompt, in one pass": sum(cut)} if any(cut) else {},
        "notes": {"layouts too crowded for one prompt": sum(map(bool, cut))} if any(cut) else {},
    }
