"""How generated images compare with real ones, apart from their boxes: distances, and signs of copying."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from PIL import Image

from detection.data.images import decode
from detection.data.likeness import DUPLICATE_ABOVE, SMALLEST_DECODE, nearest, signature
from detection.data.shards import Shards
from geodiffusion import quality
from tasks.engine.context import StageContext
from tasks.training.devices import device_for


def distances(
    context: StageContext, real: Shards, generated: Shards, training: Shards, image_format: str
) -> list[dict[str, Any]]:
    """Each with all that another figure must share to be compared with it, and with its value for `training`."""
    settings = context.params.fidelity
    runtime = context.params.runtime
    rows = []

    def batches(images: Shards) -> Iterator[np.ndarray]:
        for start in range(0, len(images), runtime.device_batch):
            indices = range(len(images))[start : start + runtime.device_batch]
            yield np.stack(
                [decode(images.image(index), (quality.SIDE, quality.SIDE), draft=False) for index in indices]
            )

    networks = {
        settings.inception: lambda name: quality.inception(name if name == quality.STANDARD else context.located(name)),
        settings.dinov2: lambda name: quality.dinov2(context.located(name), settings.dinov2_side),
    }
    for name, load in networks.items():
        if name:
            features = load(name)
            held_out, *others = (features.of(batches(s), device_for(runtime)) for s in (real, generated, training))
            value, own = (quality.frechet_distance(held_out, other) for other in others)
            weights = features.weights if name == quality.STANDARD else name
            method: dict[str, Any] = {
                "resized_to": quality.SIDE,
                "network_sees": features.side,
                "image_format": image_format,
            }
            method |= {"real": own, "real_images": len(training)}
            rows.append({"metric": features.metric, "value": value, "weights": weights, "images": len(real), **method})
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
