"""Muon (Jordan et al., 2024) for a model's matrices and kernels, with AdamW for the rest.

torch's own Muon takes no convolutions, and takes one matrix at a time in bfloat16, which many CPUs emulate.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from detection.base.matmul import product

MOMENTUM = 0.9
QUINTIC = (3.4445, -4.7750, 2.0315)
STEPS = {torch.float32: (2, 3), torch.bfloat16: (2, 2, 1)}
"""The five steps, in runs that are as exact in that type as single steps are."""


def _polynomial(gram: Tensor) -> Tensor:
    a, b, c = QUINTIC
    factor = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
    factor.diagonal(dim1=1, dim2=2).add_(a)
    return factor


def orthogonalized(matrices: Sequence[Tensor]) -> list[Tensor]:
    """The same directions with singular values near 1, by Newton-Schulz iteration. All have as many rows, and at least
    that many columns.

    A step multiplies a matrix by a polynomial of its Gram matrix. So several steps can be taken on the Gram matrices
    alone, which are small and all of one shape. Rounding grows meanwhile, which is why each run starts afresh.
    """
    matrices = [matrix / matrix.norm().clamp(min=1e-12) for matrix in matrices]
    for steps in STEPS[matrices[0].dtype]:
        gram = torch.stack([product(matrix, matrix.T) for matrix in matrices])
        whole = factor = _polynomial(gram)
        for _ in range(steps - 1):
            gram = factor @ gram @ factor
            factor = _polynomial(gram)
            whole = factor @ whole
        matrices = list(map(product, whole, matrices))
    return matrices


def _as_matrix(tensor: Tensor) -> Tensor:
    """A view with a row for each output. The order of a kernel's columns changes nothing, so it is that of memory."""
    return (tensor if tensor.is_contiguous() else tensor.movedim(1, -1)).view(len(tensor), -1)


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
        by_rows = defaultdict(list)
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is None or parameter.dim() < 2 or parameter in self._tables:
                    continue
                state = self.state[parameter]
                gradient = parameter.grad
                if not state:  # AdamW expects a step in every state that it loads.
                    state.update(step=torch.zeros(()), momentum=torch.zeros_like(parameter))
                update = _as_matrix(gradient.lerp_(state["momentum"].lerp_(gradient, 1 - MOMENTUM), MOMENTUM))
                by_rows[min(update.shape)].append((group, parameter, update.to(self._dtype)))
                parameter.grad = None  # So that AdamW passes over it.
        for some in by_rows.values():
            wide = orthogonalized([update.T if len(update) > update.shape[1] else update for _, _, update in some])
            for (group, parameter, update), matrix in zip(some, wide, strict=True):
                size = group["lr"] * 0.2 * max(update.shape) ** 0.5
                weights = _as_matrix(parameter).mul_(1 - group["lr"] * group["weight_decay"])
                weights.sub_(matrix.T if len(update) > update.shape[1] else matrix, alpha=size)
        return super().step(closure)
