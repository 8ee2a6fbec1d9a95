"""What a stage is handed."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from detection.base.files import read_json
from detection.data.shards import Shards
from tasks.engine.sources import located
from tasks.engine.stamps import settings_read
from tasks.graph import GATHERS, Job
from tasks.params import Params

Summary = dict[str, Any]


class _Watched:
    """The sections that are watched for a stage. Reading another would let a changed setting pass for cached."""

    def __init__(self, params: Params, names: set[str]) -> None:
        self._params = params
        self._names = names

    def __getattr__(self, name: str) -> Any:
        if name in Params.model_fields and name not in self._names:
            raise AttributeError(f"this stage reads {name}, which tasks/graph.py does not list for it")
        return getattr(self._params, name)


@dataclass(frozen=True)
class StageContext:
    job: Job
    params: Params
    """Only the sections that are watched for this stage, and `runtime`, as its arm sees them."""
    workspace: Path
    out: Path
    """Becomes the stage's output. What an interrupted run left in it is whole, and may be kept."""
    checkpoints: Path
    """A folder that outlives an interruption, and is not published."""
    unwatched: Params
    """Every section, for what may stop the stage but never changes what it makes."""

    def input(self, name: str) -> Path:
        assert name in self.job.stage.reads, f"this stage reads {name}, which tasks/graph.py does not list for it"
        maker = self.job.upstream(name)
        return maker.output if maker else self.job.watched(name, "")

    def summary_of(self, name: str) -> Summary:
        return read_json(self.input(name) / "summary.json")

    def real(self) -> Shards:
        """The real images that this job may learn from: its budget's, or all the training images if it has none."""
        ids = read_json(self.input("real") / "ids.json") if self.job.budget else None
        return Shards(Job("ingest").output, "train", ids)

    def held_out(self) -> Shards:
        """The images that are scored."""
        return Shards.scored(self.input("held_out"), self.params.evaluate.split)

    def located(self, name: str) -> str:
        return located(name, self.workspace)


def context_for(job: Job, params: Params, workspace: Path, scratch: Path) -> StageContext:
    read = settings_read(job, params)
    own = params if job.kind in GATHERS else params.for_arm(job.arm)
    watched: Any = _Watched(own, {"runtime", *(key.split(".")[0] for key in read)})
    return StageContext(job, watched, workspace, scratch / "out", scratch / "checkpoints", params)
