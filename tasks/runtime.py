"""The `runtime` section: how work meets the hardware. No stage's cache depends on it."""

import os
from typing import Literal

from detection.data.settings import Count, Natural, NonNegative, Settings


class Runtime(Settings):
    device: Literal["auto", "cpu", "cuda"] = "auto"
    jobs: Count = 1
    """Stages that run side by side."""
    threads: Count | None = None
    """CPU threads for each stage. By default the jobs share the cores."""
    workers: Natural = 0
    """Processes that load a training stage's batches."""
    device_batch: Count = 16
    """The most images on the device at once. Larger training batches accumulate."""
    checkpoint_seconds: NonNegative = 300

    @property
    def threads_per_job(self) -> int:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        return self.threads or max(cores // self.jobs, 1)
