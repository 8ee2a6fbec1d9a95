"""A detector that a user's own commands train and run. `tasks/training/command.py` calls them."""

import shutil
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, NoReturn, Self

from pydantic import Field, field_validator, model_validator

from detection.base.errors import InputError
from detection.data.settings import Length, Natural
from detection.detectors.kind import DetectorKind, Locate, TrainedSettings, following_length

PLACEHOLDERS = {"train": ("data", "model", "seed", "steps", "batch"), "predict": ("model", "images", "out")}
NEEDED = {"train": ("data", "model"), "predict": ("images", "out")}
AT_TEST_TIME = {"predict", "box_format", "box_units", "first_class"}
"""Changing these retrains nothing."""
Words = Annotated[tuple[str, ...], Field(min_length=1)]


class CommandSettings(Length):
    """Any trainer. Each command is a list of arguments, and runs in the workspace with no shell."""

    format: Literal["yolo", "coco", "voc"]
    """How `{data}` is exported."""
    train: Words
    """It learns from the folder `{data}`, and fills the folder `{model}`. It should use `{seed}`, `{steps}` and
    `{batch}`."""
    predict: Words
    """It runs `{model}` on the folder `{images}`, and writes COCO results, with `file_name`, to the file `{out}`."""
    val_percent: Annotated[Natural, Field(le=50)] = 10
    """How much of the budget becomes the `val` split of `{data}`. With 0, all of it is trained on."""
    watch: tuple[str, ...] = ()
    """More files or folders that training depends on. Files that the commands name are watched already."""
    resumes: bool = False
    """After an interruption, `train` carries on from what it left in `{model}`. Otherwise that folder is emptied."""
    box_format: Literal["xywh", "xyxy", "cxcywh"] | None = None
    """What the numbers of a result's box mean. Null is COCO's `xywh`, unless the labels show otherwise."""
    box_units: Literal["pixels", "fractions", "percent"] | None = None
    """The units of those numbers."""
    first_class: Annotated[int, Field(strict=True)] | Literal["ids"] | None = None
    """If results number the classes by their place, the first one's number. Null or `ids` takes the export's ids."""

    @field_validator("train", "predict", mode="before")
    @classmethod
    def _words_are_text(cls, words: Any) -> Any:
        if isinstance(words, str):
            raise ValueError('no shell reads it, so give a list, such as [python, train.py, "{data}", "{model}"]')
        if not isinstance(words, list):
            return words
        if bare := next((word for word in words if isinstance(word, dict) and len(word) == 1), None):
            raise ValueError(f'put "{{{next(iter(bare))}}}" in quotes, as YAML reads braces as a section')
        return [str(word) if type(word) in (int, float) else word for word in words]

    @model_validator(mode="after")
    def _has_its_placeholders(self) -> Self:
        for key, own in PLACEHOLDERS.items():
            line = " ".join(getattr(self, key))
            for name in dict.fromkeys(name for names in PLACEHOLDERS.values() for name in names):
                if f"{{{name}}}" in line and name not in own:
                    raise ValueError(f"{key} cannot be given {{{name}}}")
                if f"{{{name}}}" not in line and name in NEEDED[key]:
                    raise ValueError(f"{key} needs {{{name}}} among its arguments")
        return self

    @property
    def length(self) -> Length:
        return self


class _Kind(DetectorKind):
    name = "command"
    title = "a command"
    version = 1
    settings = CommandSettings
    weight_keys = ()
    is_command = True

    def completed(self, stated: Mapping[str, Any], usual: TrainedSettings | None) -> dict[str, Any]:
        return following_length(stated, usual.train if usual else None)

    def build(self, settings: Any, class_names: Sequence[str], blueprint: Mapping[str, Any]) -> NoReturn:
        raise InputError("this detector was trained by a command: run your own program on its folder `model`")

    def check(self, settings: CommandSettings, locate: Locate) -> None:
        for key in PLACEHOLDERS:
            program = getattr(settings, key)[0]
            if not shutil.which(locate(program) if "/" in program else program):
                raise InputError(f"{key}: there is no program {program!r} that can be run")

    def model_name(self, blueprint: Mapping[str, Any]) -> str:
        return str(blueprint["name"])


KIND = _Kind()
