"""Large fp32 matrix products on a CPU, through oneDNN.

torch gives them to MKL, which runs at half of oneDNN's speed on AMD's processors. Its convolutions use oneDNN already.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

MIN_PRODUCTS = 4_000_000
"""Under this many multiplications, oneDNN's start costs more than it saves."""


def _suits(a: Tensor, columns: int) -> bool:
    is_plain = a.device.type == "cpu" and a.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return is_plain and a.numel() * columns >= MIN_PRODUCTS and torch.backends.mkldnn.is_available()


def product(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    """`a @ b + bias` for matrices, with no gradient."""
    if not _suits(a, b.shape[1]):
        return a @ b if bias is None else torch.addmm(bias, a, b)
    return torch.ops.mkldnn._linear_pointwise(a, b.T, bias, "none", [], "")


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(rows, weight)
        return product(rows, weight.T, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        rows, weight = context.saved_tensors
        parts = (lambda: product(gradient, weight), lambda: product(gradient.T, rows), lambda: gradient.sum(0))
        return tuple(
            part() if is_needed else None for part, is_needed in zip(parts, context.needs_input_grad, strict=True)
        )


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if not _suits(rows, len(weight)):
        return nn.functional.linear(rows, weight, bias)
    return _Linear.apply(rows.flatten(0, -2), weight, bias).unflatten(0, rows.shape[:-1])


def _forward(layer: nn.Linear, rows: Tensor) -> Tensor:
    return linear(rows, layer.weight, layer.bias)


def speed_up_linear_layers(model: nn.Module) -> None:
    """For a model that is on its device."""
    for layer in model.modules():
        if type(layer) is nn.Linear and layer.weight.device.type == "cpu" and layer.weight.numel() >= 2**14:
            layer.forward = partial(_forward, layer)  # type: ignore[method-assign]
