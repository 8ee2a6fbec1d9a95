"""Start a generator, from Stable Diffusion or from scratch; save it as a diffusers folder; load it again."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from diffusers import DDPMScheduler, UNet2DConditionModel
from safetensors.torch import load_file, save_file
from transformers import CLIPTextModel, CLIPTokenizer, PreTrainedTokenizerFast

from detection.data.errors import InputError
from detection.data.files import read_json, write_json
from geodiffusion import small
from geodiffusion.codec import Codec
from geodiffusion.location import Grid
from geodiffusion.model import Generator
from geodiffusion.pretrained import load_part
from geodiffusion.settings import GeneratorSettings

FORMAT_VERSION = 1


def _read_parts(folder: str | Path, stable_diffusion: bool) -> dict[str, Any]:
    tokenizer = CLIPTokenizer if stable_diffusion else PreTrainedTokenizerFast
    # A folder that does not say would get diffusers' default, which clips as if latents were pixels.
    unclipped = {"clip_sample": False} if stable_diffusion else {}
    return {
        "schedule": load_part(DDPMScheduler, folder, "scheduler", weights=False, **unclipped),
        "tokenizer": load_part(tokenizer, folder, "tokenizer", weights=False),
        "text_encoder": load_part(CLIPTextModel, folder, "text_encoder"),
        "unet": load_part(UNet2DConditionModel, folder, "unet"),
        "codec": Codec.load(folder if stable_diffusion else None),
    }


def _small_parts(settings: GeneratorSettings, class_names: Sequence[str]) -> dict[str, Any]:
    tokenizer = small.small_tokenizer(settings.scratch, class_names)
    return {
        "schedule": small.small_schedule(),
        "tokenizer": tokenizer,
        "text_encoder": small.small_text_encoder(settings.scratch, tokenizer),
        "unet": small.small_unet(settings.scratch),
        "codec": Codec(),
    }


def _add_location_tokens(tokenizer: Any, text_encoder: Any, grid: Grid) -> None:
    first = len(tokenizer)
    if tokenizer.add_tokens(grid.tokens) != len(grid) or len(tokenizer) != first + len(grid):
        raise InputError("generator.base has location tokens already: name the model that it was tuned from")
    embeddings = text_encoder.resize_token_embeddings(len(tokenizer), mean_resizing=False).weight
    with torch.no_grad():
        embeddings[first:] = torch.from_numpy(grid.sine_cosine(embeddings.shape[1]))


def new_generator(settings: GeneratorSettings, class_names: Sequence[str], base: str | None = None) -> Generator:
    """A generator that has its location tokens and has yet to learn them. `base` is where the settings' is found."""
    parts = _small_parts(settings, class_names) if settings.base is None else _read_parts(base or settings.base, True)
    _add_location_tokens(parts["tokenizer"], parts["text_encoder"], Grid(*settings.grid))
    return Generator(settings, class_names, **parts)


def save_generator(generator: Generator, folder: Path) -> None:
    """`generator.json` is written last, so a folder that has it is whole."""
    generator.tokenizer.save_pretrained(folder / "tokenizer")
    generator.text_encoder.save_pretrained(folder / "text_encoder")
    generator.unet.save_pretrained(folder / "unet")
    generator.schedule.save_pretrained(folder / "scheduler")
    if generator.codec.vae is not None:
        generator.codec.vae.save_pretrained(folder / "vae")
    if generator.canvas is not None:
        save_file(generator.canvas.state_dict(), folder / "canvas.safetensors")
    about = {"class_names": generator.class_names, "settings": generator.settings.model_dump(mode="json")}
    write_json(folder / "generator.json", {"format_version": FORMAT_VERSION, **about})


def load_generator(folder: Path) -> Generator:
    if not (folder / "generator.json").is_file():
        raise InputError(f"{folder} is not a generator: it has no generator.json")
    about = read_json(folder / "generator.json")
    if about["format_version"] > FORMAT_VERSION:
        raise InputError(f"{folder} has format version {about['format_version']}: upgrade geodiffusion to read it")
    settings = GeneratorSettings(**about["settings"])
    generator = Generator(settings, about["class_names"], **_read_parts(folder, settings.base is not None))
    if generator.canvas is not None:
        generator.canvas.load_state_dict(load_file(folder / "canvas.safetensors"))
    return generator.eval()
