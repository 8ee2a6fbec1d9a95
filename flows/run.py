"""`geodiffusion run`: check the settings, plan, and hand what is stale to the flow."""

import sys
from collections.abc import Sequence
from pathlib import Path

from detection.data.errors import InputError
from detection.data.files import read_json, write_text
from flows.edits import edited, parse_setting
from flows.messages import results_table, say
from flows.plan import make_plan
from flows.repro import Repro
from flows.server import prefect_server
from flows.workspace import only_run
from tasks.jobs import Job
from tasks.params import Params, load_params
from tasks.scratch import clear_scratch
from tasks.sources import data_folder, local_weights


def _checked_params(workspace: Path, settings: Sequence[str]) -> Params:
    """`--set` reaches the file only if the result is valid."""
    path = workspace / "params.yaml"
    text, params = edited(path, list(map(parse_setting, settings))) if settings else (None, load_params(workspace))
    data_folder(params, workspace)
    local_weights(params, workspace)
    if text is not None:
        write_text(path, text)
    return params


def _check_split(params: Params) -> None:
    """Now, and not after the training that it would score."""
    split = params.evaluate.split
    if not read_json(Job("ingest").output / "summary.json")["splits"].get(split, {}).get("targets"):
        raise InputError(f"params.yaml: evaluate.split is {split}, but the dataset has no labelled {split} split")


def run(workspace: Path, target: str, settings: Sequence[str]) -> int:
    with only_run(workspace):
        params = _checked_params(workspace, settings)
        plan = make_plan(workspace, target)
        stale = [stage for stage in plan if stage.stale]
        for stage in plan:
            if stage.job and not stage.stale:
                clear_scratch(workspace, stage.job)  # Left by plain DVC, or by settings since given up.
                if stage.name == "ingest":
                    _check_split(params)
        if not stale:
            say(f"Nothing to do: all {len(plan)} stages are cached.")
        else:
            say(f"{len(stale)} stages to run, {len(plan) - len(stale)} cached, {params.runtime.jobs} at a time.")
            with prefect_server(workspace):
                from flows.experiment import RunFailed, run_flow  # Importing Prefect takes seconds.

                try:
                    run_flow(stale, Repro(workspace, len(stale)), params.runtime.jobs, lambda: _check_split(params))
                except RunFailed as failed:
                    sys.stderr.writelines(f"error: {line}\n" for line in str(failed).splitlines())
                    return 1
        if target == "report":
            say(results_table(read_json(Job("report").output / "summary.json")))
    return 0
