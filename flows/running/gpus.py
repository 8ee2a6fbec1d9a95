"""Which GPUs a run may use, and which stages need them."""

import multiprocessing
import os
import shutil
import subprocess
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache

from detection.base.devices import gpu_is_present, usable_device
from detection.base.errors import InputError
from tasks.engine.runtime import Runtime
from tasks.graph import Job

BUSY_ABOVE = 0.2
"""The share of a GPU's memory in use at which it counts as someone else's."""


def idle_gpus(listing: str) -> list[str]:
    """From nvidia-smi's rows of `uuid, memory.used, memory.total`. If all are busy, the emptiest."""
    rows = [[cell.strip() for cell in line.split(",")] for line in listing.splitlines() if line.count(",") == 2]
    load = {id: int(used) / int(total) if used.isdigit() and total.isdigit() else 0.0 for id, used, total in rows}
    return [id for id in load if load[id] <= BUSY_ABOVE] or sorted(load, key=load.__getitem__)[:1]


@dataclass(frozen=True)
class Cards:
    count: int
    name: str
    memory_gb: float
    """Of the smallest."""


def _ask_torch(visible: str | None) -> Cards:
    if visible is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = visible
    import torch

    usable_device()
    cards = [torch.cuda.get_device_properties(at) for at in range(torch.cuda.device_count())]
    return Cards(len(cards), cards[0].name, min(card.total_memory for card in cards) / 2**30)


@cache
def describe_gpus(*gpus: str) -> Cards:
    """Those that are named, or all. It raises if torch cannot use them. Another process asks, so that this one holds
    no GPU."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_ask_torch, ",".join(gpus) or None).result()


def device_words(runtime: Runtime, gpus: Sequence[str]) -> str:
    if not gpus:
        return "Dask's workers" if runtime.dask else "the CPU"
    cards = describe_gpus(*gpus)
    return f"{f'{cards.count} × ' * (cards.count > 1)}{cards.name} ({cards.memory_gb:.0f} GB)"


def usable_gpus(runtime: Runtime) -> list[str]:
    """Those that CUDA_VISIBLE_DEVICES names, as a scheduler sets it, or else the idle ones."""
    if runtime.device == "cpu" or runtime.dask:
        return []
    gpus = []
    if "CUDA_VISIBLE_DEVICES" in os.environ:
        gpus = [id.strip() for id in os.environ["CUDA_VISIBLE_DEVICES"].split(",") if id.strip() not in ("", "-1")]
    elif shutil.which("nvidia-smi"):
        query = ["nvidia-smi", "--query-gpu=uuid,memory.used,memory.total", "--format=csv,noheader,nounits"]
        gpus = idle_gpus(subprocess.run(query, capture_output=True, text=True).stdout)
    if not gpus and gpu_is_present():  # nvidia-smi is missing, or does not match the driver.
        gpus = list(map(str, range(describe_gpus().count)))
    if runtime.device == "cuda" and not gpus:
        raise InputError("params.yaml: runtime.device is cuda, but this machine shows no GPU")
    if 0 < len(gpus) < runtime.processes:
        raise InputError(f"params.yaml: runtime.processes is {runtime.processes}, but only {len(gpus)} GPUs are free")
    return gpus


class Pool:
    """Lends each stage GPUs that no other stage has. With none to lend, every stage gets an empty list at once."""

    def __init__(self, gpus: list[str], processes: int) -> None:
        self._free = list(gpus)
        self._any = bool(gpus)
        self._processes = processes

    def take(self, job: Job | None) -> list[str] | None:
        wanted = {"none": 0, "one": 1, "processes": self._processes}[job.stage.gpus] if job and self._any else 0
        if wanted > len(self._free):
            return None
        taken = self._free[:wanted]
        self._free = self._free[wanted:]
        return taken

    def give_back(self, gpus: list[str]) -> None:
        self._free += gpus


def lanes_for(runtime: Runtime, gpus: list[str]) -> int:
    """How many trainings run side by side."""
    return min(runtime.jobs, len(gpus) // runtime.processes) if gpus else runtime.jobs
