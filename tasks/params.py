"""`params.yaml`, typed and checked."""

import difflib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationError, field_validator, model_validator
from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.error import MarkedYAMLError

from detection.data.errors import InputError
from detection.data.settings import Augment, Count, Data, Natural, Rule, Settings
from detection.settings import BoxSampling, DiffusionDetSettings, FasterRCNNSettings
from geodiffusion.settings import Finetune, GeneratorSettings, Layouts, Sampler
from tasks.runtime import Runtime

MOST_TRAININGS = 2000


class Evaluate(Settings):
    split: Literal["val", "test"]
    diffusiondet: BoxSampling


class Fidelity(Settings):
    images: Count | None
    """A seeded sample of this many layouts; null takes them all."""


class Params(Settings):
    data: Data
    budgets: tuple[Annotated[int, Field(strict=True, ge=1, le=100)], ...]
    arms: tuple[Literal["real", "subset", "full"], ...]
    detectors: tuple[Literal["faster_rcnn", "diffusiondet"], ...]
    draws: tuple[Natural, ...]
    seeds: tuple[Natural, ...]
    rule: Rule
    augment: Augment
    generator: GeneratorSettings
    finetune: Finetune
    layouts: Layouts
    sampler: Sampler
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
        if self.generator.base is None and self.sampler.name == "plms":
            raise ValueError("sampler.name: plms needs a generator.base; use ddim or dpm")
        trainings = len(self.budgets) * len(self.arms) * len(self.detectors) * len(self.draws) * len(self.seeds)
        if trainings > MOST_TRAININGS:
            raise ValueError(
                f"budgets, arms, detectors, draws and seeds make {trainings} trainings: over {MOST_TRAININGS}"
            )
        return self

    def at(self, key: str) -> Any:
        """The value of a dotted key, as plain data."""
        value: Any = self.model_dump(mode="json")
        for part in key.split("."):
            value = value[part]
        return value


def read_yaml(path: Path, yaml: YAML | None = None) -> Any:
    """As DVC reads it: YAML 1.2, where `1e-4` is a number."""
    try:
        return (yaml or YAML(typ="safe", pure=True)).load(path.read_text("utf-8-sig"))
    except MarkedYAMLError as error:
        raise InputError(f"{path.name}, line {error.problem_mark.line + 1}: {error.problem}") from None
    except (YAMLError, ValueError, RecursionError):
        raise InputError(f"{path.name} is not YAML in UTF-8") from None


def _known_keys(location: tuple[Any, ...]) -> list[str]:
    section: Any = Params
    for name in location:
        section = section.model_fields[name].annotation
    return list(section.model_fields)


def _explain(error: Any) -> str:
    key = ".".join(part for part in error["loc"] if isinstance(part, str))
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
    return parse_params(read_yaml(folder / "params.yaml"))
