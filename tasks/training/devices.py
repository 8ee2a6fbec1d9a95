"""Where a stage's models run."""

import gc
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import torch

from detection.base.devices import dtype_of, precision_on, usable_device
from tasks.engine.progress import PREFIX
from tasks.engine.runtime import CONTEXT_GB, Runtime

Item = TypeVar("Item")
Result = TypeVar("Result")


def device_for(runtime: Runtime) -> torch.device:
    device = usable_device(runtime.device)
    if device.type == "cuda" and runtime.gpu_memory:
        total = torch.cuda.get_device_properties().total_memory
        torch.cuda.set_per_process_memory_fraction(min(max(runtime.gpu_memory - CONTEXT_GB, 0) * 2**30 / total, 1.0))
    return device


def device_name(runtime: Runtime) -> str:
    return torch.cuda.get_device_name() if device_for(runtime).type == "cuda" else "cpu"


def precision_for(runtime: Runtime) -> str:
    return precision_on(usable_device(runtime.device), runtime.precision)


def dtype_for(runtime: Runtime) -> torch.dtype:
    return dtype_of(precision_for(runtime))


def compiles(runtime: Runtime) -> bool:
    return runtime.compile and device_for(runtime).type == "cuda"


def autocast(runtime: Runtime) -> torch.autocast:
    return torch.autocast(
        usable_device(runtime.device).type, dtype_for(runtime), enabled=precision_for(runtime) != "fp32"
    )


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
                    raise
            self.images = size // 2
            gc.collect()
            torch.cuda.empty_cache()
            print(f"{PREFIX}out of memory: going on with {self.images} images at a time", flush=True)

    def parts(self, work: Callable[[Sequence[Item]], Result], items: Sequence[Item]) -> Iterator[Result]:
        """`work` on each run of the items, with as many in a run as fit."""
        while items:
            yield self.retry_on_oom(lambda size, rest=items: work(rest[:size]), len(items))  # type: ignore[misc]
            items = items[self.images :]
