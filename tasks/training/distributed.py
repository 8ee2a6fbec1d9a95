"""One stage over several processes. The stage's own process leads, and starts the helpers."""

import json
import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from datetime import timedelta

from tasks.engine.context import StageContext

SHARED_KINDS = ("finetune", "sample", "train", "judge")


def rank_and_size() -> tuple[int, int]:
    import torch.distributed as distributed

    return (distributed.get_rank(), distributed.get_world_size()) if distributed.is_initialized() else (0, 1)


def join(context: StageContext, rank: int) -> None:
    """They meet through a file and talk over loopback: torch's default would listen on every interface."""
    import torch

    from tasks.training.devices import device_for

    size, on_gpus = context.params.runtime.processes, device_for(context.params.runtime).type == "cuda"
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback, MASTER_ADDR="127.0.0.1")
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(size), LOCAL_WORLD_SIZE=str(size))
    if on_gpus:
        torch.cuda.set_device(rank)
    meeting, patience = (
        (context.out.parent / "meeting").absolute(),
        timedelta(days=1),
    )  # One may sample for much longer.
    store = torch.distributed.FileStore(str(meeting), size)
    torch.distributed.init_process_group("nccl" if on_gpus else "gloo", None, patience, size, rank, store)


def finish_together() -> None:
    """Wait for the others. Only the leader returns, to write the results."""
    import torch.distributed as distributed

    rank, size = rank_and_size()
    if size > 1:
        distributed.barrier()
        distributed.destroy_process_group()
    if rank:
        os._exit(0)


def _fall_with(helper: subprocess.Popen[bytes], over: threading.Event) -> None:
    if helper.wait() and not over.is_set():
        print(f"fault: a helper process ended with status {helper.returncode}", file=sys.stderr, flush=True)
        os._exit(1)


@contextmanager
def helpers(context: StageContext) -> Iterator[None]:
    """Each helper runs the same stage, up to `finish_together`, and ends when its pipe from here closes."""
    size, over = context.params.runtime.processes if context.job.kind in SHARED_KINDS else 1, threading.Event()
    (context.out.parent / "meeting").unlink(missing_ok=True)
    with ExitStack() as running:
        for rank in range(1, size):
            about = [json.dumps(asdict(context.job)), str(context.workspace), str(context.out.parent), str(rank)]
            helper = subprocess.Popen(
                [sys.executable, "-P", "-m", "tasks.training.helper", *about], stdin=subprocess.PIPE
            )
            threading.Thread(target=_fall_with, args=(running.enter_context(helper), over), daemon=True).start()
        running.callback(over.set)
        if size > 1:
            join(context, 0)
        yield
