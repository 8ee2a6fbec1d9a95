"""How a stage ends early. Everything is written by rename, so only training has anything to finish first."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

STOPPED = 143
_deferred, _asked = threading.Event(), threading.Event()


def end() -> NoReturn:
    os._exit(STOPPED)


def _stop() -> None:
    _asked.set()
    if not _deferred.is_set():
        end()


def stop_on_signals() -> None:
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        if number == signal.SIGTERM or signal.getsignal(number) != signal.SIG_IGN:  # Respect `nohup`.
            signal.signal(number, lambda *_: _stop())


def ignore_signals() -> None:
    """For a stage's helpers, which must last until it has saved, and which end when it does."""
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)


def stop_when_closed(descriptor: int) -> None:
    """The other end of a pipe or a socket closes however its holder ends, even by `kill -9`."""

    def wait() -> None:
        with suppress(OSError):
            os.read(descriptor, 1)
        _stop()

    threading.Thread(target=wait, daemon=True).start()


def end_with_parent(*_: object) -> None:
    """For a process that loads batches. torch's own would wait for ever to hand over its last one, and all that
    time hold the stage's lock and its GPU."""
    ignore_signals()
    _deferred.clear()
    if parent := multiprocessing.parent_process():
        stop_when_closed(parent.sentinel)


@contextmanager
def deferred_stop() -> Iterator[threading.Event]:
    """Within it, a stop only sets the event: the caller saves its work, and calls `end`."""
    _deferred.set()
    try:
        yield _asked
    finally:
        _deferred.clear()
        if _asked.is_set():
            end()
