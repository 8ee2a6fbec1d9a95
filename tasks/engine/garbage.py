"""Python's garbage collector, set for a process that imports large libraries."""

import atexit
import gc


def collect_seldom() -> None:
    """For a process of our own. Importing torch or Prefect makes a million objects that all stay, and the usual rate
    scans them many times. The last collections would take a second, and free nothing that matters."""
    gc.set_threshold(200_000, 10, 10)
    atexit.register(gc.freeze)
