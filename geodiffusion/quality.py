"""Fréchet distances between real and generated images, each under the name that its weights allow."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate
from torchvision.transforms.functional import normalize

from detection.base.hub import model_file
from detection.base.pretrained import load_part, loading

SIDE = 256
"""Both sets are first resized to this square, as in the paper."""
STANDARD = "standard"
STANDARD_SHA256 = "6726825d"
"""How the digest of the 2015 Inception weights starts; torch's hub has it in the file's name."""


@dataclass(frozen=True)
class Features:
    metric: str
    weights: str
    side: int
    """What the network itself sees."""
    network: nn.Module
    read: Callable[[Tensor], Tensor]
    """uint8 [B, 3, SIDE, SIDE] to [B, D]."""

    @torch.inference_mode()
    def of(self, batches: Iterable[np.ndarray], device: torch.device) -> Tensor:
        self.network.eval().to(device)
        images = (torch.from_numpy(batch).to(device).permute(0, 3, 1, 2) for batch in batches)
        return torch.cat([self.read(batch).float().cpu() for batch in images])


def _scaled(images: Tensor, side: int, mean: Iterable[float], deviation: Iterable[float]) -> Tensor:
    return normalize(interpolate(images / 255, (side, side), mode="bicubic", antialias=True), [*mean], [*deviation])


def _standard_inception() -> Features:
    from torch_fidelity.feature_extractor_inceptionv3 import URL_INCEPTION_V3, FeatureExtractorInceptionV3

    path = Path(torch.hub.get_dir(), "checkpoints", URL_INCEPTION_V3.rpartition("/")[2])
    torch.hub.load_state_dict_from_url(URL_INCEPTION_V3, progress=False, weights_only=True)  # Tensors only.
    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    network = FeatureExtractorInceptionV3("inception-v3-compat", ["2048"], str(path))
    metric = "FID" if digest.startswith(STANDARD_SHA256) else "Inception distance"
    return Features(metric, f"{path.name}, SHA-256 {digest[:16]}", 299, network, lambda images: network(images)[0])


def inception(weights: str) -> Features:
    """`standard`, or a repository or folder with weights for timm's Inception v3, whose distance is not FID."""
    if weights == STANDARD:
        return _standard_inception()
    import timm
    from safetensors.torch import load_file

    network: Any = timm.create_model("inception_v3", num_classes=0)
    with loading(weights):
        state = load_file(model_file(weights, "model.safetensors"))
        if missing := network.load_state_dict(state, strict=False).missing_keys:
            raise ValueError(f"it is no Inception v3, as it lacks {missing[0]}")
    return Features(
        "Inception distance", weights, 299, network, lambda images: network(_scaled(images, 299, [0.5] * 3, [0.5] * 3))
    )


def dinov2(weights: str, side: int) -> Features:
    from transformers import Dinov2Model

    network = load_part(Dinov2Model, weights, None)

    def read(images: Tensor) -> Tensor:
        return network(_scaled(images, side, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))).pooler_output

    return Features("DINOv2 distance", weights, side, network, read)


def frechet_distance(real: Tensor, generated: Tensor) -> float | None:
    """Of features [n, D]. One image has no covariance, and so no distance."""
    from torch_fidelity.metric_fid import fid_features_to_statistics, fid_statistics_to_metric

    if min(len(real), len(generated)) < 2:
        return None
    statistics = (fid_features_to_statistics(features.double()) for features in (real, generated))
    return float(fid_statistics_to_metric(*statistics, verbose=False)["frechet_inception_distance"])
