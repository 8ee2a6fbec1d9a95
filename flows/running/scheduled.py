"""The flow that a schedule starts. Prefect imports it, by its module's name, in a new process for each tick."""

from pathlib import Path

from prefect import flow, get_run_logger

from flows.environment import prepare_environment
from flows.running.flow import RunFailed
from flows.running.run import run
from flows.workspace.home import Busy, enter


@flow(name="scheduled experiment", persist_result=False)
def scheduled_run(workspace: str) -> None:
    prepare_environment()
    try:
        failures = run(enter(Path(workspace)), "report", [])
    except Busy as busy:
        get_run_logger().warning("Passed over: %s", busy)
        return
    if failures:
        raise RunFailed("\n".join(failures))
