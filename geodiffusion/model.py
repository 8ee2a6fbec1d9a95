"""The generator: a text encoder that knows location tokens, a U-Net, and the loss that tunes them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from diffusers import DDPMScheduler
from torch import Tensor, nn
from torch.nn.functional import pixel_unshuffle

from detection.base.matmul import speed_up_linear_layers
from detection.data.record import Record
from geodiffusion.canvas import Canvas
from geodiffusion.codec import Codec
from geodiffusion.collage import Collage
from geodiffusion.compiling import compile_blocks
from geodiffusion.exemplars import Library
from geodiffusion.location import Grid
from geodiffusion.prompt import Prompter, Style
from geodiffusion.settings import GeneratorSettings, Sampler


@dataclass(frozen=True)
class TrainingExample:
    """One training image. It holds arrays: each tensor that a worker sent would keep a file open."""

    layout: Record
    """With its prompt, as `Prompter.fit` returns it."""
    latent: np.ndarray | None
    """[C, h, w]."""
    weights: np.ndarray
    """[h, w], the weight of each cell in the loss."""
    pixels: np.ndarray | None = None
    """With exemplars, [H, W, 3] in place of the latent, as each crop is new."""
    collage: Collage | None = None

    @property
    def id(self) -> str:
        return self.layout.id


@dataclass(frozen=True)
class Condition:
    text: Tensor
    """[B, tokens, D]."""
    canvas: Tensor | None
    """[B, C, h, w]: what is added to the U-Net's first features."""

    def __getitem__(self, rows: slice) -> Condition:
        return Condition(self.text[rows], None if self.canvas is None else self.canvas[rows])


class Generator(nn.Module):
    def __init__(
        self,
        settings: GeneratorSettings,
        class_names: Sequence[str],
        *,
        tokenizer: Any,
        text_encoder: Any,
        unet: Any,
        schedule_config: dict[str, Any],
        codec: Codec,
        released: tuple[Style, Sampler] | None = None,
        nearest_bins: bool = False,
    ) -> None:
        """`nearest_bins` is for location tokens that come from a released checkpoint."""
        super().__init__()
        self.settings = settings
        self.class_names = list(class_names)
        self.tokenizer = tokenizer
        self.text_encoder = text_encoder
        self.unet = unet
        self.schedule_config = schedule_config
        self.codec = codec
        self.schedule = DDPMScheduler.from_config(schedule_config)
        own_style = Style(settings.views, settings.weather, settings.boxes == "3d")
        style = released[0] if released else own_style
        self.released_sampler = released[1] if released else None
        self.grid = Grid(*settings.grid, nearest=bool(released) or nearest_bins)
        self.prompter = Prompter(tokenizer, self.grid, class_names, style)
        channels = unet.conv_in.out_channels
        self.canvas = Canvas(len(class_names), channels) if settings.conditioning != "tokens" else None
        self.exemplars: nn.Conv2d | None = None
        """Reads the collage and its two masks. It starts at zero, so it leaves a pretrained model unchanged."""
        if settings.has_exemplars:
            self.exemplars = nn.Conv2d(
                unet.config.in_channels + 2 * codec.stride**2, channels, 3, padding=1, bias=False
            )
            nn.init.zeros_(self.exemplars.weight)
        self.library: Library | None = None
        """Where its exemplars come from."""

    @property
    def latent_shape(self) -> tuple[int, int, int]:
        width, height = self.settings.frame
        return self.unet.config.in_channels, height // self.codec.stride, width // self.codec.stride

    def _stacked(self, arrays: Sequence[Any]) -> Tensor:
        return torch.from_numpy(np.stack(arrays)).to(self.unet.device, non_blocking=True)

    def encoded(self, images: Sequence[Any]) -> Tensor:
        """uint8 [H, W, 3] each, to latents [B, C, h, w]."""
        return self.codec.encode(self._stacked(images))[0].float()

    def read(self, collages: Sequence[Collage]) -> tuple[Tensor, Tensor]:
        """The collages' features for the U-Net, and the offset [B, C, h, w] of what is diffused from the latents.

        A small model diffuses the difference from the collage. It then has only to learn what to change.
        """
        assert self.exemplars is not None
        latents = self.encoded([each.pixels for each in collages])
        masks = self._stacked([np.stack([1 - each.known / np.float32(255), each.objects]) for each in collages])
        features = self.exemplars(torch.cat([latents, pixel_unshuffle(masks.float(), self.codec.stride)], 1))
        return features, latents * (self.codec.vae is None)

    def condition(self, layouts: Sequence[Record], exemplars: Tensor | None = None) -> Condition:
        """`layouts` carry their prompts. Training and sampling both pad them to the full length. `exemplars` are the
        features that `read` gives, and are repeated if there are twice as many layouts."""
        ids = self.tokenizer([layout.prompt for layout in layouts], padding="max_length").input_ids
        if max(map(len, ids)) > self.tokenizer.model_max_length:
            raise ValueError("a prompt is too long for the text encoder: pass layouts through Prompter.fit")
        text = self.text_encoder(torch.tensor(ids).to(self.unet.device, non_blocking=True))[0]
        if self.canvas is None:
            return Condition(text, self._positions(len(layouts)))
        canvas = self.canvas(layouts, *self.latent_shape[1:])
        return Condition(
            text, canvas if exemplars is None else canvas + exemplars.repeat(len(canvas) // len(exemplars), 1, 1, 1)
        )

    def _positions(self, count: int) -> Tensor | None:
        """Convolutions are the same everywhere, so a cell has only the image's edges to tell it where it is."""
        if self.codec.vae is not None or not self.settings.scratch.positions:
            return None
        waves = self.grid.of_cells(*self.latent_shape[1:], self.unet.conv_in.out_channels)
        return self._stacked([waves]).expand(count, -1, -1, -1)

    def for_sampling(
        self, device: torch.device | str, dtype: torch.dtype = torch.float32, compiled: bool = False
    ) -> Generator:
        """Rounds the U-Net and the VAE to `dtype`, so save them first. Convolutions are faster with channels last."""
        self.to(device).to(memory_format=torch.channels_last)
        for part in (self.unet, self.codec):
            nn.Module.to(part, dtype)  # diffusers' own `to` warns of a cast.
        speed_up_linear_layers(self)
        if compiled:
            compile_blocks(self.unet, *([] if self.codec.vae is None else [self.codec.vae.decoder]))
        return self

    def for_training(self, device: torch.device | str, checkpointing: bool = False, compiled: bool = False) -> None:
        """`checkpointing` recomputes activations in the backward pass: slower, in much less memory."""
        self.to(device)
        if self.codec.vae is None:  # A small model's convolutions are faster this way. Stable Diffusion's are not.
            self.to(memory_format=torch.channels_last)
        if checkpointing:
            self.unet.enable_gradient_checkpointing()
            self.text_encoder.activation_checkpointing_enable()
        if compiled:  # Compiled convolutions take channels last, which saves converting between blocks.
            compile_blocks(self.unet.to(memory_format=torch.channels_last))

    def predict(self, noisy: Tensor, times: Tensor, condition: Condition) -> Tensor:
        given = (noisy.to(self.unet.dtype), times, condition.text.to(self.unet.dtype))
        canvas = condition.canvas
        if canvas is None:
            return self.unet(*given).sample
        with self.unet.conv_in.register_forward_hook(lambda _module, _input, features: features + canvas.to(features)):
            return self.unet(*given).sample

    def forward(self, examples: Sequence[TrainingExample]) -> Tensor:
        """The re-weighted denoising loss."""
        weights = self._stacked([example.weights[None] for example in examples])
        exemplars = None
        if collages := [example.collage for example in examples if example.collage]:
            exemplars, offset = self.read(collages)
            clean = self.encoded([example.pixels for example in examples]) - offset
        else:
            clean = self._stacked([example.latent for example in examples])
        noise = torch.randn_like(clean)
        times = torch.randint(self.schedule.config.num_train_timesteps, (len(clean),), device=clean.device)
        condition = self.condition([example.layout for example in examples], exemplars)
        prediction = self.predict(self.schedule.add_noise(clean, noise, times), times, condition)
        targets = {"epsilon": noise, "sample": clean, "v_prediction": self.schedule.get_velocity(clean, noise, times)}
        return (weights * (prediction.float() - targets[self.schedule.config.prediction_type]) ** 2).mean()
