"""Full-size models with random weights, which cost the time and memory of the real ones. Nothing is downloaded."""

import json
import shutil
import string
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torchvision
from diffusers import AutoencoderKL, UNet2DConditionModel
from PIL import Image
from safetensors.torch import save_file
from transformers import (
    AutoConfig,
    AutoModel,
    AutoModelForObjectDetection,
    CLIPTextConfig,
    CLIPTextModel,
    CLIPTokenizer,
)

from detection.base.files import write_json
from detection.data.exports.coco import write_file
from detection.data.record import Box, Category, Record

SCHEDULE = {"beta_start": 0.00085, "beta_end": 0.012, "beta_schedule": "scaled_linear", "steps_offset": 1}
SCHEDULE |= {"skip_prk_steps": True, "clip_sample": False}
CLIP_WORDS = 49_408


def blank_parts(tokens: int = CLIP_WORDS) -> dict[str, Any]:
    """Stable Diffusion 1.5's."""
    text: dict[str, Any] = {"hidden_size": 768, "intermediate_size": 3072, "num_attention_heads": 12}
    vae: dict[str, Any] = {"down_block_types": ["DownEncoderBlock2D"] * 4, "up_block_types": ["UpDecoderBlock2D"] * 4}
    return {
        "text_encoder": CLIPTextModel(CLIPTextConfig(vocab_size=tokens, **text)),
        "unet": UNet2DConditionModel(64, cross_attention_dim=768),
        "vae": AutoencoderKL(block_out_channels=[128, 256, 512, 512], layers_per_block=2, **vae),
    }


def _write_letters(folder: Path) -> None:
    """A tokenizer of CLIP's size, which spells every word."""
    letters = [letter + end for letter in string.ascii_lowercase + string.digits + "," for end in ("", "</w>")]
    words = [
        *letters,
        *(f"unused{at}" for at in range(CLIP_WORDS - len(letters) - 2)),
        "<|startoftext|>",
        "<|endoftext|>",
    ]
    folder.mkdir(parents=True)
    (folder / "vocab.json").write_text(json.dumps({word: id for id, word in enumerate(words)}))
    (folder / "merges.txt").write_text("#version: 0.2\n")
    CLIPTokenizer.from_pretrained(folder, model_max_length=77).save_pretrained(folder)


def write_base(base: Path, tokenizer: Path | None = None, vae: Any = None) -> None:
    shutil.copytree(tokenizer, base / "tokenizer") if tokenizer else _write_letters(base / "tokenizer")
    write_json(base / "scheduler/scheduler_config.json", SCHEDULE)
    for name, part in (blank_parts() | ({"vae": vae} if vae else {})).items():
        part.save_pretrained(base / name)


def write_resnet(path: Path, name: str = "resnet50") -> None:
    """Its residual branches start at zero. Otherwise, with frozen batch norms, the features overflow."""
    save_file(torchvision.models.get_model(name, zero_init_residual=True).state_dict(), path)


def write_rtdetr(folder: Path) -> None:
    """RT-DETRv2 on ResNet-50. A few passes give its batch norms statistics, as a checkpoint's have."""
    model = AutoModelForObjectDetection.from_config(AutoConfig.for_model("rt_detr_v2", num_labels=80)).train()
    with torch.no_grad():
        for _ in range(30):
            model(torch.rand(2, 3, 256, 256))
    model.save_pretrained(folder)


def write_dinov2(folder: Path, width: int, layers: int) -> None:
    shape = {"hidden_size": width, "num_hidden_layers": layers, "num_attention_heads": width // 64}
    AutoModel.from_config(AutoConfig.for_model("dinov2", **shape)).save_pretrained(folder)


def write_photos(folder: Path, counts: dict[str, int], size: tuple[int, int] = (1600, 900), seed: int = 0) -> None:
    """A COCO dataset of blurred noise, with nine boxes in each image."""
    rng = np.random.default_rng(seed)
    for split, count in counts.items():
        (folder / split).mkdir(parents=True)
        records = []
        for at in range(count):
            name = f"{split}{at}.jpg"
            Image.fromarray(rng.integers(256, size=(27, 48, 3), dtype=np.uint8)).resize(size).save(
                folder / split / name
            )
            corners = rng.uniform(0, 0.8, (9, 2))
            xyxy = np.hstack([corners, corners + rng.uniform(0.05, 0.2, (9, 2))]) * (size * 2)
            boxes = tuple(Box(place % 3, tuple(each)) for place, each in enumerate(xyxy.tolist()))
            records.append(Record(name, *size, boxes, file_name=name))
        write_file(folder / f"instances_{split}.json", records, list(map(Category, ("car", "bus", "cone"))))
