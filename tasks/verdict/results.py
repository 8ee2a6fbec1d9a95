"""The typed results that pass from `evaluate` and `fidelity`, through `report_arm`, to the report. AP is in points."""

from typing import Any

from pydantic import BaseModel, ConfigDict

BY_CLASS = "by_class.npy"
"""In an `evaluate` stage's output: what `scores_by_class` gives."""


class _Row(BaseModel):
    model_config = ConfigDict(frozen=True)


class ClassScore(_Row):
    AP: float | None
    instances: int


class Slice(_Row):
    """The held-out images that share a view, a time of day or a weather."""

    mAP: float | None
    images: int


class Scores(_Row):
    """One detector on the held-out images. What has no ground truth is None."""

    model_config = ConfigDict(extra="allow")  # The recalls, whose names depend on the protocol.

    split: str
    mAP: float
    AP50: float
    AP75: float
    AP_small: float | None
    AP_medium: float | None
    AP_large: float | None
    AP_rare: float | None = None
    AP_common: float | None = None
    AP_frequent: float | None = None
    protocol: str
    images: int
    classes_scored: int
    classes: dict[str, ClassScore]
    conditions: dict[str, Slice]
    notes: dict[str, int] = {}
    halfway: dict[str, ClassScore] | None = None
    """By class, with the weights from halfway through training."""


class Measured(_Row):
    """One detector's score on what the verdicts compare."""

    metric: str
    classes: list[str]
    by_choice: bool
    """The settings named the classes."""
    scarce: list[str]
    """The classes with too few held-out boxes, whether or not they are among `classes`."""
    score: float
    groups: int
    resampled: list[float | None]
    """On each bootstrap sample of the held-out groups. The samples are the same for every detector."""


class Run(_Row):
    """One trained detector."""

    detector: str
    model: str
    """What it is called: an mmdet config may build any architecture."""
    arm: str
    budget: int
    draw: int
    seed: int
    real_images: int
    synthetic_images: int
    steps: int
    batch: int
    settings: dict[str, Any]
    conduct: dict[str, Any]
    """What it really did, as it and its stages wrote it down. Compared arms must agree in all of it."""
    generator_seconds: float
    objection: str = ""
    """Why what its arm added cannot be judged by its score: the generator failed, or had seen held-out images."""
    doubt: str = ""
    """Sentences on what a warm start or a source may have seen."""
    scores: Scores
    measured: Measured
    is_command: bool = False
    share: float | None = None
    """That of the extra images in what it saw, if the settings state one."""
    choosing: Measured | None = None
    """Where shares are compared: its score on the images that choose among them,"""
    confirming: Measured | None = None
    """and on the others, on which the chosen share is reported."""


class Distance(_Row):
    """A Fréchet distance, with all that another must share to be compared with it."""

    metric: str
    value: float | None
    real: float | None = None
    """The same distance for as many real training images, or for all if there are fewer."""
    real_images: int | None = None
    weights: str
    images: int
    resized_to: int
    network_sees: int
    image_format: str


class Copying(_Row):
    likeness: float
    copies: float


class QualityResult(_Row):
    """One source's images, or one generator's."""

    arm: str
    budget: int | None = None
    draw: int | None = None
    split: str
    images: int
    distances: list[Distance]
    copying: dict[str, Copying]


class FidelityResult(QualityResult):
    """One generator."""

    budget: int
    draw: int
    sampler: dict[str, Any]
    released: str | None
    oracle_mAP: float | None
    generated_mAP: float | None
    oracle_AP50: float | None
    generated_AP50: float | None
    flipped_mAP: float | None
    shifted_mAP: float | None


class Recognised(_Row):
    objects: int
    recognisable: float
    in_place: float


class Checked(_Row):
    """A side is None if it had no objects, or there were too few real ones to learn from."""

    real: Recognised | None
    generated: Recognised | None


class CheckResult(Checked):
    arm: str
    budget: int
    draw: int
    problem: str
    jpeg: str | None
    """Its pictures, in base 64. Of generators that passed, only the first draw's are kept."""


class RealPixels(_Row):
    """Of the images that an arm adds to one budget."""

    arm: str
    budget: int
    share: float | None
    sources: float


class AuditResult(_Row):
    arm: str
    budget: int
    draw: int
    action: str
    rates: dict[str, float]
    rates_on_real: dict[str, float]


class Dropped(_Row):
    stage: str
    what: str
    count: int


class Gallery(_Row):
    arm: str
    budget: int | None
    pairs: list[dict[str, Any]]
    """Pictures, as the page's template takes them."""
    notes: dict[str, int] = {}


class Results(BaseModel):
    """Of one arm, or of all."""

    runs: list[Run] = []
    fidelity: list[FidelityResult] = []
    quality: list[QualityResult] = []
    checks: list[CheckResult] = []
    real_pixels: list[RealPixels] = []
    audits: list[AuditResult] = []
    dropped: list[Dropped] = []
    galleries: list[Gallery] = []

    def __add__(self, other: "Results") -> "Results":
        return Results(**{name: getattr(self, name) + getattr(other, name) for name in Results.model_fields})
