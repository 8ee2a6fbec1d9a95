"""The contract with Prefect's internals. It runs in a process of its own, since Prefect reads its settings once."""

import sys

import pytest
from commands import command

CONTRACT = """
import os, queue, urllib.error, urllib.request
from pathlib import Path
from flows.running.prefect_adapter import is_termination, prefect_server, when_done

with prefect_server(Path.cwd()):
    from prefect import flow, task
    from prefect.exceptions import TerminationSignal

    @flow
    def both():
        finished = queue.SimpleQueue()
        future = task(lambda: 7, name="seven").submit()
        when_done(future, lambda: finished.put("told"))
        return finished.get(timeout=60), future.result()

    print(*both(), is_termination(TerminationSignal(15)), is_termination(KeyError()))
    address = os.environ["PREFECT_API_URL"]
    try:
        urllib.request.urlopen(f"{address}/flows/count", b"{}")
    except urllib.error.HTTPError as error:
        print(address.startswith("http://127.0.0.1:"), error.code)
"""


@pytest.mark.slow
def test_the_server_runs_a_flow_on_loopback_behind_a_password_and_ends_quietly(tmp_path):
    assert command(tmp_path, sys.executable, "-c", CONTRACT) == "told 7 True False\nTrue 401\n"
