"""One stage over several processes of one machine, each with a GPU of its own if there are GPUs.

They are started by `torch.multiprocessing` and meet through a file. torchrun would listen on every network interface.
"""

import os
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import torch.distributed
from torch.multiprocessing import ProcessExitedException, ProcessRaisedException, start_processes

from detection.base.errors import InputError
from detection.base.files import read_json, write_json
from tasks.engine.garbage import collect_seldom
from tasks.engine.signals import end, passing_on_stops, stop_with_parent

STORE = "GEODIFFUSION_STORE"
PATIENCE = timedelta(hours=2)
"""How long a process waits for the others, which may be loading a large model from a slow disk."""


def rank_and_size() -> tuple[int, int]:
    return (int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])) if STORE in os.environ else (0, 1)


def is_main() -> bool:
    """Only the first process writes a stage's results."""
    return rank_and_size()[0] == 0


def connect(device: torch.device) -> None:
    """Join the other processes, if there are any. Only training needs to: sampling shares nothing but files."""
    rank, size = rank_and_size()
    if size > 1 and not torch.distributed.is_initialized():
        store = torch.distributed.FileStore(os.environ[STORE], size)
        store.set_timeout(PATIENCE)
        torch.distributed.init_process_group(
            "nccl" if device.type == "cuda" else "gloo", None, PATIENCE, size, rank, store
        )


def _process(rank: int, size: int, folder: Path, on_gpus: bool, work: Callable[..., Any], *args: Any) -> None:
    stop_with_parent()
    collect_seldom()
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback, MASTER_ADDR="127.0.0.1")
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(size), LOCAL_WORLD_SIZE=str(size))
    os.environ[STORE] = str(folder / "store")
    if on_gpus:
        torch.cuda.set_device(rank)
    try:
        result = work(*args)
    except InputError as error:
        write_json(folder / f"error-{rank}.json", str(error))
        sys.exit(2)
    if rank == 0:
        write_json(folder / "result.json", result)
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


def launch(size: int, on_gpus: bool, work: Callable[..., Any], *args: Any) -> Any:
    """Call `work(*args)` in `size` new processes, and return the first one's result, which must be plain data."""
    with tempfile.TemporaryDirectory(prefix="geodiffusion-") as name:
        folder = Path(name)
        running = start_processes(_process, (size, folder, on_gpus, work, *args), size, join=False)
        with passing_on_stops(running.pids()) as stopped:
            try:
                while not running.join():
                    pass
            except (ProcessExitedException, ProcessRaisedException) as failure:
                if not stopped.is_set():
                    with suppress(StopIteration):
                        raise InputError(read_json(next(folder.glob("error-*.json")))) from None
                    cause = str(failure).strip().splitlines()[-1]
                    print(failure, file=sys.stderr)
                    raise ChildProcessError(f"process {failure.error_index} of {size} failed: {cause}") from None
        if not stopped.is_set():
            return read_json(folder / "result.json")
    end()
