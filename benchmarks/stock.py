"""diffusers' own pipeline and loss, on a generator's parts."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import torch
from diffusers import PNDMScheduler, StableDiffusionPipeline

from detection.data.record import Record
from geodiffusion.model import Generator


class Stock:
    """It is handed embeddings. Given text, it would spend seconds on each prompt, looking for textual inversions
    among the location tokens, and flatter every ratio."""

    def __init__(self, generator: Generator, **schedule: Any) -> None:
        self._tokenizer, self._text = generator.tokenizer, deepcopy(generator.text_encoder).to(generator.unet.dtype)
        scheduler = PNDMScheduler.from_config(generator.schedule_config | schedule)
        parts = (generator.codec.vae, self._text, self._tokenizer, generator.unet, scheduler)
        self._pipeline = StableDiffusionPipeline(*parts, None, None, requires_safety_checker=False)
        self._pipeline.set_progress_bar_config(disable=True)

    @torch.inference_mode()
    def __call__(self, prompts: Sequence[str | None], size: Sequence[int], steps: int, **options: Any) -> Any:
        ids = self._tokenizer([*[""] * len(prompts), *prompts], padding="max_length", return_tensors="pt").input_ids
        free, told = self._text(ids.to(self._text.device))[0].chunk(2)
        return self._pipeline(
            None, *size[::-1], steps, prompt_embeds=told, negative_prompt_embeds=free, **options
        ).images


def stock_loss(generator: Generator, layouts: Sequence[Record], latents: torch.Tensor) -> torch.Tensor:
    noise, times = torch.randn_like(latents), torch.randint(1000, (len(latents),), device=latents.device)
    noisy, text = generator.schedule.add_noise(latents, noise, times), generator.condition(layouts).text
    return torch.nn.functional.mse_loss(generator.unet(noisy, times, text).sample.float(), noise)
