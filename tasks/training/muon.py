"""Muon (Jordan et al., 2024) for a model's matrices and kernels, with AdamW for the rest.

torch's own Muon takes no convolutions, and always works in bfloat16, which many CPUs emulate.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

MOMENTUM = 0.9
QUINTIC = (3.4445, -4.7750, 2.0315)


def orthogonalized(matrix: Tensor) -> Tensor:
    """The same directions with singular values near 1, by Newton-Schulz iteration."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalized(matrix.T).T
    a, b, c = QUINTIC
    matrix = matrix / matrix.norm().clamp(min=1e-12)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix


class Muon(torch.optim.AdamW):
    """Orthogonal updates are scaled to the size of AdamW's, so that one rate serves both."""

    def __init__(
        self, model: nn.Module, groups: Sequence[dict[str, Any]], lr: float, weight_decay: float, dtype: torch.dtype
    ) -> None:
        """`dtype` is that of the orthogonalisation, which is a large part of a small model's step."""
        super().__init__(groups, lr, weight_decay=weight_decay, fused=True)
        self._step_supports_amp_scaling = False  # So that fp16's scaler skips an overflowed step itself.
        self._dtype = dtype
        self._tables = {module.weight for module in model.modules() if isinstance(module, nn.Embedding)}

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is None or parameter.dim() < 2 or parameter in self._tables:
                    continue
                state = self.state[parameter]
                gradient = parameter.grad
                if not state:  # AdamW expects a step in every state that it loads.
                    state.update(step=torch.zeros(()), momentum=torch.zeros_like(parameter))
                update = gradient.lerp(state["momentum"].lerp_(gradient, 1 - MOMENTUM), MOMENTUM).flatten(1)
                size = group["lr"] * 0.2 * max(update.shape) ** 0.5
                parameter.mul_(1 - group["lr"] * group["weight_decay"])
                parameter.sub_(orthogonalized(update.to(self._dtype)).reshape_as(parameter), alpha=size)
                parameter.grad = None  # So that AdamW passes over it.
        return super().step(closure)
