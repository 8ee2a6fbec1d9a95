"""The experiment's graph: every stage's name, axes, settings, inputs, devices and version.

A workspace's `dvc.yaml` is rendered from this, and the stages take their paths from it. It imports no torch.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any, Literal

from detection.detectors import KINDS
from tasks.arms import ARMS, BASELINE, arm_named
from tasks.arms.generated import Variant
from tasks.arms.outside import Outside
from tasks.params import Params

ARTIFACTS = Path("artifacts")
STAMP = ARTIFACTS / "stamp"
CONTENTS = ARTIFACTS / "contents"
"""Digests of the dataset's parts. A stage depends on the part that it reads, so a held-out label retrains nothing."""
HELD_OUT = Path("held_out.json")
AXES = ("detector", "arm", "budget", "draw", "seed")


@dataclass(frozen=True)
class Stage:
    """A kind of stage. In its strings, `{arm}` and `{detector}` are the job's."""

    version: int
    """Raise it when a change alters what the stage makes. Users' finished stages are then made again."""
    folder: str | None = None
    """Its outputs' folder under the arm's. With none, it has one output, which bears its name."""
    reads: tuple[str, ...] = ()
    """Its inputs, by the names in `Job.upstream`."""
    sections: tuple[str, ...] = ()
    """The settings that DVC watches for it."""
    stamps: tuple[str, ...] = ()
    """What DVC cannot watch: files outside the workspace, and settings that concern only some of its jobs."""
    gpus: Literal["none", "one", "processes"] = "none"


_OWN_STAGES = [arm for arm in ARMS.values() if arm.role != "baseline" and not arm.generator]
_DETECTOR = ("version-{detector}", "source-{detector}", "settings-equal", "settings-own-{detector}")
_TEST_TIME = ("settings-test-{detector}", "source-test-{detector}")

# In the order of urgency: of the stages that are ready, those at the head of the longest chains start first.
STAGES = {
    "stamp": Stage(1),
    "ingest": Stage(2, sections=("data",), stamps=("source-data",)),
    "source": Stage(1, "images", ("train", "val", "test"), (), ("source-arm-{arm}", "settings-source-{arm}")),
    "split": Stage(2, "data", ("train", "groups")),
    "add": Stage(1, "data", ("real", "source")),
    "trial": Stage(
        1,
        None,
        ("train", "val", "baseline"),
        ("rule", "augment"),
        (*_DETECTOR, "version-train", *_TEST_TIME),
        "one",
    ),
    "aim": Stage(1, "aim", ("real", "baseline"), gpus="one"),
    "encode": Stage(1, None, ("images",), (), ("source-generator", "settings-encode"), "one"),
    "finetune": Stage(
        1, "generator", ("real", "encode"), ("generator", "finetune"), ("source-generator",), "processes"
    ),
    "judge": Stage(
        1,
        None,
        ("train",),
        ("judge", "augment"),
        ("source-judge", "version-faster_rcnn", "settings-equal"),
        "processes",
    ),
    "check": Stage(
        1, "check", ("real", "generator"), ("augment", "layouts", "sampler"), ("settings-check", "source-check"), "one"
    ),
    "shortcuts": Stage(1, "shortcuts", ("real", "generator", "baseline"), ("augment", "layouts", "sampler"), (), "one"),
    "sample": Stage(1, "data", ("real", "generator"), ("augment", "layouts", "sampler"), (), "processes"),
    "audit": Stage(2, "data", ("real", "samples", "baseline"), (), ("settings-audit",), "one"),
    **{arm.name: Stage(arm.version, "data", ("real",), (arm.name,) * bool(arm.settings)) for arm in _OWN_STAGES},
    "train": Stage(
        1,
        "detector",
        ("real", "samples"),
        ("rule", "augment"),
        (_DETECTOR[0], "version-{arm}", *_DETECTOR[1:], "settings-mix-{arm}"),
        "processes",
    ),
    "oracle": Stage(1, None, ("held_out", "judge"), ("fidelity", "evaluate.split"), ("source-fidelity",), "one"),
    "fidelity": Stage(
        2,
        "fidelity",
        ("real", "held_out", "generator", "judge", "oracle"),
        ("fidelity", "sampler", "augment", "evaluate.split"),
        ("source-fidelity",),
        "one",
    ),
    "quality": Stage(
        1,
        "quality",
        ("real", "held_out", "source"),
        ("evaluate.split",),
        ("settings-quality", "source-fidelity"),
        "one",
    ),
    "evaluate": Stage(2, "scores", ("held_out", "detector"), ("evaluate.split",), _TEST_TIME, "one"),
    "choose": Stage(1, "choice", ("val", "detector"), (), ("version-evaluate", *_TEST_TIME), "one"),
    "report_arm": Stage(3, None, ("ingest", "arm"), ("budgets", "detectors", "draws", "seeds"), ("settings-report",)),
    "report": Stage(3, None, ("ingest", "arms"), ("arms", "rule", "verdict"), ("source-upgrades",)),
}
VERSIONS = {
    **{name: stage.version for name, stage in STAGES.items()},
    **{name: arm.version for name, arm in ARMS.items()},
    Outside.declared: Outside.version,
    **{name: kind.version for name, kind in KINDS.items()},
}
NESTED = {"sample": "shards", "add": "shards", "audit": "audit"}
"""`train` depends on the folder that holds both, so an audit is upstream of it exactly when there is one."""
GATHERS = ("report_arm", "report")
"""They read folders of other stages' outputs and take seconds, so they always start afresh."""


def declared_as(name: str, params: Params) -> str:
    """The key in `VERSIONS` of a stage, an arm or a detector. Those that the settings define share their kind's."""
    if name in VERSIONS:
        return name
    return params.kind_of(name).name if name in params.models else arm_named(name).declared


def _joined(*parts: object) -> str:
    return "-".join(str(part) for part in parts if part is not None)


@dataclass(frozen=True)
class Job:
    """One stage of an experiment. A generator that serves every budget has none.

    While `dvc.yaml` is rendered, an axis may hold DVC's placeholder, such as `${item.budget}`, in place of a value.
    """

    kind: str
    detector: str | None = None
    arm: str | None = None
    budget: int | None = None
    draw: int | None = None
    seed: int | None = None

    @property
    def stage(self) -> Stage:
        return STAGES[self.kind]

    @property
    def slug(self) -> str:
        return _joined(self.kind, self.detector, self.arm, self.budget, self.draw, self.seed)

    @property
    def command(self) -> str:
        options = (f" --{axis} {value}" for axis in AXES if (value := getattr(self, axis)) is not None)
        return f"geodiffusion stage {self.kind}{''.join(options)}"

    @property
    def output(self) -> Path:
        if not self.stage.folder:
            return ARTIFACTS / self.kind / (self.arm or "")
        home = ARTIFACTS / (self.arm or BASELINE.name) / self.stage.folder
        if self.kind in NESTED:
            return home / _joined(self.budget, self.draw) / NESTED[self.kind]
        if self.kind in ("aim", "shortcuts"):  # So that `sample`, which has no detector or seed, can name them.
            return home / _joined(self.budget, self.draw)
        return home / _joined(self.detector, self.budget, self.draw, self.seed)

    @property
    def record(self) -> Path:
        """What varies between equal runs, such as time, lies outside `output`, where it reruns nothing."""
        return ARTIFACTS / "records" / f"{self.slug}.json"

    @property
    def contents(self) -> Path | None:
        """For the stages that cut up the dataset: the digests of the parts."""
        return CONTENTS / self.slug if self.kind in ("ingest", "split") else None

    @property
    def sections(self) -> list[str]:
        """A variant's own values of the generator's sections are in a stamp."""
        return [key for key in self.stage.sections if not (self._is_variant and key in Variant.SECTIONS)]

    @property
    def _is_variant(self) -> bool:
        return bool(self.arm and arm_named(self.arm).is_variant and set(self.stage.sections) & set(Variant.SECTIONS))

    @property
    def stamps(self) -> list[Path]:
        names = (f"version-{self.kind}", *self.stage.stamps, *[f"settings-own-{self.kind}-{{arm}}"] * self._is_variant)
        return [STAMP / name.format(detector=self.detector, arm=self.arm) for name in names]

    def versions(self, params: Params) -> dict[str, int]:
        """The declared versions that its output depends on."""
        names = [path.name.removeprefix("version-") for path in self.stamps if path.name.startswith("version-")]
        return {name: VERSIONS[name] for name in (declared_as(each, params) for each in names)}

    @property
    def split(self) -> "Job":
        return Job("split", budget=self.budget, draw=self.draw)

    @property
    def extra_data(self) -> "Job":
        """The stage that makes what this job's arm adds to the budget."""
        arm = arm_named(self.arm)
        if arm.role == "baseline":
            return self.split
        kind = "sample" if arm.generator else "add" if arm.is_outside else arm.home
        return Job(kind, None, arm.home, self.budget, self.draw)

    @property
    def images_maker(self) -> "Job":
        """The stage whose output holds the images that this job's arm adds."""
        arm = arm_named(self.arm)
        return Job("source", arm=arm.home) if arm.is_outside else self.extra_data

    @property
    def added_images(self) -> Path:
        return self.images_maker.output

    @property
    def generator(self) -> "Job":
        arm = arm_named(self.arm)
        return Job("finetune", None, arm.home, self.budget if arm.generator == "budget" else None, self.draw)

    @property
    def audit(self) -> Path:
        return replace(self.extra_data, kind="audit").output

    @property
    def aim(self) -> Path:
        return Job("aim", budget=self.budget, draw=self.draw).output

    @property
    def check(self) -> "Job":
        """Of this job's generator. A run does not sample one before its check."""
        return replace(self.generator, kind="check")

    def inputs_from(self, optional: Sequence[str], first_budget: Any) -> dict[str, Path]:
        """What it reads of the `optional` stages. A generator that serves every budget is measured as the first
        budget samples it."""
        shortcuts = Job("shortcuts", None, self.arm, self.budget or first_budget, self.draw)
        paths = {"aim": self.aim} if self.kind == "sample" else {}
        paths |= {"shortcuts": shortcuts.output} if self.kind in ("sample", "fidelity") else {}
        return {name: path for name, path in paths.items() if name in optional}

    def optional_inputs(self, params: Params) -> dict[str, Path]:
        """The outputs that it reads only under some settings."""
        if self.kind == "train" and arm_named(self.arm).is_audited and params.audit.applied:
            return {"audit": self.audit}
        return (
            self.inputs_from(params.optional_stages, params.budgets[0]) if self.kind in ("sample", "fidelity") else {}
        )

    @property
    def urgency(self) -> int:
        """Of the stages that are ready, the lowest starts first."""
        return list(STAGES).index(self.kind)

    @property
    def waits_for_trial(self) -> bool:
        """The generator's stages do, and so do the trainings that are of no use without a competent baseline."""
        return self.kind in ("encode", "judge", "finetune") or (self.kind == "train" and self.arm != BASELINE.name)

    def upstream(self, name: str) -> "Job | None":
        """The job that makes an input. None for a folder of many jobs' outputs."""
        match name:
            case "ingest" | "train" | "val" | "test" | "images" | "groups" | "held_out":
                return Job("ingest")
            case "real":  # The budget's images, or all the training images if the job has no budget.
                return self.split if self.budget else Job("ingest")
            case "encode" | "judge" | "oracle":
                return Job(name)
            case "source":
                return Job("source", arm=self.arm)
            case "generator":
                return self.generator
            case "samples":
                return self.extra_data
            case "detector":
                return replace(self, kind="train")
            case "baseline":
                return replace(self, kind="train", arm=BASELINE.name)
        return None

    def watched(self, name: str, split: str) -> Path:
        """The path that DVC watches for an input. `split` is the held-out one that is scored."""
        parts = CONTENTS / "ingest"
        match name:
            case "train" | "val" | "test" | "images" | "groups":
                return parts / name
            case "held_out":
                return parts / split
            case "real":
                return CONTENTS / self.split.slug if self.budget else parts / "train"
            case "samples":
                data = ARTIFACTS / arm_named(self.arm).home / "data" / _joined(self.budget, self.draw)
                return data if self.kind == "train" else data / NESTED["sample"]
            case "arm":  # Depending on an arm's whole folder puts every stage that writes there upstream.
                return ARTIFACTS / str(self.arm)
            case "arms":
                return ARTIFACTS / "report_arm"
        job = self.upstream(name)
        assert job is not None
        return job.output

    @property
    def twin(self) -> "Job | None":
        """Two arms may be the same work, which is done once: at 100%, or if a variant leaves fine-tuning alone."""
        other = arm_named(self.arm).twin if self.arm and self.stage.folder else None
        if other and arm_named(self.arm).is_variant:
            return replace(self, arm=other) if self.kind == "finetune" else None
        if not other or self.budget not in (100, None):
            return None
        serves_all = ARMS[other].generator == "all" and self.kind in ("finetune", "check", "fidelity")
        return replace(self, arm=other, budget=None if serves_all else 100)


@dataclass(frozen=True)
class Entry:
    """One entry of `dvc.yaml`: a job for each cell of a matrix."""

    name: str
    job: Job
    """With placeholders on the matrix's axes."""
    matrix: Mapping[str, str | list[str]]
    """By axis, a key of the settings that lists its values, or the values."""


def _first(axis: str) -> str:
    return f"${{{axis}s[0]}}"


def _entry(name: str, kind: str, *axes: str, **fixed: Any) -> Entry:
    matrix: dict[str, str | list[str]] = {axis: fixed.pop(f"{axis}s", f"{axis}s") for axis in axes}
    cells: dict[str, Any] = {axis: f"${{item.{axis}}}" for axis in axes}
    return Entry(name, Job(kind, **cells, **fixed), matrix)


def entries(arm_names: Sequence[str], audit: bool, optional: Sequence[str]) -> Iterator[Entry]:
    """For an experiment with these arms. An audit's stages exist only while `audit.by` names a detector, and
    `optional` is what `Params.optional_stages` gives."""
    every = list(map(arm_named, arm_names))
    arms = [arm for arm in every if arm.percent is None]
    generated = [arm.name for arm in arms if arm.generator]
    first = {"detector": _first("detector"), "seed": _first("seed")}
    yield from (_entry(kind, kind) for kind in ("stamp", "ingest"))
    yield _entry("split", "split", "budget", "draw")
    if "trial" in optional:
        yield _entry("trial", "trial", **{axis: _first(axis) for axis in AXES if axis != "arm"})
    if "aim" in optional:
        yield _entry("aim", "aim", "budget", "draw", **first)
    if generated:
        yield from (_entry(kind, kind) for kind in ("encode", "judge", "oracle"))
    for arm in arms:
        if arm.generator:
            suffix = "" if arm.name == "subset" else f"_{arm.name}"
            axes = ["budget", "draw"] if arm.generator == "budget" else ["draw"]
            yield _entry(f"finetune{suffix}", "finetune", *axes, arm=arm.name)
            if "check" in optional:
                yield _entry(f"check{suffix}", "check", *axes, arm=arm.name)
            if "shortcuts" in optional:
                yield _entry(f"shortcuts{suffix}", "shortcuts", "budget", "draw", arm=arm.name, **first)
            yield _entry(f"sample{suffix}", "sample", "budget", "draw", arm=arm.name)
            yield _entry(f"fidelity{suffix}", "fidelity", *axes, arm=arm.name)
        elif arm in _OWN_STAGES:
            yield _entry(arm.name, arm.name, "budget", "draw", arm=arm.name)
    if outside := [arm.name for arm in arms if arm.is_outside]:
        yield from (_entry(kind, kind, "arm", arms=outside) for kind in ("source", "quality"))
        yield _entry("add", "add", "arm", "budget", "draw", arms=outside)
    if audit and (audited := [arm.name for arm in arms if arm.is_audited]):
        yield _entry("audit", "audit", *AXES[:4], detectors="audit.by", arms=audited, seed=_first("seed"))
    yield from (_entry(kind, kind, *AXES) for kind in ("train", "evaluate"))
    if "choose" in optional:
        yield _entry("choose", "choose", *AXES, arms=[arm.name for arm in every if arm.adds_images])
    yield _entry("report_arm", "report_arm", "arm")
    for arm in (arm for arm in every if arm.percent is not None):
        for kind in ("train", "evaluate"):
            yield _entry(f"{kind}_{arm.name}", kind, "detector", "budget", "draw", "seed", arm=arm.name)
        yield _entry(f"report_{arm.name}", "report_arm", arm=arm.name)
    yield _entry("report", "report")


def jobs(params: Params) -> dict[str, Job]:
    """Every job of an experiment, by the name that DVC gives it, in an order in which they can run."""
    found = {}
    for entry in entries(params.compared_arms, audit=True, optional=params.optional_stages):
        values = [params.at(key) if isinstance(key, str) else key for key in entry.matrix.values()]
        for cell in product(*values):
            axes: dict[str, Any] = dict(zip(entry.matrix, cell, strict=True))
            axes |= {axis: getattr(params, f"{axis}s")[0] for axis in AXES if getattr(entry.job, axis) == _first(axis)}
            name = f"{entry.name}@{_joined(*cell)}" if cell else entry.name
            found[name] = replace(entry.job, **axes)

    def place(job: Job) -> float:
        is_baseline = job.kind == "train" and job.arm == BASELINE.name
        return list(STAGES).index("split") + 0.5 if is_baseline else job.urgency

    return dict(sorted(found.items(), key=lambda item: place(item[1])))
