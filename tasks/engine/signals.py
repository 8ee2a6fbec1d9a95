"""How a stage ends early. Everything is written by rename, so only training has anything to finish first."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NoReturn

STOPPED = 143
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_asked = threading.Event()
_deferred = threading.Event()
_children: list[int] = []


def end() -> NoReturn:
    os._exit(STOPPED)


def _stop() -> None:
    _asked.set()
    for pid in _children:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGTERM)
    if not _deferred.is_set():
        end()


def stop_on_signals() -> None:
    for number in STOP_SIGNALS:
        if number == signal.SIGTERM or signal.getsignal(number) != signal.SIG_IGN:  # Respect `nohup`.
            signal.signal(number, lambda *_: _stop())


def stop_when_closed(descriptor: int) -> None:
    """The other end of a pipe or a socket closes however its holder ends, even by `kill -9`."""

    def wait() -> None:
        with suppress(OSError):
            os.read(descriptor, 1)
        _stop()

    threading.Thread(target=wait, daemon=True).start()


def stop_with_parent() -> None:
    """For one of a stage's several processes. It stops as the stage does, and also if the stage is killed."""
    stop_on_signals()
    if parent := multiprocessing.parent_process():
        stop_when_closed(parent.sentinel)


def end_with_parent(*_: object) -> None:
    """For a process that loads batches, which must last until its stage has saved, and no longer.

    torch's own would wait for ever to hand over its last batch, and all that time hold the stage's lock and its GPU.
    """
    _deferred.clear()
    stop_with_parent()
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


@contextmanager
def passing_on_stops(pids: Sequence[int]) -> Iterator[threading.Event]:
    """Within it, a stop is sent on to these processes and sets the event. The caller waits for them, and ends."""
    _children.extend(pids)
    _deferred.set()
    try:
        yield _asked
    finally:
        _deferred.clear()
        _children.clear()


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
