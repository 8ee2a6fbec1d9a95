"""The ResNet and feature pyramid that both detectors stand on."""

from collections import OrderedDict
from pathlib import Path

import torchvision
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import EntryNotFoundError, HfHubHTTPError, HFValidationError
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torchvision.ops import FeaturePyramidNetwork, FrozenBatchNorm2d
from torchvision.ops.feature_pyramid_network import LastLevelMaxPool

from detection.data.errors import InputError
from detection.settings import Backbone

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Pyramid(nn.Module):
    """Normalised images [B, 3, H, W] to maps [B, width, H/s, W/s] for s = 4, 8, ..., keyed "0", "1", ..."""

    def __init__(self, settings: Backbone, extra_level: bool = False) -> None:
        super().__init__()
        self.settings, self.out_channels = settings, settings.width
        resnet = torchvision.models.get_model(settings.name, norm_layer=FrozenBatchNorm2d)
        names = ["conv1", "bn1", "relu", "maxpool", *(f"layer{i + 1}" for i in range(settings.stages))]
        self.body = nn.Sequential(OrderedDict((name, getattr(resnet, name)) for name in names))
        resnet.conv1.requires_grad_(False)
        resnet.layer1.requires_grad_(False)
        channels = [resnet.fc.in_features // 8 * 2**i for i in range(settings.stages)]
        self.fpn = FeaturePyramidNetwork(channels, settings.width, LastLevelMaxPool() if extra_level else None)

    def load_imagenet(self, weights: str) -> None:
        name = self.settings.name
        try:
            state = load_file(_weights_file(weights))
            self.body.load_state_dict({key: state[key] for key in self.body.state_dict()})
        except (SafetensorError, KeyError, RuntimeError):
            raise InputError(f"backbone.weights: {weights} does not hold a {name} as safetensors") from None
        # A deeper ResNet has all the keys of a shallower one, and would load as half of itself.
        kept = tuple(f"{name}." for name, _ in self.body.named_children())
        extra = {key for key in state if key.startswith(kept) and not key.endswith("num_batches_tracked")}
        if extra - self.body.state_dict().keys():
            raise InputError(f"backbone.weights: {weights} has more layers than a {name}")

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        maps: dict[str, Tensor] = OrderedDict()
        for name, layer in self.body.named_children():
            images = layer(images)
            if name.startswith("layer"):
                maps[str(len(maps))] = images
        return self.fpn(maps)


def _weights_file(weights: str) -> str:
    if Path(weights).is_file():
        return weights
    try:
        cached = try_to_load_from_cache(weights, "model.safetensors")
        return cached if isinstance(cached, str) else hf_hub_download(weights, "model.safetensors")
    except (HfHubHTTPError, HFValidationError, EntryNotFoundError, OSError):
        raise InputError(f"backbone.weights: {weights} is no file here, and could not be downloaded") from None
