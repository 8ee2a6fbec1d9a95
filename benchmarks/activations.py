"""What Stable Diffusion's U-Net holds and computes for one image, counted on tensors that have no data.

`tasks/planning/memory.py` has its figures for memory from here.
"""

import torch
from diffusers import UNet2DConditionModel
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.distributed._tools.mem_tracker import MemTracker
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.measure import show
from tasks.planning.memory import GB

WIDTH, HEIGHT = 800, 456


def _inputs(batch: int) -> tuple[torch.Tensor, ...]:
    return torch.randn(batch, 4, HEIGHT // 8, WIDTH // 8), torch.ones(batch), torch.randn(batch, 77, 768)


def _peak_gb(unet: nn.Module, batch: int) -> float:
    """Of a step after the first, when the gradients exist already."""
    (tracker := MemTracker()).track_external(unet)
    with tracker:
        with torch.autocast("cpu", torch.bfloat16):
            loss = unet(*_inputs(batch)).sample.float().mean()
        loss.backward()
    return tracker.get_tracker_snapshot("peak")[torch.device("cpu")]["Total"] / GB


def main() -> None:
    with FakeTensorMode(allow_non_fake_inputs=True):
        unet = UNet2DConditionModel(64, cross_attention_dim=768)
        for norm in (each for each in unet.modules() if isinstance(each, nn.GroupNorm | nn.LayerNorm)):
            norm.register_forward_pre_hook(lambda _, given: given[0].float())  # As autocast does on CUDA.
        _peak_gb(unet, 1)
        for checkpointing in (False, True):
            if checkpointing:
                unet.enable_gradient_checkpointing()
            few, more = (_peak_gb(unet, batch) for batch in (4, 8))
            show(f"checkpointing: {checkpointing}", gb_for_a_million_pixels=(more - few) / 4 / (WIDTH * HEIGHT / 1e6))
        with torch.no_grad(), FlopCounterMode(display=False) as counter:
            unet(*_inputs(1))
    counts = {name: sum(each.values()) for name, each in counter.get_flop_counts().items()}
    text = sum(count for name, count in counts.items() if name.endswith(("attn2.to_k", "attn2.to_v")))
    show("the text's keys and values", share_of_a_step=text / counts["Global"])


if __name__ == "__main__":
    main()
