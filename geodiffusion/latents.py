"""Latents stored once for every budget. A flipped latent is not the flipped image's, so both are kept."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from detection.base.files import atomic_write
from geodiffusion.codec import Codec


def encode_mirrors(codec: Codec, pixels: np.ndarray, device: torch.device) -> Tensor:
    """uint8 [B, H, W, 3] to float16 [B, 2 mirrors, the mean and any deviation, C, h, w]."""
    images = torch.from_numpy(pixels).to(device)
    moments = (codec.encode(mirror) for mirror in (images, images.flip(2)))
    return torch.stack([torch.stack([m for m in pair if m is not None], 1) for pair in moments], 1).half().cpu()


def write_latents(path: Path, ids: Sequence[str], moments: Tensor) -> None:
    with atomic_write(path) as partial:
        save_file({"moments": moments.contiguous()}, partial, metadata={"ids": json.dumps(list(ids))})


class Latents:
    def __init__(self, folder: Path) -> None:
        self._places: dict[str, tuple[Path, int]] = {}
        for path in sorted(folder.glob("*.safetensors")):
            with safe_open(path, "pt") as file:
                self._places |= {id: (path, row) for row, id in enumerate(json.loads(file.metadata()["ids"]))}
                _, _, self._moments, *self._shape = file.get_slice("moments").get_shape()

    def noise(self, rng: np.random.Generator) -> np.ndarray | None:
        """What `sample` needs to draw from a VAE's posterior. Folded pixels need none."""
        return rng.standard_normal(self._shape, dtype=np.float32) if self._moments > 1 else None

    def sample(self, id: str, flip: bool, noise: np.ndarray | None) -> Tensor:
        """One sample [C, h, w] of an image's latent."""
        path, row = self._places[id]
        with safe_open(path, "pt") as file:
            moments = file.get_slice("moments")[row, int(flip)].float()
        return moments[0] if noise is None else moments[0] + moments[1] * torch.from_numpy(noise)
