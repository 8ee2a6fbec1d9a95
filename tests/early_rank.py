"""Work for two processes, of which the second ends first. They import it by name."""

import os
import time

import psutil

from detection.base.files import read_json, write_json
from tasks.training.distributed import is_main


def outlast_the_other(note):
    """Whether the second process could end while the first still worked."""
    if not is_main():
        return write_json(note, os.getpid())
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        if note.exists() and not psutil.pid_exists(read_json(note)):
            return True
        time.sleep(0.05)
    return False
