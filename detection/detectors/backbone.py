"""The ImageNet network and feature pyramid that the detectors stand on."""

import re
from collections import OrderedDict
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
import torchvision
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torchvision.ops import FeaturePyramidNetwork, FrozenBatchNorm2d
from torchvision.ops.feature_pyramid_network import LastLevelMaxPool

from detection.base.errors import InputError
from detection.base.hub import model_file
from detection.detectors.kind import Backbone

MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)
STAGE = re.compile(r"layer(\d|s\.\d)\.")


class _FoldedNorm(FrozenBatchNorm2d):
    """It only holds the statistics, which the convolution before it applies."""

    def forward(self, maps: Tensor) -> Tensor:
        return maps


def _conv_and_norm(conv: nn.Conv2d, norm: _FoldedNorm, maps: Tensor) -> Tensor:
    """Scaling the kernel is much cheaper than scaling the maps, and under autocast it keeps them in half precision."""
    scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
    return conv._conv_forward(maps, conv.weight * scale[:, None, None, None], norm.bias - norm.running_mean * scale)


class _ResNet(nn.Sequential):
    """The stem and the first stage are frozen, and so is every batch norm."""

    def __init__(self, name: str, stages: int) -> None:
        resnet = torchvision.models.get_model(name, norm_layer=_FoldedNorm)
        names = ["conv1", "bn1", "relu", "maxpool", *(f"layer{i + 1}" for i in range(stages))]
        super().__init__(OrderedDict((name, getattr(resnet, name)) for name in names))
        resnet.conv1.requires_grad_(False)
        resnet.layer1.requires_grad_(False)
        for conv, norm in pairwise(self.modules()):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, _FoldedNorm):
                conv.forward = partial(_conv_and_norm, conv, norm)  # type: ignore[method-assign]
        self.channels = [resnet.fc.in_features // 8 * 2**i for i in range(stages)]

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = []
        images = images.contiguous(memory_format=torch.channels_last)
        for name, layer in self.named_children():
            images = layer(images)
            if name.startswith("layer"):
                maps.append(images)
        return maps


class _Swin(nn.Module):
    def __init__(self, name: str, stages: int) -> None:
        import timm

        super().__init__()
        swin: Any = timm.create_model(f"{name}_patch4_window7_224", strict_img_size=False)
        self.patch_embed = swin.patch_embed
        self.layers = swin.layers[:stages]
        self.channels = [swin.embed_dim * 2**i for i in range(stages)]

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = []
        tokens = self.patch_embed(images)
        for layer in self.layers:
            tokens = layer(tokens)  # [B, h, w, C]
            maps.append(nn.functional.layer_norm(tokens, tokens.shape[-1:]).permute(0, 3, 1, 2))
        return maps


def load_imagenet(body: nn.Module, weights: str, name: str) -> None:
    """Fill a network, which may lack its last stages, from a safetensors file or a Hugging Face repository."""
    path = weights if Path(weights).is_file() else model_file(weights, "model.safetensors")
    wanted = [key for key in body.state_dict() if not key.endswith("num_batches_tracked")]
    try:
        state = load_file(path)
        body.load_state_dict({key: state[key] for key in wanted}, strict=False)
    except (SafetensorError, KeyError, RuntimeError):
        raise InputError(f"backbone.weights: {weights} does not hold a {name} as safetensors") from None
    # A deeper network has all the keys of a shallower one, and would load as half of itself.
    blocks = {found[0] for key in wanted if (found := STAGE.match(key))}
    if any(
        (found := STAGE.match(key)) and found[0] in blocks and key.endswith("weight") for key in state.keys() - wanted
    ):
        raise InputError(f"backbone.weights: {weights} has more layers than a {name}")


class Pyramid(nn.Module):
    """Normalised images [B, 3, H, W] to maps [B, width, H/s, W/s] for s = 4, 8, ..., keyed "0", "1", ..."""

    def __init__(self, settings: Backbone, extra_level: bool = False) -> None:
        super().__init__()
        self.out_channels = settings.width
        self.body = (_Swin if settings.name.startswith("swin") else _ResNet)(settings.name, settings.stages)
        self.fpn = FeaturePyramidNetwork(
            self.body.channels, settings.width, LastLevelMaxPool() if extra_level else None
        )

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        return self.fpn(OrderedDict((str(level), found) for level, found in enumerate(self.body(images))))
