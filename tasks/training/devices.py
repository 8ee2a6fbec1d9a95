"""Where a stage's models run."""

import gc
from collections.abc import Callable
from typing import TypeVar

import torch

from detection.base.errors import InputError
from tasks.engine.progress import PREFIX
from tasks.engine.runtime import Runtime

Result = TypeVar("Result")
NO_ROOM = (
    "one image does not fit in the GPU's free memory: try a smaller size or, "
    "for fine-tuning, runtime.gradient_checkpointing or finetune.tune: lora"
)


def device_for(runtime: Runtime) -> torch.device:
    if runtime.device == "cpu":
        return torch.device("cpu")
    if runtime.device == "cuda" and not torch.cuda.is_available():
        raise InputError("runtime.device is cuda, but torch finds no CUDA device")
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def precision_for(runtime: Runtime) -> str:
    """Emulated bf16 is far slower than fp32, so `auto` asks whether the hardware has it."""
    if runtime.precision != "auto":
        return runtime.precision
    if device_for(runtime).type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp32"
    capabilities = torch.cpu.get_capabilities()
    return "bf16" if capabilities.get("avx512_bf16") or capabilities.get("amx_bf16") else "fp32"


def dtype_for(runtime: Runtime) -> torch.dtype:
    return {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}[precision_for(runtime)]


def compiles(runtime: Runtime) -> bool:
    return runtime.compile and device_for(runtime).type == "cuda"


def autocast(runtime: Runtime) -> torch.autocast:
    return torch.autocast(device_for(runtime).type, dtype_for(runtime), enabled=precision_for(runtime) != "fp32")


class MicroBatchSize:
    """How many images the device takes at once."""

    def __init__(self, runtime: Runtime) -> None:
        self.images = runtime.device_batch

    def retry_on_oom(self, work: Callable[[int], Result], wanted: int) -> Result:
        """Call `work` with up to `wanted` images, and again with half as many whenever memory runs out."""
        while True:
            try:
                return work(size := min(self.images, wanted))
            except torch.OutOfMemoryError:
                if size == 1:
                    raise torch.OutOfMemoryError(NO_ROOM) from None
            self.images = size // 2
            gc.collect()
            torch.cuda.empty_cache()
            print(f"{PREFIX}out of memory: going on with {self.images} images at a time", flush=True)
