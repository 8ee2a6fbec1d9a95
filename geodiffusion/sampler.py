"""Layouts to images, with classifier-free guidance."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from diffusers import DDIMScheduler, DPMSolverMultistepScheduler, PNDMScheduler
from torch import Tensor
from torch.nn.functional import max_pool2d

from detection.data.record import Record
from geodiffusion.inpainting import Background
from geodiffusion.model import Generator
from geodiffusion.prompt import emptied
from geodiffusion.settings import Sampler

FROM_SCRATCH = Sampler(name="ddim", steps=4, guidance=1.0)
FROM_STABLE_DIFFUSION = Sampler(name="dpm", steps=50, guidance=4.0)


def sampler_for(generator: Generator, asked: Sampler | None = None) -> Sampler:
    """The settings that sampling really uses, which are the ones to record."""
    if generator.released_sampler and (asked is None or asked.as_released):
        asked = generator.released_sampler.model_copy(update={"fast": bool(asked and asked.fast)})
    return (asked or (FROM_SCRATCH if generator.codec.vae is None else FROM_STABLE_DIFFUSION)).effective()


def _scheduler(generator: Generator, sampler: Sampler) -> Any:
    config = generator.schedule_config
    if sampler.name == "plms":
        as_v = {"prediction_type": "v_prediction"} if config.get("prediction_type") == "sample" else {}
        return PNDMScheduler.from_config(config, skip_prk_steps=True, **as_v)
    kind: Any = DDIMScheduler if sampler.name == "ddim" else DPMSolverMultistepScheduler
    return kind.from_config(config)


def velocity(generator: Generator, noisy: Tensor, time: Tensor, clean: Tensor) -> Tensor:
    """A predicted clean image as the v-prediction that it implies. PLMS takes that, and not the image."""
    signal = float(generator.schedule.alphas_cumprod[int(time)])
    return (math.sqrt(signal) * noisy - clean) / math.sqrt(1 - signal)


def starting_noise(generator: Generator, layouts: Sequence[Record]) -> torch.Tensor:
    """[B, C, h, w]. Each image's comes from its own seed, on the CPU, whatever the batch or the device."""
    noise = []
    for layout in layouts:
        if layout.seed is None:
            raise ValueError(f"layout {layout.id} has no seed")
        noise.append(torch.randn(generator.latent_shape, generator=torch.Generator().manual_seed(layout.seed)))
    return torch.stack(noise)


def _pinning(
    generator: Generator, backgrounds: Sequence[Background | None], noise: Tensor
) -> Callable[[Tensor, Tensor], Tensor]:
    """A function that puts the real images' latents, noised to a time, wherever nothing is redrawn."""
    rows = [row for row, given in enumerate(backgrounds) if given]
    if not rows:
        return lambda latents, _time: latents
    sized = [given.at(generator.settings.size) for given in backgrounds if given]
    known = torch.zeros_like(noise)
    free = torch.ones_like(noise[:, :1], dtype=torch.bool)
    pixels = torch.from_numpy(np.stack([given.pixels for given in sized])).to(noise.device)
    known[rows] = generator.codec.encode(pixels)[0].to(known)
    redraw = torch.from_numpy(np.stack([given.redraw for given in sized]))[:, None].to(noise)
    free[rows] = max_pool2d(redraw, generator.codec.stride) > 0
    return lambda latents, time: torch.where(free, latents, generator.schedule.add_noise(known, noise, time.long()))


@torch.inference_mode()
def generate(
    generator: Generator,
    layouts: Sequence[Record],
    sampler: Sampler,
    backgrounds: Sequence[Background | None] | None = None,
) -> list[np.ndarray]:
    """Images [H, W, 3], uint8, for layouts that carry their prompts and seeds.

    One that has a background is inpainted, and has that background's size.
    """
    device = generator.eval().unet.device
    sampler = sampler.effective()
    count = len(layouts)
    scheduler = _scheduler(generator, sampler)
    backgrounds = backgrounds or [None] * count
    scheduler.set_timesteps(sampler.steps, device=device)
    guided_steps = math.ceil(sampler.guided * len(scheduler.timesteps)) if sampler.guidance > 1 else 0
    both = generator.condition([*map(emptied, layouts), *layouts] if guided_steps else layouts)
    noise = starting_noise(generator, layouts).to(device)
    latents = noise * scheduler.init_noise_sigma
    pinned = _pinning(generator, backgrounds, noise)
    for step, time in enumerate(scheduler.timesteps):
        latents = pinned(latents, time)
        noisy = scheduler.scale_model_input(latents, time)
        if step < guided_steps:
            free, told = generator.predict(torch.cat([noisy, noisy]), time, both).float().chunk(2)
            prediction = free + sampler.guidance * (told - free)
        else:
            prediction = generator.predict(noisy, time, both[-count:]).float()
        if scheduler.config.prediction_type != generator.schedule.config.prediction_type:
            prediction = velocity(generator, noisy, time, prediction)
        latents = scheduler.step(prediction, time, latents).prev_sample
    images = generator.codec.decode(latents).cpu().numpy()
    return [given.under(image) if given else image for given, image in zip(backgrounds, images, strict=True)]
