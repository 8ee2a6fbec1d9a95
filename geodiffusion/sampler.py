"""Layouts to images, with classifier-free guidance."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from diffusers import DDIMScheduler, DPMSolverMultistepScheduler, PNDMScheduler
from torch import Tensor
from torch.nn.functional import max_pool2d

from detection.base.seeds import rng_for, seed_for
from detection.data.geometry import resized
from detection.data.record import Record
from geodiffusion.collage import Collage, collage_for
from geodiffusion.inpainting import Background
from geodiffusion.layouts import Request
from geodiffusion.model import Generator
from geodiffusion.prompt import emptied
from geodiffusion.reuse import predictor
from geodiffusion.settings import Sampler
from geodiffusion.windows import layout_in, merged, windows_for

FROM_SCRATCH = Sampler(name="ddim", steps=4, guidance=1.0)
FROM_STABLE_DIFFUSION = Sampler(name="dpm", steps=50, guidance=4.0)
WINDOWS_AT_ONCE = 16
"""For each layout of a batch, so that a smaller batch needs less memory."""


def sampler_for(generator: Generator, asked: Sampler | None = None) -> Sampler:
    """The settings that sampling really uses, which are the ones to record."""
    if generator.released_sampler and (asked is None or asked.as_released):
        asked = generator.released_sampler.model_copy(update={"fast": asked.fast if asked else False})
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
    generator: Generator, backgrounds: Sequence[Background | None], noise: Tensor, offset: Tensor | float
) -> Callable[[Tensor, Tensor], Tensor]:
    """A function that puts the real images' latents, noised to a time, wherever nothing is redrawn."""
    rows = [row for row, given in enumerate(backgrounds) if given]
    if not rows:
        return lambda latents, _time: latents
    sized = [given.at(generator.settings.frame) for given in backgrounds if given]
    known = torch.zeros_like(noise)
    free = torch.ones_like(noise[:, :1], dtype=torch.bool)
    known[rows] = generator.encoded([given.pixels for given in sized])
    known -= offset
    redraw = torch.from_numpy(np.stack([given.redraw for given in sized]))[:, None].to(noise)
    free[rows] = max_pool2d(redraw, generator.codec.stride) > 0
    return lambda latents, time: torch.where(free, latents, generator.schedule.add_noise(known, noise, time.long()))


def _denoised(
    generator: Generator, layouts: Sequence[Record], sampler: Sampler, backgrounds: Sequence[Background | None]
) -> np.ndarray:
    """[B, H, W, 3], uint8, at the size that the U-Net works at."""
    device = generator.unet.device
    count = len(layouts)
    scheduler = _scheduler(generator, sampler)
    collages = [given for given in backgrounds if isinstance(given, Collage)]
    exemplars, offset = generator.read(collages) if collages else (None, 0.0)
    scheduler.set_timesteps(sampler.steps, device=device)
    guided_steps = math.ceil(sampler.guided * len(scheduler.timesteps)) if sampler.guidance > 1 else 0
    both = generator.condition([*map(emptied, layouts), *layouts] if guided_steps else layouts, exemplars)
    noise = starting_noise(generator, layouts).to(device)
    latents = noise * scheduler.init_noise_sigma
    pinned = _pinning(generator, backgrounds, noise, offset)
    predict = predictor(generator, sampler.reuse)
    for step, time in enumerate(scheduler.timesteps):
        latents = pinned(latents, time)
        noisy = scheduler.scale_model_input(latents, time)
        if step < guided_steps:
            free, told = predict(torch.cat([noisy, noisy]), time, both).float().chunk(2)
            prediction = free + sampler.guidance * (told - free)
        else:
            prediction = predict(noisy, time, both[-count:]).float()
        if scheduler.config.prediction_type != generator.schedule.config.prediction_type:
            prediction = velocity(generator, noisy, time, prediction)
        latents = scheduler.step(prediction, time, latents).prev_sample
    return generator.codec.decode(latents + offset).cpu().numpy()


def _from_collages(
    generator: Generator, layouts: Sequence[Record], sampler: Sampler, collages: Sequence[Collage]
) -> list[np.ndarray]:
    """Each window is drawn as an image of its own, with the part of the layout that it holds."""
    frame = generator.settings.frame
    told = list[Record]()
    parts = list[Collage]()
    places = []
    for layout, collage in zip(layouts, collages, strict=True):
        size = (collage.pixels.shape[1], collage.pixels.shape[0])
        windows = windows_for(collage, frame) if generator.settings.window else [(0, 0, *size)]
        places.append((windows, slice(len(parts), len(parts) + len(windows))))
        parts += [collage.part(window, frame) for window in windows]
        if not generator.settings.window:
            told.append(layout)
            continue
        for at, window in enumerate(windows):
            seed = seed_for("window", layout.seed or 0, at)
            inside = replace(layout_in(resized(layout, size), window, frame), seed=seed)
            told.append(generator.prompter.fit(inside, rng_for("window", seed)))
    most = WINDOWS_AT_ONCE * len(layouts)
    batches = (slice(start, start + most) for start in range(0, len(told), most))
    drawn = [image for some in batches for image in _denoised(generator, told[some], sampler, parts[some])]
    return [
        merged(collage, windows, parts[own], drawn[own])
        for collage, (windows, own) in zip(collages, places, strict=True)
    ]


@torch.inference_mode()
def generate(
    generator: Generator,
    layouts: Sequence[Record],
    sampler: Sampler,
    backgrounds: Sequence[Background | None] | None = None,
) -> list[np.ndarray]:
    """Images [H, W, 3], uint8, for layouts that carry their prompts and seeds.

    One that has a background is inpainted, and has that background's size. With exemplars, a background is a `Collage`,
    and a layout with none gets one from the generator's library.
    """
    generator.eval()
    sampler = sampler.effective()
    backgrounds = backgrounds or [None] * len(layouts)
    if not generator.settings.has_exemplars:
        images = _denoised(generator, layouts, sampler, backgrounds)
        return [given.under(image) if given else image for given, image in zip(backgrounds, images, strict=True)]
    collages = []
    for layout, given in zip(layouts, backgrounds, strict=True):
        if given is None and generator.library:
            given = collage_for(generator.library, Request(layout), sampler.variation)
        if not isinstance(given, Collage):
            raise ValueError("a generator with exemplars needs a library, and its backgrounds come from collage_for")
        collages.append(given)
    return _from_collages(generator, layouts, sampler, collages)
