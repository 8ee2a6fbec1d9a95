"""Start a generator, from Stable Diffusion or from scratch; save it as a diffusers folder; load it again."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from diffusers import UNet2DConditionModel
from safetensors.torch import load_file, save_file
from transformers import CLIPTextModel, CLIPTokenizer, PreTrainedTokenizerFast

from detection.base.errors import InputError
from detection.base.files import read_json, write_json
from detection.base.hub import model_file
from geodiffusion import small
from geodiffusion.codec import Codec
from geodiffusion.location import Grid
from geodiffusion.model import Generator
from geodiffusion.pretrained import load_part, load_tokenizer, loading
from geodiffusion.released import CONFIG, read_released
from geodiffusion.settings import GeneratorSettings

FORMAT_VERSION = 1
SCHEDULE = "scheduler/scheduler_config.json"


def _read_parts(folder: str | Path, stable_diffusion: bool) -> dict[str, Any]:
    with loading(f"the scheduler of {folder}"):
        schedule = read_json(model_file(folder, SCHEDULE))
    tokenizer = CLIPTokenizer if stable_diffusion else PreTrainedTokenizerFast
    text_encoder = load_part(CLIPTextModel, folder, "text_encoder")
    return {
        # A folder that does not say would get diffusers' default, which clips latents as if they were pixels.
        "schedule_config": {**schedule, "clip_sample": not stable_diffusion},
        "tokenizer": load_tokenizer(tokenizer, folder, text_encoder.config.vocab_size),
        "text_encoder": text_encoder,
        "unet": load_part(UNet2DConditionModel, folder, "unet"),
        "codec": Codec.load(folder if stable_diffusion else None),
    }


def _small_parts(settings: GeneratorSettings, class_names: Sequence[str]) -> dict[str, Any]:
    tokenizer = small.small_tokenizer(settings.scratch, class_names)
    return {
        "schedule_config": small.small_schedule(),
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


def new_generator(
    settings: GeneratorSettings, class_names: Sequence[str], base: str | None = None, untrained_text: bool = False
) -> Generator:
    """A generator that has its location tokens and has yet to learn them. `base` is where the settings' is found."""
    parts = _small_parts(settings, class_names) if settings.base is None else _read_parts(base or settings.base, True)
    if untrained_text:
        parts["text_encoder"] = CLIPTextModel(parts["text_encoder"].config)
    _add_location_tokens(parts["tokenizer"], parts["text_encoder"], Grid(*settings.grid))
    return Generator(settings, class_names, **parts)


def _model_index(generator: Generator) -> dict[str, Any]:
    """What the stock `StableDiffusionPipeline` needs to open the folder."""
    return {
        "_class_name": "StableDiffusionPipeline",
        "tokenizer": ["transformers", "CLIPTokenizer"],
        "text_encoder": ["transformers", "CLIPTextModel"],
        "unet": ["diffusers", "UNet2DConditionModel"],
        "vae": ["diffusers", "AutoencoderKL"],
        "scheduler": ["diffusers", generator.schedule_config.get("_class_name", "PNDMScheduler")],
        **dict.fromkeys(("safety_checker", "feature_extractor"), [None, None]),
        "requires_safety_checker": False,
    }


def save_generator(generator: Generator, folder: Path) -> None:
    """`generator.json` is written last, so a folder that has it is whole."""
    generator.tokenizer.save_pretrained(folder / "tokenizer")
    write_json(folder / SCHEDULE, generator.schedule_config)
    for name, part in (
        ("text_encoder", generator.text_encoder),
        ("unet", generator.unet),
        ("vae", generator.codec.vae),
    ):
        if part is not None:
            part.save_pretrained(folder / name)
            config = read_json(folder / name / "config.json")  # It would name a local path, and checkpoints are shared.
            write_json(folder / name / "config.json", {k: v for k, v in config.items() if k != "_name_or_path"})
    if generator.canvas is not None:
        save_file(generator.canvas.state_dict(), folder / "canvas.safetensors")
    elif generator.codec.vae is not None:  # The stock pipeline would leave a canvas out, and draw the wrong thing.
        write_json(folder / "model_index.json", _model_index(generator))
    about = {"class_names": generator.class_names, "settings": generator.settings.model_dump(mode="json")}
    write_json(folder / "generator.json", {"format_version": FORMAT_VERSION, **about})


def _check_grid(generator: Generator, name: str | Path) -> None:
    stated = Grid(*generator.settings.grid)
    tokenizer = generator.tokenizer
    held = sum(token.startswith("<l") and token[2:-1].isdigit() for token in tokenizer.get_vocab())
    if held != len(stated):
        grid = f"{stated.columns}×{stated.rows}"
        raise InputError(f"{name} states a {grid} grid of {len(stated)} bins, but has {held} location tokens")


def _load_released(name: str | Path, class_names: Sequence[str]) -> Generator:
    released = read_released(name)
    released.check_classes(class_names, str(name))
    own = (released.style, released.sampler)
    return Generator(released.settings(str(name)), class_names, **_read_parts(name, True), released=own)


def _load_ours(folder: Path) -> Generator:
    with loading(str(folder / "generator.json")):
        about = read_json(folder / "generator.json")
        if about["format_version"] > FORMAT_VERSION:
            raise InputError(f"{folder} has format version {about['format_version']}: upgrade geodiffusion to read it")
        settings = GeneratorSettings(**about["settings"])
    if settings.released:
        return _load_released(folder, about["class_names"])
    generator = Generator(settings, about["class_names"], **_read_parts(folder, settings.base is not None))
    if generator.canvas is not None:
        with loading(f"the canvas of {folder}"):
            generator.canvas.load_state_dict(load_file(folder / "canvas.safetensors"))
    return generator


def load_generator(checkpoint: str | Path, class_names: Sequence[str] = ("car",)) -> Generator:
    """A folder of ours; or the authors', or their name on Hugging Face, which lists no classes and takes these."""
    folder = Path(checkpoint)
    if (folder / "generator.json").is_file():
        generator = _load_ours(folder)
    elif folder.exists() and not (folder / CONFIG).is_file():
        raise InputError(f"{folder} is not a generator: it has neither generator.json nor {CONFIG}")
    else:
        generator = _load_released(checkpoint, class_names)
    _check_grid(generator, checkpoint)
    return generator.eval()
