"""Run a command, and end it and all that it started once standard input closes.

The stage holds the other end of that pipe, so this holds even if the stage is killed. It is run by its path, in a
session of its own.
"""

import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress

GRACE_SECONDS = 10


def main(words: list[str]) -> int:
    try:
        command = subprocess.Popen(words, stdin=subprocess.DEVNULL, process_group=0)
    except OSError as error:
        print(f"{words[0]}: {error.strerror}")
        return 127

    def send(number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(command.pid, number)

    def watch() -> None:
        os.read(0, 1)
        send(signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            command.wait(GRACE_SECONDS)
        send(signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()
    status = command.wait()
    send(signal.SIGKILL)
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
