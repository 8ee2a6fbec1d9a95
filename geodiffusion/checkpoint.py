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
from detection.base.pretrained import load_part, load_tokenizer, loading
from detection.data.shards import Shards
from geodiffusion import small
from geodiffusion.codec import Codec, has_vae
from geodiffusion.exemplars import Library
from geodiffusion.location import Grid
from geodiffusion.model import Generator
from geodiffusion.released import CONFIG, read_released
from geodiffusion.settings import GeneratorSettings

FORMAT_VERSION = 2
SCHEDULE = "scheduler/scheduler_config.json"
OWN_LAYERS = ("canvas", "exemplars")
"""What a generator may have beside Stable Diffusion's parts. Each is stored in a file of its name."""
LIBRARY = "library"
CLIP_VOCABULARY = 49408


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
    parts: dict[str, Any] = {
        "schedule_config": small.small_schedule(),
        "tokenizer": tokenizer,
        "text_encoder": small.small_text_encoder(settings.scratch, tokenizer),
        "unet": small.small_unet(settings.scratch, settings.scratch.positions and settings.conditioning == "tokens"),
        "codec": Codec(),
    }
    if settings.has_exemplars:  # It predicts the difference from the collage, and starts by changing nothing.
        for parameter in parts["unet"].conv_out.parameters():
            torch.nn.init.zeros_(parameter)
    return parts


def _add_location_tokens(tokenizer: Any, text_encoder: Any, grid: Grid) -> None:
    first = len(tokenizer)
    if tokenizer.add_tokens(grid.tokens) != len(grid) or len(tokenizer) != first + len(grid):
        raise InputError(
            f"generator.base has location tokens, but neither generator.json nor {CONFIG} to give their grid"
        )
    embeddings = text_encoder.resize_token_embeddings(len(tokenizer), mean_resizing=False).weight
    with torch.no_grad():
        embeddings[first:] = torch.from_numpy(grid.sine_cosine(embeddings.shape[1]))


def is_tuned(base: str | None) -> bool:
    """Whether a base is one of our generators or of the authors', and not plain Stable Diffusion."""
    if base is None or Path(base).is_dir():
        return base is not None and any(Path(base, name).is_file() for name in ("generator.json", CONFIG))
    with loading(f"the text encoder of {base}"):
        return bool(read_json(model_file(base, "text_encoder/config.json"))["vocab_size"] > CLIP_VOCABULARY)


def _shared_rows(into: torch.Tensor, names: Sequence[str], table: torch.Tensor, old_names: Sequence[str]) -> None:
    old = {name: row for row, name in enumerate(old_names)}
    rows = [row for row, name in enumerate(names) if name in old]
    into[rows] = table[[old[names[row]] for row in rows]]


def _tokens(generator: Generator) -> list[str]:
    return list(generator.tokenizer.convert_ids_to_tokens(range(len(generator.tokenizer))))


@torch.no_grad()
def _warm_start(settings: GeneratorSettings, class_names: Sequence[str], base: str) -> Generator:
    """It keeps the start's shape, grid and weights. Classes and words carry over by name; exemplars do not."""
    start = load_generator(base)
    if any(bins > pixels for bins, pixels in zip(start.settings.grid, settings.size, strict=True)):
        raise InputError(f"generator.size is too small for the {start.grid.columns}×{start.grid.rows} grid of {base}")
    settings = settings.model_copy(update={"grid": start.settings.grid, "scratch": start.settings.scratch})
    parts = {name: getattr(start, name) for name in ("schedule_config", "tokenizer", "text_encoder", "unet", "codec")}
    if start.codec.vae is None:  # Its vocabulary has just its own classes' words.
        parts |= {name: _small_parts(settings, class_names)[name] for name in ("tokenizer", "text_encoder")}
        _add_location_tokens(parts["tokenizer"], parts["text_encoder"], start.grid)
    generator = Generator(settings, class_names, **parts, nearest_bins=start.grid.nearest)
    weights = start.state_dict()
    for name, value in generator.state_dict().items():
        if name == "canvas.embedding.weight" and name in weights:
            _shared_rows(value, class_names, weights[name], start.class_names)
        elif name.endswith("token_embedding.weight"):
            _shared_rows(value, _tokens(generator), weights[name], _tokens(start))
        elif name in weights:
            value.copy_(weights[name])
    return generator


def new_generator(
    settings: GeneratorSettings, class_names: Sequence[str], base: str | None = None, untrained_text: bool = False
) -> Generator:
    """A generator that is ready to be tuned. `base` is where the settings' is found."""
    base = settings.base and (base or settings.base)
    if base and is_tuned(base):
        if untrained_text:
            raise InputError("finetune.untrained_text would lose the location tokens of generator.base")
        return _warm_start(settings, class_names, base)
    parts = _read_parts(base, True) if base else _small_parts(settings, class_names)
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
    for name in OWN_LAYERS:
        if (layer := getattr(generator, name)) is not None:
            save_file({k: v.contiguous() for k, v in layer.state_dict().items()}, folder / f"{name}.safetensors")
    if generator.library:
        generator.library.write(folder / LIBRARY)
    if generator.canvas is None and generator.codec.vae is not None:  # The stock pipeline would leave a canvas out.
        write_json(folder / "model_index.json", _model_index(generator))
    about: dict[str, Any] = {
        "class_names": generator.class_names,
        "settings": generator.settings.model_dump(mode="json"),
    }
    about |= {"format_version": FORMAT_VERSION, "nearest_bins": generator.grid.nearest}
    write_json(folder / "generator.json", about)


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
    parts = _read_parts(folder, has_vae(folder))
    generator = Generator(settings, about["class_names"], **parts, nearest_bins=about.get("nearest_bins", False))
    for name in OWN_LAYERS:
        if (layer := getattr(generator, name)) is not None:
            with loading(f"the {name} of {folder}"):
                layer.load_state_dict(load_file(folder / f"{name}.safetensors"))
    if settings.has_exemplars:
        generator.library = Library(Shards(folder / LIBRARY, "train"), settings.size)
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
