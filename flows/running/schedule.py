"""`geodiffusion serve`: run the experiment on a schedule, and show its runs in Prefect's pages."""

import os
from pathlib import Path

from detection.base.errors import InputError
from detection.base.seeds import seed_for
from flows.messages import say
from flows.running.prefect_adapter import password_file, prefect_server
from flows.workspace.dvc_file import keep_in_step
from tasks.engine.scratch import STATE
from tasks.params import load_params


def serve(workspace: Path, cron: str, timezone: str | None, port: int) -> None:
    keep_in_step(workspace, load_params(workspace))
    own = not os.environ.get("PREFECT_API_URL")
    with prefect_server(workspace, port):
        from prefect.client.schemas.objects import ConcurrencyLimitConfig, ConcurrencyLimitStrategy
        from prefect.client.schemas.schedules import CronSchedule
        from prefect.types.entrypoint import EntrypointType
        from pydantic import ValidationError

        from flows.running.scheduled import scheduled_run

        try:
            schedule = CronSchedule(cron=cron, timezone=timezone)
        except ValidationError as invalid:
            wrong = f"--timezone {timezone}" if invalid.errors()[0]["loc"] == ("timezone",) else f"--cron {cron!r}"
            raise InputError(f"{wrong} is not valid: write, say, --cron '0 2 * * *' --timezone Europe/Paris") from None
        say(f"Running on the schedule {cron} ({timezone or 'UTC'}) until stopped.")
        if own:
            say(f"Prefect's pages: {os.environ['PREFECT_API_URL'].removesuffix('/api')}")
            say(f"Their password is the whole line in {password_file(workspace)}")
        (workspace / STATE).mkdir(exist_ok=True)
        os.chdir(workspace / STATE)  # Prefect puts its folder on the path, where a user's `tasks.py` would shadow ours.
        scheduled_run.serve(
            name=f"{workspace.name[:40]}-{seed_for(str(workspace)) % 16**6:06x}".translate(
                str.maketrans("/%&<>", "-----")
            ),
            schedules=[schedule],
            parameters={"workspace": str(workspace)},
            global_limit=ConcurrencyLimitConfig(limit=1, collision_strategy=ConcurrencyLimitStrategy.CANCEL_NEW),
            entrypoint_type=EntrypointType.MODULE_PATH,
            print_starting_message=False,
        )
