"""What a stage is handed."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from detection.data.files import read_json
from detection.data.shards import Shards
from tasks.jobs import Job
from tasks.params import Params

Summary = dict[str, Any]


@dataclass(frozen=True)
class Work:
    job: Job
    params: Params
    """Only the sections that DVC watches for this stage, and `runtime`. Reading another is an error."""
    workspace: Path
    out: Path
    """Becomes the stage's output. What an interrupted run left in it is whole, and may be kept."""
    checkpoint: Path
    """A file that outlives an interruption, and is not published."""

    def input(self, name: str) -> Path:
        return self.job.inputs[name]

    def summary_of(self, name: str) -> Summary:
        return read_json(self.input(name) / "summary.json")

    def real(self) -> Shards:
        """The real images that this job may learn from: its budget's, or all the training images if it has none."""
        ids = read_json(self.input("split") / "ids.json") if self.job.budget else None
        return Shards(self.input("ingest"), "train", ids)

    def located(self, weights: str) -> str:
        """A path relative to the workspace, made absolute; a Hugging Face name, unchanged."""
        return str(self.workspace / weights) if (self.workspace / weights).exists() else weights
