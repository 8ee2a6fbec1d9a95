"""The `runtime` section: how work meets the hardware. No stage's cache depends on it."""

import os
from typing import Literal

from detection.data.settings import Count, Natural, NonNegative, Positive, Settings

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS")
CONTEXT_GB = 0.8
"""What CUDA itself takes of a card, outside torch's count."""


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Runtime(Settings):
    """How the work meets the hardware. Changing these reruns nothing."""

    device: Literal["auto", "cpu", "cuda"] = "auto"
    """Where models run. `auto` takes a GPU if the machine has one, and stops if torch cannot use it."""
    gpu_memory: Positive | None = None
    """The most of a GPU's memory to use, in GB. A plan fits this, and null is all that the card has."""
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    """Of training and sampling. `auto` is `bf16` where the hardware has it, and else `fp32`. Stored weights, box maths
    and scoring stay in fp32. Detectors that are compared share a precision."""
    compile: bool = False
    """On a GPU, run the generator through `torch.compile`. It needs a C compiler, and adds minutes to the start of
    each stage, so time it first."""
    jobs: Count = 1
    """The most stages that run side by side."""
    processes: Count = 1
    """Processes, and so GPUs, that one training or sampling stage spans."""
    threads: Count | None = None
    """CPU threads for each process. Null shares the cores among them."""
    workers: Natural = 0
    """Further processes that load the batches of each training process."""
    device_batch: Count = 16
    """The most images on a device at once. Larger training batches accumulate. It halves when memory runs out."""
    gradient_checkpointing: bool = False
    """Fine-tune in less memory, and more time."""
    checkpoint_seconds: NonNegative = 300
    """The time between a training's checkpoints."""
    retries: Natural = 2
    """More tries for a stage that fails for a reason other than bad input."""
    fork: bool = True
    """Start stages from a process that has already imported torch. This saves seconds for each, and applies only on
    Linux with no GPU."""
    dask: str | None = None
    """The address of a Dask scheduler, whose workers then run the stages."""

    @property
    def thread_environment(self) -> dict[str, str]:
        """Libraries read these when they are imported. Dask workers are taken to run one stage each."""
        sharers = self.processes * (1 if self.dask else self.jobs)
        return dict.fromkeys(THREAD_VARIABLES, str(self.threads or max(core_count() // sharers, 1)))
