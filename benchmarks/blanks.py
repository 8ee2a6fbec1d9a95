"""Full-size models with random weights, which cost the time and memory of the real ones."""

import shutil
from pathlib import Path
from typing import Any

import torchvision
from diffusers import AutoencoderKL, UNet2DConditionModel
from safetensors.torch import save_file
from transformers import CLIPTextConfig, CLIPTextModel


def write_base(configs: Path, base: Path, vae: Any = None) -> None:
    for part in ("tokenizer", "scheduler"):
        shutil.copytree(configs / part, base / part)
    (vae or AutoencoderKL.from_config(AutoencoderKL.load_config(configs / "vae"))).save_pretrained(base / "vae")
    CLIPTextModel(CLIPTextConfig.from_pretrained(configs / "text_encoder")).save_pretrained(base / "text_encoder")
    UNet2DConditionModel.from_config(UNet2DConditionModel.load_config(configs / "unet")).save_pretrained(base / "unet")


def write_resnet50(path: Path) -> None:
    """Its residual branches start at zero. Otherwise, with frozen batch norms, the features overflow."""
    save_file(torchvision.models.resnet50(zero_init_residual=True).state_dict(), path)
