"""Layouts to images, with classifier-free guidance."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from diffusers import DDIMScheduler, DPMSolverMultistepScheduler, PNDMScheduler

from detection.data.errors import InputError
from detection.data.record import Record
from geodiffusion.model import Generator
from geodiffusion.prompt import emptied
from geodiffusion.settings import Sampler


def _scheduler(generator: Generator, sampler: Sampler) -> Any:
    config = generator.schedule.config
    if sampler.name == "plms":
        if config.prediction_type == "sample":
            raise InputError("sampler.name: plms cannot sample a model trained from scratch; use ddim or dpm")
        return PNDMScheduler.from_config(config, skip_prk_steps=True)
    kind: Any = DDIMScheduler if sampler.name == "ddim" else DPMSolverMultistepScheduler
    return kind.from_config(config)


def starting_noise(generator: Generator, layouts: Sequence[Record]) -> torch.Tensor:
    """[B, C, h, w]. Each image's comes from its own seed, on the CPU, whatever the batch or the device."""
    noise = []
    for layout in layouts:
        if layout.seed is None:
            raise ValueError(f"layout {layout.id} has no seed")
        noise.append(torch.randn(generator.latent_shape, generator=torch.Generator().manual_seed(layout.seed)))
    return torch.stack(noise)


@torch.inference_mode()
def generate(generator: Generator, layouts: Sequence[Record], sampler: Sampler) -> np.ndarray:
    """Images [B, H, W, 3], uint8, for layouts that carry their prompts and seeds."""
    device, guided = generator.eval().unet.device, sampler.guidance > 1
    scheduler = _scheduler(generator, sampler)
    scheduler.set_timesteps(sampler.steps, device=device)
    condition = generator.condition([*map(emptied, layouts), *layouts] if guided else layouts)
    latents = starting_noise(generator, layouts).to(device) * scheduler.init_noise_sigma
    for time in scheduler.timesteps:
        noisy = scheduler.scale_model_input(torch.cat([latents] * (1 + guided)), time)
        prediction = generator.predict(noisy, time, condition)
        if guided:
            free, told = prediction.chunk(2)
            prediction = free + sampler.guidance * (told - free)
        latents = scheduler.step(prediction, time, latents).prev_sample
    return generator.codec.decode(latents).cpu().numpy()
