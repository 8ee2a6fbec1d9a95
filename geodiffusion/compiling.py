"""`torch.compile` for the blocks that the U-Net and the VAE repeat.

Blocks of one shape share their code, and the canvas's hook, which a compiled U-Net would not notice, stays outside.
"""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import nn

from detection.base.errors import InputError

BLOCKS = ("ResnetBlock2D", "Transformer2DModel")
MAX_SHAPES = 256
"""torch stops compiling a function after 8 shapes. Stable Diffusion has about 20 for each batch size."""


def compile_blocks(*models: nn.Module) -> None:
    """Each block is compiled when it first meets a shape."""
    try:
        torch.compile(torch.sin)(next(models[0].parameters()).new_ones(2))
    except torch._dynamo.exc.TorchDynamoException as error:
        why = str(error).strip().splitlines()[0]
        raise InputError(
            f"torch.compile does not work on this machine, so set runtime.compile to false: {why}"
        ) from None
    torch._dynamo.config.recompile_limit = MAX_SHAPES
    for block in nn.ModuleList(models).modules():
        if type(block).__name__ in BLOCKS:
            block.compile(dynamic=False)


def uncompiled(when: bool = True) -> AbstractContextManager[Any]:
    """For a shape that comes too seldom to repay compiling it."""
    return torch.compiler.set_stance("force_eager") if when else nullcontext()
