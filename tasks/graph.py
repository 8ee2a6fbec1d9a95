"""Each stage of `dvc.yaml` as a job: what it reads, and where it writes. A test holds the two equal."""

from dataclasses import dataclass, replace
from pathlib import Path

ARTIFACTS = Path("artifacts")
STAMP = ARTIFACTS / "stamp"
HELD_OUT = Path("held_out.json")
ARMS = ("real", "subset", "full", "paste", "repeat")
GENERATED = ("subset", "full")

SETTINGS_READ = {
    "ingest": ["data"],
    "encode": ["generator.base", "generator.released", "generator.size"],
    "split": [],
    "finetune": ["generator", "finetune"],
    "sample": ["augment", "layouts", "sampler"],
    "audit": ["audit.seen", "audit.sure"],
    "paste": ["paste"],
    "repeat": ["repeat"],
    "train": ["{detector}", "rule", "augment"],
    "evaluate": ["evaluate"],
    "judge": ["judge", "augment"],
    "fidelity": ["fidelity", "sampler", "augment", "evaluate.split"],
    "report_arm": ["budgets", "detectors", "draws", "seeds", "audit"],
    "report": ["arms", "rule", "verdict"],
}
SOURCES_READ = {
    "ingest": "data",
    "encode": "generator",
    "finetune": "generator",
    "train": "{detector}",
    "judge": "judge",
    "fidelity": "fidelity",
}
FOLDERS = {
    **dict.fromkeys(("split", "sample", "audit", "paste", "repeat"), "data"),
    "finetune": "generator",
    "fidelity": "fidelity",
    "train": "detector",
    "evaluate": "scores",
}
NESTED = {"sample": "shards", "audit": "audit"}
"""`train` depends on the folder that holds both, so an audit is upstream of it exactly when there is one."""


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
        if self.kind not in FOLDERS:
            return ARTIFACTS / self.kind / (self.arm or "")
        home = ARTIFACTS / (self.arm or "real") / FOLDERS[self.kind]
        if self.kind in NESTED:
            return home / _joined(self.budget, self.draw) / NESTED[self.kind]
        return home / _joined(self.detector, self.budget, self.draw, self.seed)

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
        names = [f"code-{self.kind}", source and f"source-{source}", self.kind == "train" and f"mix-{self.arm}"]
        return [STAMP / name for name in names if name]

    @property
    def extra_data(self) -> "Job":
        """The stage that makes what this job's arm adds to the budget."""
        kind = "sample" if self.arm in GENERATED else str(self.arm)
        return Job(kind, None, self.arm, self.budget, self.draw)

    @property
    def generator(self) -> "Job":
        return Job("finetune", None, self.arm, self.budget if self.arm == "subset" else None, self.draw)

    @property
    def audit(self) -> Path:
        return replace(self, kind="audit").output

    @property
    def upstream(self) -> dict[str, "Job"]:
        """The jobs whose outputs it reads, by the names that the stage knows them by."""
        if self.kind == "ingest":
            return {}
        ingest = {"ingest": Job("ingest")}
        budget = {**ingest, "split": Job("split", budget=self.budget, draw=self.draw)} if self.budget else ingest
        samples, generator = {"samples": self.extra_data}, {"generator": self.generator}
        return {
            **dict.fromkeys(("encode", "split", "judge", "report_arm", "report"), ingest),
            **dict.fromkeys(("paste", "repeat"), budget),
            "finetune": {**budget, "encode": Job("encode")},
            "sample": {**budget, **generator},
            "audit": {**budget, **samples, "auditor": replace(self, kind="train", arm="real")},
            "train": budget if self.arm == "real" else {**budget, **samples},
            "evaluate": {**ingest, "detector": replace(self, kind="train")},
            "fidelity": {**budget, **generator, "judge": Job("judge")},
        }[self.kind]

    @property
    def inputs(self) -> dict[str, Path]:
        folders = {"report_arm": {"arm": ARTIFACTS / str(self.arm)}, "report": {"arms": ARTIFACTS / "report_arm"}}
        return {name: job.output for name, job in self.upstream.items()} | folders.get(self.kind, {})

    @property
    def twin(self) -> "Job | None":
        """At 100%, `subset` and `full` are the same work, which is done once."""
        if self.kind not in FOLDERS or self.arm not in GENERATED or self.budget not in (100, None):
            return None
        if self.arm == "full":
            return replace(self, arm="subset", budget=100)
        return replace(self, arm="full", budget=None if self.kind in ("finetune", "fidelity") else 100)


def _joined(*parts: object) -> str:
    return "-".join(str(part) for part in parts if part is not None)
