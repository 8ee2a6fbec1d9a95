"""Reuse the U-Net's deep features between sampling steps, as DeepCache (Ma et al., 2024) does.

They change slowly, so a step between two whole ones runs only the first convolution and the last layer.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from geodiffusion.model import Condition, Generator


def _call(block: Any, text: Tensor, *given: Any, **options: Any) -> Any:
    reads_text = getattr(block, "has_cross_attention", False)
    return block(*given, **options, **({"encoder_hidden_states": text} if reads_text else {}))


def _last_layer(unet: Any, at: int, features: Tensor, skip: Tensor, time: Tensor, text: Tensor) -> Tensor:
    block = unet.up_blocks[-1]
    features = block.resnets[at](torch.cat([features, skip], 1), time)
    if hasattr(block, "attentions"):
        return block.attentions[at](features, encoder_hidden_states=text, return_dict=False)[0]
    return features


def _deep(unet: Any, first: Tensor, time: Tensor, text: Tensor) -> Tensor:
    """From the first convolution's features to those that enter the last layer."""
    features = first
    skips = []
    for block in unet.down_blocks:
        features, more = _call(block, text, features, time)
        skips += more
    features = _call(unet.mid_block, text, features, time)
    for block in unet.up_blocks[:-1]:
        own = tuple(skips.pop() for _ in block.resnets)[::-1]
        features = _call(block, text, features, own, time, upsample_size=skips[-1].shape[2:])
    for at, skip in enumerate(reversed(skips)):
        features = _last_layer(unet, at, features, skip, time, text)
    return features


def predictor(generator: Generator, every: int) -> Callable[[Tensor, Tensor, Condition], Tensor]:
    """`Generator.predict` for the steps of one batch, of which one in `every` is whole. A later step may leave out the
    first rows, as it does when guidance ends."""
    if every == 1:
        return generator.predict
    unet = generator.unet
    deep = torch.empty(0)
    step = 0

    def predict(noisy: Tensor, time: Tensor, condition: Condition) -> Tensor:
        nonlocal deep, step
        noisy = noisy.to(unet.dtype)
        text = condition.text.to(unet.dtype)
        time = unet.time_embedding(unet.get_time_embed(noisy, time))
        first = unet.conv_in(noisy)
        first = first if condition.canvas is None else first + condition.canvas.to(first)
        if step % every == 0:
            deep = _deep(unet, first, time, text)
        step += 1
        features = _last_layer(unet, -1, deep[-len(noisy) :], first, time, text)
        return unet.conv_out(unet.conv_act(unet.conv_norm_out(features)))

    return predict
