"""Start commands from a process that has already imported torch and DVC, which saves each stage about ten seconds.

It forks, so it serves only runs on Linux that use no GPU.
"""

import gc
import importlib
import json
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
import traceback
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

ADDRESS = "GEODIFFUSION_FORK_SERVER"
PRELOADED = (
    "dvc.cli.parser",
    "dvc.repo.reproduce",
    "dvc.repo.index",
    "scmrepo.git.backend.dulwich",
    "scmrepo.git.backend.pygit2",
    "pyarrow.parquet",
    "pyarrow.pandas_compat",
    "pandas",
)
PRELOADED_BY_KIND = {
    "train": ("accelerate", "scipy.sparse"),
    "report": ("matplotlib.figure", "matplotlib.backends.backend_svg"),
}
"""What these stages import only once they are running."""
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
"""Some imports start CUDA wherever they see a GPU, and no fork of a process that has done so can call it again."""
MAINS = {"dvc": "dvc.cli", "geodiffusion": "flows.cli"}


def forward(command: Sequence[str]) -> int:
    """Run `dvc ...` or `geodiffusion ...` in a fork, with this process's streams, folder and environment."""
    with socket.socket(socket.AF_UNIX) as line:
        line.connect(os.environ[ADDRESS])
        socket.send_fds(line, [b"."], [0, 1, 2])
        line.sendall(json.dumps([list(command), os.getcwd(), dict(os.environ)]).encode() + b"\n")
        status = line.recv(1)
    return status[0] if status else 1


def _child(line: socket.socket) -> int:
    for number in (signal.SIGCHLD, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    for target, descriptor in enumerate(socket.recv_fds(line, 1, 3)[1]):
        os.dup2(descriptor, target)
        os.close(descriptor)
    command, folder, environment = json.loads(line.makefile("rb").readline())
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    if command[0] == "geodiffusion":
        del os.environ[ADDRESS]  # This is the stage: it must not forward itself again.
    sys.argv = command
    return int(importlib.import_module(MAINS[command[0]]).main(command[1:]))


def _load_stages(kinds: Sequence[str]) -> None:
    """Their code, its digests and the settings, each of which every stage would otherwise work out again."""
    from detection.base.errors import InputError
    from tasks.engine.digests import code_digest, module_of
    from tasks.graph import STAGES
    from tasks.params import load_params

    for name in (
        "flows.commands.experiment",
        "flows.running.stage",
        "flows.workspace.dvc_file",
        "tasks.engine.execute",
    ):
        importlib.import_module(name)
    with suppress(InputError, OSError, ImportError):  # A stage says such things itself.
        if any(STAGES[kind].gpus != "none" for kind in kinds):
            importlib.import_module("torchvision")
        for kind in () if load_params(Path()).watch_source else kinds:
            importlib.import_module(module_of(kind))
            code_digest(kind)


def _serve(listener: socket.socket, kinds: Sequence[str]) -> None:
    """Until standard input closes. Children are reaped by the kernel."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    gc.disable()
    for name in (*PRELOADED, *(name for kind in kinds for name in PRELOADED_BY_KIND.get(kind, ()))):
        with suppress(ImportError):  # Some are optional. A stage that needs one will say so itself.
            importlib.import_module(name)
    _load_stages(kinds)
    gc.freeze()
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    # The only other threads are Arrow's allocator's and OpenBLAS's, and both libraries handle a fork.
    warnings.filterwarnings("ignore", "This process .* is multi-threaded", DeprecationWarning)
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        with listener.accept()[0] as line:
            if os.fork():
                continue
            status = 1
            try:
                listener.close()
                status = _child(line)
            except BaseException:
                traceback.print_exc()
            finally:
                with suppress(OSError):
                    sys.stdout.flush()
                    sys.stderr.flush()
                    line.sendall(bytes([status % 256]))
                os._exit(0)
    os._exit(0)


@contextmanager
def fork_server(threads: Mapping[str, str], kinds: Sequence[str]) -> Iterator[str]:
    """Yield the server's address, which lies in a folder that only this user can enter. It imports only what these
    kinds of stage need."""
    with tempfile.TemporaryDirectory(prefix="geodiffusion-", dir="/tmp") as folder:  # A socket's path must be short.
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(address := os.path.join(folder, "warm"))
            listener.listen(64)
            command = [sys.executable, "-P", "-m", __name__, "serve", str(listener.fileno()), *kinds]
            server = subprocess.Popen(
                command, stdin=subprocess.PIPE, pass_fds=[listener.fileno()], env={**os.environ, **threads, **NO_GPU}
            )
        with server:
            try:
                yield address
            finally:
                server.kill()


if __name__ == "__main__":
    if sys.argv[1] == "serve":
        _serve(socket.socket(fileno=int(sys.argv[2])), sys.argv[3:])
    sys.exit(forward(sys.argv[1:]))
