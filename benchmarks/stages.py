"""Run the real stages in this process, in a workspace that lasts for one benchmark."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from detection.base.files import read_json
from flows.environment import prepare_environment
from flows.workspace.params_file import edited, parse_setting
from flows.workspace.presets import preset_text
from tasks.engine.context import Summary
from tasks.engine.execute import execute
from tasks.engine.stamps import write_stamps
from tasks.graph import Job
from tasks.params import Params, load_params

SPLIT = Job("split", budget=100, draw=0)
FINETUNE = Job("finetune", None, "subset", 100, 0)
TO_A_GENERATOR = (Job("ingest"), Job("encode"), SPLIT, FINETUNE)
PLAIN = [
    "equal={zoom: [1.0, 1.0], colour: 0.0, mosaic: 0.0, average: false, hide_unlabelled: false}",
    "runtime.precision=fp32",
]
"""The small models only measure something else here, so they train plainly, and alike on every CPU."""


def change(*settings: str) -> Params:
    text, params = edited(Path("params.yaml"), list(map(parse_setting, settings)))
    Path("params.yaml").write_text(text)
    return params


@contextlib.contextmanager
def workspace(*settings: str, preset: str = "small") -> Iterator[Params]:
    prepare_environment()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(tempfile.mkdtemp(dir=scratch)):
        Path("params.yaml").write_text(preset_text(preset))
        yield change("check.features=null", *(PLAIN if preset == "small" else ()), *settings)


def run(*jobs: Job) -> Summary:
    """The last job's summary."""
    write_stamps(load_params(Path()), Path.cwd())
    for job in jobs:
        execute(job, Path.cwd())
    return read_json(jobs[-1].output / "summary.json")
