"""Each stage of `dvc.yaml` as a job: what it reads, and where it writes. A test holds the two equal."""

from dataclasses import dataclass, replace
from pathlib import Path

ARTIFACTS = Path("artifacts")
STAMP = ARTIFACTS / "stamp"

SETTINGS_READ = {
    "ingest": ["data"],
    "encode": ["generator.base", "generator.size"],
    "split": [],
    "finetune": ["generator", "finetune"],
    "sample": ["augment", "layouts", "sampler"],
    "train": ["{detector}", "rule", "augment"],
    "evaluate": ["evaluate"],
    "judge": ["judge", "augment"],
    "fidelity": ["fidelity", "sampler", "evaluate.split"],
    "report_arm": ["budgets", "detectors", "draws", "seeds"],
    "report": ["arms", "rule"],
}
SOURCES_READ = {
    "ingest": "data",
    "encode": "generator",
    "finetune": "generator",
    "train": "{detector}",
    "judge": "judge",
}
FOLDERS = {
    "split": "data",
    "sample": "data",
    "finetune": "generator",
    "fidelity": "fidelity",
    "train": "detector",
    "evaluate": "scores",
}


@dataclass(frozen=True)
class Job:
    """The `full` arm's generator serves every budget, so its `finetune` and `fidelity` have none."""

    kind: str
    detector: str | None = None
    arm: str | None = None
    budget: int | None = None
    draw: int | None = None
    seed: int | None = None

    @property
    def slug(self) -> str:
        return _joined(self.kind, self.detector, self.arm, self.budget, self.draw, self.seed)

    @property
    def output(self) -> Path:
        if self.kind in FOLDERS:
            name = _joined(self.detector, self.budget, self.draw, self.seed)
            return ARTIFACTS / (self.arm or "real") / FOLDERS[self.kind] / name
        return ARTIFACTS / self.kind / (self.arm or "")

    @property
    def record(self) -> Path:
        """What varies between equal runs, such as time, lies outside `output`, where it reruns nothing."""
        return ARTIFACTS / "records" / f"{self.slug}.json"

    @property
    def settings(self) -> list[str]:
        return [key.format(detector=self.detector) for key in SETTINGS_READ[self.kind]]

    @property
    def stamps(self) -> list[Path]:
        source = SOURCES_READ.get(self.kind, "").format(detector=self.detector)
        return [STAMP / f"code-{self.kind}", *([STAMP / f"source-{source}"] if source else [])]

    @property
    def inputs(self) -> dict[str, Path]:
        split = Job("split", budget=self.budget, draw=self.draw).output
        generator = Job("finetune", None, self.arm, self.budget if self.arm == "subset" else None, self.draw).output
        samples = Job("sample", None, self.arm, self.budget, self.draw).output
        ingest = {"ingest": ARTIFACTS / "ingest"}
        budget = {**ingest, "split": split} if self.budget else ingest
        return {
            "ingest": {},
            "encode": ingest,
            "split": ingest,
            "judge": ingest,
            "finetune": {**budget, "encode": ARTIFACTS / "encode"},
            "sample": {**budget, "generator": generator},
            "train": budget if self.arm == "real" else {**budget, "samples": samples},
            "evaluate": {**ingest, "detector": replace(self, kind="train").output},
            "fidelity": {**ingest, "generator": generator, "judge": ARTIFACTS / "judge"},
            "report_arm": {**ingest, "arm": ARTIFACTS / str(self.arm)},
            "report": {**ingest, "arms": ARTIFACTS / "report_arm"},
        }[self.kind]

    @property
    def twin(self) -> "Job | None":
        """At 100%, `subset` and `full` are the same work, which is done once."""
        if self.kind not in FOLDERS or self.arm not in ("subset", "full") or self.budget not in (100, None):
            return None
        if self.arm == "full":
            return replace(self, arm="subset", budget=100)
        return replace(self, arm="full", budget=None if self.kind in ("finetune", "fidelity") else 100)


def _joined(*parts: object) -> str:
    return "-".join(str(part) for part in parts if part is not None)
