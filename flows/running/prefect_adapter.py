"""Everything that this project takes from Prefect's internals, which a contract test holds to what the rest expects.

Most of it is a Prefect server as a thread on loopback, which cannot outlive the command.
"""

import os
import secrets
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from detection.base.errors import InputError
from detection.base.files import write_text
from flows.disk import check_room
from tasks.engine.scratch import STATE

IDLE_SERVICES = (
    "CANCELLATION_CLEANUP",
    "FOREMAN",
    "LATE_RUNS",
    "PAUSE_EXPIRATIONS",
    "REPOSSESSOR",
    "SCHEDULER",
    "TRIGGERS",
)


def when_done(future: Any, call: Callable[[], None]) -> None:
    """Prefect's own waiting asks its server, and is slow to notice."""
    future.wrapped_future.add_done_callback(lambda _: call())


def release(future: Any) -> None:
    """For a finished stage on Dask, which would otherwise run again if its worker died later."""
    future.wrapped_future.release()


def is_termination(error: BaseException) -> bool:
    """Prefect turns SIGTERM into an exception of its own. It is known by name, as importing Prefect is slow."""
    return type(error).__name__ == "TerminationSignal"


def password_file(workspace: Path) -> Path:
    return workspace / STATE / "prefect" / "password"


def _password(workspace: Path) -> str:
    """Other users of this machine can reach loopback too."""
    path = password_file(workspace)
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    if not path.exists():
        write_text(path, f"flow:{secrets.token_hex(16)}")
    return path.read_text().strip()


@contextmanager
def prefect_server(workspace: Path, ui_port: int | None = None) -> Iterator[None]:
    """Use the server at PREFECT_API_URL, or else start one. Enter this before Prefect is imported.

    With `ui_port` it has its pages and its scheduler.
    """
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")  # The flow reports each stage itself.
    os.environ.setdefault("PREFECT_SERVER_LOGGING_LEVEL", "CRITICAL")
    if os.environ.get("PREFECT_API_URL"):
        from prefect import get_client

        with get_client(sync_client=True, httpx_settings={"timeout": 10}) as client:
            if problem := client.api_healthcheck():
                raise InputError(f"PREFECT_API_URL names a server that does not answer: {problem}")
        yield
        return
    check_room(workspace)
    try:
        listener = socket.create_server(("127.0.0.1", ui_port or 0))
    except OSError as error:
        raise InputError(f"cannot listen on port {ui_port} ({error.strerror}): choose another with --port") from None
    with listener:
        password = _password(workspace)
        lasting = ui_port is not None
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        os.environ.update(
            PREFECT_HOME=str(workspace / STATE / "prefect"),
            PREFECT_API_URL=f"{address}/api",
            PREFECT_SERVER_UI_API_URL=f"{address}/api",
            PREFECT_SERVER_UI_STATIC_DIRECTORY=str(workspace / STATE / "prefect/ui"),
            PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT="false",
            PREFECT_SERVER_CORS_ALLOWED_ORIGINS=address,
            PREFECT_API_AUTH_STRING=password,
            PREFECT_SERVER_API_AUTH_STRING=password,
            PREFECT_SERVER_REGISTER_BLOCKS_ON_START="false",
            PREFECT_SERVER_UI_ENABLED=str(lasting),
            no_proxy=",".join(filter(None, ["127.0.0.1", os.environ.get("no_proxy"), os.environ.get("NO_PROXY")])),
            **{f"PREFECT_SERVER_SERVICES_{name}_ENABLED": "false" for name in IDLE_SERVICES if not lasting},
        )
        import uvicorn
        from prefect.server.api.server import create_app

        server = uvicorn.Server(uvicorn.Config(create_app(), log_level="critical", timeout_graceful_shutdown=2))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        while not server.started:
            if not thread.is_alive():
                check_room(workspace)
                raise InputError(f"Prefect's server did not start: delete {os.environ['PREFECT_HOME']} and run again")
            time.sleep(0.05)
        try:
            yield
        finally:
            from prefect.events.worker import EventsWorker
            from prefect.logging.handlers import APILogWorker

            for worker in (APILogWorker, EventsWorker):  # Left to the exit, they would call a server that has gone.
                worker.drain_all(timeout=20)
            server.should_exit = True
            thread.join(10)
