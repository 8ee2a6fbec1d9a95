"""A Prefect server for the length of one run: a thread on loopback, so it cannot outlive the run."""

import os
import secrets
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from detection.data.errors import InputError
from tasks.scratch import STATE

IDLE_SERVICES = (
    "CANCELLATION_CLEANUP",
    "FOREMAN",
    "LATE_RUNS",
    "PAUSE_EXPIRATIONS",
    "REPOSSESSOR",
    "SCHEDULER",
    "TRIGGERS",
)


@contextmanager
def prefect_server(workspace: Path) -> Iterator[None]:
    """Use the server at PREFECT_API_URL, or else start one. Enter this before Prefect is imported."""
    os.environ.setdefault("PREFECT_LOGGING_LEVEL", "CRITICAL")  # The flow reports each stage itself.
    os.environ.setdefault("PREFECT_SERVER_LOGGING_LEVEL", "CRITICAL")
    if os.environ.get("PREFECT_API_URL"):
        from prefect import get_client

        with get_client(sync_client=True, httpx_settings={"timeout": 10}) as client:
            if problem := client.api_healthcheck():
                raise InputError(f"PREFECT_API_URL names a server that does not answer: {problem}")
        yield
        return
    with socket.create_server(("127.0.0.1", 0)) as listener:
        password = f"flow:{secrets.token_hex(16)}"  # Other users of this machine can reach loopback too.
        os.environ.update(
            PREFECT_HOME=str(workspace / STATE / "prefect"),
            PREFECT_API_URL=f"http://127.0.0.1:{listener.getsockname()[1]}/api",
            PREFECT_API_AUTH_STRING=password,
            PREFECT_SERVER_API_AUTH_STRING=password,
            PREFECT_SERVER_UI_ENABLED="false",
            no_proxy=",".join(filter(None, ["127.0.0.1", os.environ.get("no_proxy"), os.environ.get("NO_PROXY")])),
            **{f"PREFECT_SERVER_SERVICES_{name}_ENABLED": "false" for name in IDLE_SERVICES},
        )
        import uvicorn
        from prefect.server.api.server import create_app

        server = uvicorn.Server(uvicorn.Config(create_app(), log_level="critical", timeout_graceful_shutdown=2))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        while not server.started:
            if not thread.is_alive():
                raise InputError(f"Prefect's server did not start: delete {os.environ['PREFECT_HOME']} and run again")
            time.sleep(0.05)
        try:
            yield
        finally:
            server.should_exit = True
            thread.join(10)
