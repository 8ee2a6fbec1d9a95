"""The processes that load batches."""

import subprocess
import sys
import time

import psutil
import pytest
from learning import examples, start
from samples import smoke
from torch.utils.data import DataLoader

DIES_IN_ITS_THIRD_STEP = """
import os, sys, time, numpy, psutil, torch
from pathlib import Path
from detection.data.settings import Recipe
from tasks.engine.runtime import Runtime
from tasks.training.loop import train

class Model(torch.nn.Linear):
    def forward(self, batch):
        if batch[0][0] == 2:
            time.sleep(1)
            Path("workers").write_text(" ".join(str(child.pid) for child in psutil.Process().children()))
            os._exit(1)
        return self.weight.sum()

recipe, runtime = Recipe(steps=20, batch=1, lr=0.1), Runtime(device="cpu", workers=2)
more_than_a_pipe_holds = lambda step, _: [numpy.full(2**20, step)]
train(Model(1, 1), more_than_a_pipe_holds, recipe, steps=20, seed=0, checkpoints=Path("state"), runtime=runtime)
"""


def running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.slow
def test_workers_end_with_a_stage_that_is_killed(tmp_path):
    """One that stayed would hold the stage's lock, and its GPU."""
    subprocess.run(
        [sys.executable, "-c", DIES_IN_ITS_THIRD_STEP],
        cwd=tmp_path,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        timeout=120,
    )
    workers, deadline = list(map(int, (tmp_path / "workers").read_text().split())), time.monotonic() + 15
    while (left := list(filter(running, workers))) and time.monotonic() < deadline:
        time.sleep(0.1)
    for pid in left:
        psutil.Process(pid).kill()
    assert len(workers) == 2 and not left


def test_a_batch_from_a_worker_holds_no_files_open(squares, tmp_path):
    """Each tensor would hold one, and a few batches of 64 would pass the usual limit of 1,024."""
    params = smoke(finetune__batch=64)
    batches, before = examples(start(params), params, squares, tmp_path), psutil.Process().num_fds()
    [batch] = DataLoader([0], None, collate_fn=batches, num_workers=1)
    assert len(batch) == 64 and psutil.Process().num_fds() - before < 16
