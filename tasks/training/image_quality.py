"""How generated images compare with real ones, apart from their boxes: distances, and signs of copying."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image

from detection.data.images import decode
from detection.data.likeness import DUPLICATE_ABOVE, SMALLEST_DECODE, nearest, signature
from detection.data.shards import Shards
from geodiffusion import quality
from tasks.engine.context import StageContext
from tasks.engine.runtime import Runtime
from tasks.training.devices import MicroBatchSize, device_for


def networks(context: StageContext) -> Iterator[tuple[str, str, quality.Features]]:
    """For each that the settings name: its key, the name of its weights, and the network."""
    settings = context.params.fidelity
    if settings.inception == quality.STANDARD:
        yield "inception", (network := quality.inception(quality.STANDARD)).weights, network
    elif settings.inception:
        yield "inception", settings.inception, quality.inception(context.located(settings.inception))
    if settings.dinov2:
        yield "dinov2", settings.dinov2, quality.dinov2(context.located(settings.dinov2), settings.dinov2_side)


def features_of(images: Shards, network: quality.Features, runtime: Runtime) -> torch.Tensor:
    def part(places: Sequence[int]) -> torch.Tensor:
        pixels = [decode(images.image(at), (quality.SIDE, quality.SIDE), draft=False) for at in places]
        return network.of([np.stack(pixels)], device_for(runtime))

    return torch.cat(list(MicroBatchSize(runtime).parts(part, range(len(images)))))


def distances(
    context: StageContext,
    real: Shards,
    generated: Shards,
    training: Shards,
    image_format: str,
    known: Mapping[str, torch.Tensor] | None = None,
) -> list[dict[str, Any]]:
    """Each with all that another figure must share to be compared with it, and with its value for `training`. `known`
    has the features of `real`, if they have been taken."""
    runtime = context.params.runtime
    rows = []
    for key, weights, network in networks(context):
        held_out = known[key] if known else features_of(real, network, runtime)
        value, own = (
            quality.frechet_distance(held_out, features_of(s, network, runtime)) for s in (generated, training)
        )
        method = {"resized_to": quality.SIDE, "network_sees": network.side, "image_format": image_format}
        method |= {"real": own, "real_images": len(training)}
        rows.append({"metric": network.metric, "value": value, "weights": weights, "images": len(real), **method})
    return rows


def _signatures(images: Shards, mirrors: Iterable[int] = (1,)) -> np.ndarray:
    pixels = (decode(images.image(index), SMALLEST_DECODE) for index in range(len(images)))
    return np.stack([signature(Image.fromarray(each[:, ::way])) for each in pixels for way in mirrors])


def copying(training: Shards, sets: dict[str, Shards]) -> dict[str, dict[str, float]]:
    """For each set: its median likeness to the nearest training image or its mirror, and its share of copies."""
    known = _signatures(training, mirrors=(1, -1))
    found = {}
    for name, images in sets.items():
        _, likeness = nearest(_signatures(images), known)
        found[name] = {"likeness": float(np.median(likeness)), "copies": float((likeness > DUPLICATE_ABOVE).mean())}
    return found
