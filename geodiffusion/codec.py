"""Pixels to the latents that the U-Net works on, and back."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pixel_shuffle, pixel_unshuffle

from detection.base.pretrained import load_part
from geodiffusion.settings import FOLD


def has_vae(base: str | Path | None) -> bool:
    """Every start has one but for none at all, and a small generator of ours."""
    return base is not None and (Path(base, "vae").is_dir() or not Path(base, "generator.json").is_file())


class Codec(nn.Module):
    """A frozen VAE or, without one, pixels folded into channels."""

    def __init__(self, vae: Any = None) -> None:
        super().__init__()
        self.vae = None if vae is None else vae.requires_grad_(False).eval()
        self.stride: int = FOLD if vae is None else 2 ** (len(vae.config.block_out_channels) - 1)

    @classmethod
    def load(cls, base: str | Path | None) -> "Codec":
        if not has_vae(base):
            return cls()
        assert base is not None
        from diffusers import AutoencoderKL  # Imported here because it is slow, and only a VAE needs it.

        return cls(load_part(AutoencoderKL, base, "vae"))

    @torch.no_grad()
    def encode(self, pixels: Tensor) -> tuple[Tensor, Tensor | None]:
        """uint8 [B, H, W, 3] to the latents' mean and deviation [B, C, h, w]. Folded pixels have no deviation."""
        images = pixels.permute(0, 3, 1, 2) / 127.5 - 1
        if self.vae is None:
            return pixel_unshuffle(images, FOLD), None
        posterior = self.vae.encode(images.to(self.vae.dtype)).latent_dist
        scale = self.vae.config.scaling_factor
        return posterior.mean * scale, posterior.std * scale

    @torch.no_grad()
    def decode(self, latents: Tensor) -> Tensor:
        """[B, C, h, w] to uint8 [B, H, W, 3]."""
        if self.vae is None:
            images = pixel_shuffle(latents, FOLD)
        else:
            images = self.vae.decode((latents / self.vae.config.scaling_factor).to(self.vae.dtype)).sample
        if not images.isfinite().all():
            raise FloatingPointError("the generator made pixels that are not finite")
        return ((images.float() + 1) * 127.5).round().clamp(0, 255).byte().permute(0, 2, 3, 1)
