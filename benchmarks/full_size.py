"""The `nuimages` preset's generator at full size: the real architecture, tokenizer, VAE and grid, with random
U-Net and text weights. Two fine-tuning steps, a save, a reload and sampling at 800×456."""

import gc
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from diffusers import AutoencoderKL

from benchmarks.blanks import write_base
from benchmarks.measure import peak_gb, show
from benchmarks.stages import run, workspace
from detection.data.images import decode
from detection.data.shards import Shards
from geodiffusion.checkpoint import load_generator, new_generator, save_generator
from geodiffusion.finetuning import TrainingExamples, parameter_groups
from geodiffusion.latents import Latents, encode_mirrors, write_latents
from geodiffusion.probes import fidelity_layout
from geodiffusion.sampler import generate
from tasks.engine.progress import timed
from tasks.graph import Job
from tasks.params import Params
from tasks.training.loop import train


def _tune(params: Params, real: Shards) -> None:
    seconds, generator = timed(lambda: new_generator(params.generator, real.header.class_names))
    show(
        "start",
        seconds=seconds,
        tokens=len(generator.tokenizer),
        parameters=sum(p.numel() for p in generator.parameters()),
    )
    pixels = decode(real.image(0), params.generator.size)[None]
    seconds, moments = timed(lambda: encode_mirrors(generator.codec, pixels, torch.device("cpu")))
    show("encode an image and its mirror", seconds=seconds, peak_gb=peak_gb())
    write_latents(Path("latents/one.safetensors"), [real.records[0].id], moments)
    recipe, groups = params.finetune, parameter_groups(generator, params.finetune)
    examples = TrainingExamples(real.records[:1], Latents(Path("latents")), generator.prompter, recipe, 0)
    generator.for_training("cpu", checkpointing=True)
    seconds, losses = timed(
        lambda: train(
            generator,
            examples,
            recipe,
            steps=2,
            seed=0,
            checkpoints=Path("state"),
            runtime=params.runtime,
            groups=groups,
        )
    )
    show("two fine-tuning steps", seconds=seconds, losses=losses, peak_gb=peak_gb())
    show("save", seconds=timed(lambda: save_generator(generator, Path("tuned")))[0], peak_gb=peak_gb())


def main(data: Path) -> None:
    settings = [f"data.path={data / 'nuscenes_3samples'}", "generator.base=base", "finetune.batch=1", "sampler.steps=2"]
    with workspace(*settings, "runtime={device: cpu, precision: fp32, workers: 0}", preset="nuimages") as params:
        write_base(
            Path("base"), data / "sd15_config/tokenizer", AutoencoderKL.from_pretrained("stabilityai/sd-vae-ft-mse")
        )
        run(Job("ingest"))
        real = Shards(Job("ingest").output, "train").where(lambda record: len(record.boxes) > 5)
        _tune(params, real)
        gc.collect()
        seconds, generator = timed(lambda: load_generator("tuned"))
        show("reload", seconds=seconds)
        layout = replace(fidelity_layout(real.records[0], generator.prompter, params.generator.size)[0], seed=0)
        seconds, [image] = timed(lambda: generate(generator.for_sampling("cpu"), [layout], params.sampler))
        show("sample, 2 steps", seconds=seconds, shape=image.shape, deviation=float(np.std(image)), peak_gb=peak_gb())


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
