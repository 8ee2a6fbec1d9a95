"""What a stage is handed."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from detection.base.files import read_json
from detection.data.shards import Shards
from tasks.engine.sources import located
from tasks.graph import Job
from tasks.params import Params

Summary = dict[str, Any]


@dataclass(frozen=True)
class StageContext:
    job: Job
    params: Params
    """Only the sections that DVC watches for this stage, and `runtime`. Reading another is an error."""
    workspace: Path
    out: Path
    """Becomes the stage's output. What an interrupted run left in it is whole, and may be kept."""
    checkpoints: Path
    """A folder that outlives an interruption, and is not published."""

    def input(self, name: str) -> Path:
        return self.job.inputs[name]

    def summary_of(self, name: str) -> Summary:
        return read_json(self.input(name) / "summary.json")

    def real(self) -> Shards:
        """The real images that this job may learn from: its budget's, or all the training images if it has none."""
        ids = read_json(self.input("split") / "ids.json") if self.job.budget else None
        return Shards(self.input("ingest"), "train", ids)

    def located(self, name: str) -> str:
        return located(name, self.workspace)


def context_for(job: Job, params: Params, workspace: Path, scratch: Path) -> StageContext:
    names = {"runtime", *(key.split(".")[0] for key in job.settings)}
    names |= {"mix", "audit"} if job.kind == "train" else set()  # DVC watches these through a stamp.
    watched = Params.model_construct(**{name: getattr(params, name) for name in names})
    return StageContext(job, watched, workspace, scratch / "out", scratch / "checkpoints")
