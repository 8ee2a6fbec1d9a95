"""`params.yaml`, typed and checked."""

import difflib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationError, field_validator, model_validator

from detection.base.documents import MAX_YAML_BYTES, load_text, parse_yaml
from detection.base.errors import InputError
from detection.data.settings import (
    Augment,
    Blend,
    Count,
    Data,
    Extras,
    Fraction,
    Natural,
    Placing,
    Rule,
    Settings,
    Size,
)
from detection.detectors.settings import BoxSampling, DiffusionDetSettings, FasterRCNNSettings
from geodiffusion.settings import Finetune, GeneratorSettings, Layouts, Sampler
from tasks.engine.runtime import Runtime

MAX_TRAININGS = 2000
Arm = Literal["real", "subset", "full", "paste", "repeat"]
DetectorName = Literal["faster_rcnn", "diffusiondet"]
Percent = Annotated[int, Field(strict=True, ge=1, le=100)]


class Evaluate(Settings):
    split: Literal["val", "test"]
    diffusiondet: BoxSampling


class Fidelity(Settings):
    images: Count | None
    """A seeded sample of this many layouts; null takes them all."""
    min_area: Fraction = 0.0
    """Smaller boxes are not asked for, and are ignored on both sides."""
    boxes: tuple[Count, Count] | None = None
    """Use only layouts with this many boxes, from the least to the most, once small ones are left out."""
    moved: bool = True
    """Also score flipped and shifted layouts."""
    inception: str | None = None
    """`standard` gives FID. A timm repository gives a distance that is not FID."""
    dinov2: str | None = None
    dinov2_side: Annotated[Count, Field(multiple_of=14)] = 224


class Audit(Settings):
    by: Annotated[tuple[DetectorName, ...], Field(max_length=1)] = ()
    """The detector whose real-only run checks the synthetic labels. An empty list is no audit."""
    action: Literal["report", "drop", "ignore"] = "ignore"
    seen: Fraction = 0.3
    """A box was drawn if the auditor gives it this score."""
    sure: Fraction = 0.8
    """An object was not asked for if the auditor gives it this score where no box is."""

    @model_validator(mode="after")
    def _has_an_auditor(self) -> Self:
        if not self.by:
            self.refuse_changed("action", "seen", "sure", because="`by` names no detector")
        return self

    @property
    def applied(self) -> str | None:
        """The action, if it changes what a detector sees."""
        return self.action if self.by and self.action != "report" else None


class Paste(Extras):
    size: Size
    placing: Placing = Placing(added=3)


class Repeat(Settings):
    threshold: Annotated[Fraction, Field(gt=0)] = 0.1
    """Images are repeated if they hold a class that is in less than this share of them."""


class Verdict(Settings):
    """The headline: the one comparison that is not corrected for being among many."""

    detector: DetectorName = "faster_rcnn"
    arm: Literal["subset", "full", "paste", "repeat"] = "subset"
    budget: Literal["smallest"] | Percent = "smallest"
    published: Literal["nuimages", "coco"] | None = None
    """Show the paper's figures for this dataset in the report."""


class Params(Settings):
    data: Data
    budgets: tuple[Percent, ...]
    arms: tuple[Arm, ...]
    detectors: tuple[DetectorName, ...]
    draws: tuple[Natural, ...]
    seeds: tuple[Natural, ...]
    rule: Rule
    verdict: Verdict
    augment: Augment
    generator: GeneratorSettings
    finetune: Finetune
    layouts: Layouts
    sampler: Sampler
    audit: Audit
    mix: Blend
    paste: Paste
    repeat: Repeat
    faster_rcnn: FasterRCNNSettings
    diffusiondet: DiffusionDetSettings
    judge: FasterRCNNSettings
    evaluate: Evaluate
    fidelity: Fidelity
    runtime: Runtime

    @field_validator("budgets", "arms", "detectors", "draws", "seeds")
    @classmethod
    def _each_once(cls, values: tuple[Any, ...]) -> tuple[Any, ...]:
        if not values or len(set(values)) < len(values):
            raise ValueError("list at least one, and each only once")
        return values

    @model_validator(mode="after")
    def _sections_agree(self) -> Self:
        generator, restage = self.generator, self.layouts.restage
        small = not (generator.base or generator.released)
        if small and self.finetune.tune != "all":
            raise ValueError(f"finetune.tune: {self.finetune.tune} needs a generator.base to start from")
        if generator.released and "subset" in self.arms:
            raise ValueError("generator.released has seen all the data: list the arm full in place of subset")
        if (restage.night or restage.rain) and not (generator.weather or generator.released):
            raise ValueError("layouts.restage needs generator.weather: true")
        if self.fidelity.boxes and self.fidelity.boxes[0] > self.fidelity.boxes[1]:
            raise ValueError("fidelity.boxes: give the least first")
        if self.audit.by and ("real" not in self.arms or self.audit.by[0] not in self.detectors):
            raise ValueError(f"audit.by needs the arm real, and {self.audit.by[0]} among the detectors")
        trainings = len(self.budgets) * len(self.arms) * len(self.detectors) * len(self.draws) * len(self.seeds)
        if trainings > MAX_TRAININGS:
            raise ValueError(
                f"budgets, arms, detectors, draws and seeds make {trainings} trainings: over {MAX_TRAININGS}"
            )
        return self

    def at(self, key: str) -> Any:
        """The value of a dotted key, as plain data."""
        value: Any = self.model_dump(mode="json")
        for part in key.split("."):
            value = value[part]
        return value


def _known_keys(location: tuple[Any, ...]) -> list[str]:
    section: Any = Params
    for name in location:
        section = section.model_fields[name].annotation
    return list(section.model_fields)


def _explain(error: Any) -> str:
    key = ".".join(
        part
        for part in error["loc"]
        if isinstance(part, str)
        and part.isidentifier()
        or part == error["loc"][-1]
        and error["type"] == "extra_forbidden"
    )
    message = error["msg"].removeprefix("Value error, ").replace("Tuple", "List").replace("tuple", "list")
    match error["type"]:
        case "extra_forbidden":
            close = difflib.get_close_matches(error["loc"][-1], _known_keys(error["loc"][:-1]), n=1)
            return f"unknown key {key}" + (f" (did you mean {close[0]}?)" if close else "")
        case "missing":
            return f"{key} is missing" if isinstance(error["loc"][-1], str) else f"{key} has too few values"
        case "value_error":
            return f"{key}: {message}" if key else message
        case "model_type":
            return f"{key or 'the file'} must be a section of keys and values"
        case "tuple_type":
            return f"{key} must be a list in square brackets, not {error['input']!r:.60}"
    return f"{key}: {message.removeprefix('Input ')}, not {error['input']!r:.60}"


def parse_params(raw: Any) -> Params:
    try:
        return Params.model_validate(raw)
    except ValidationError as invalid:
        # A misspelt key is also a missing one, and the misspelling says more.
        first = min(invalid.errors(), key=lambda error: error["type"] != "extra_forbidden")
        raise InputError(f"params.yaml: {_explain(first)}") from None


def load_params(folder: Path) -> Params:
    return parse_params(parse_yaml(load_text(folder / "params.yaml", MAX_YAML_BYTES), "params.yaml"))
