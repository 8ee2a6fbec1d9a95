"""The authors' checkpoints: a Stable Diffusion folder with location tokens, and a `generation_config.json`."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError, field_validator

from detection.base.errors import InputError, first_few
from detection.base.hub import model_file
from detection.data.formats.nuimages import CLASSES
from detection.data.settings import Count, Size
from geodiffusion.prompt import Style, class_words
from geodiffusion.settings import GeneratorSettings, Sampler

CONFIG = "generation_config.json"


class Released(BaseModel, frozen=True):
    dataset: Literal["nuimages", "nuscenes", "coco_stuff"]
    prompt_template: str
    num_bucket_per_side: tuple[Count, Count]
    max_num_bbox: Count
    width: int
    height: int
    cfg_scale: float
    num_inference_steps: int

    @field_validator("prompt_template")
    @classmethod
    def _known_fields(cls, template: str) -> str:
        fields = re.findall(r"\{(\w+)\}", template)
        if fields.count("bbox") != 1 or set(fields) - {"bbox", "camera", "weather", "timeofday"}:
            raise ValueError("must have {bbox} once, and otherwise only {camera}, {weather} and {timeofday}")
        return template

    @property
    def style(self) -> Style:
        template = self.prompt_template
        weather = "{weather}" in template or "{timeofday}" in template
        return Style("{camera}" in template, weather, template=template, most_boxes=self.max_num_bbox)

    @property
    def sampler(self) -> Sampler:
        name: Literal["dpm", "plms"] = "dpm" if self.dataset == "coco_stuff" else "plms"
        return Sampler(name=name, steps=self.num_inference_steps, guidance=self.cfg_scale)

    def settings(self, name: str) -> GeneratorSettings:
        size: Size = (self.width, self.height)
        return GeneratorSettings(base=None, released=name, size=size, grid=self.num_bucket_per_side)

    def check_classes(self, names: Sequence[str], name: str) -> None:
        """The driving checkpoints know ten words. COCO-Stuff's know too many to list here."""
        known = class_words(list(CLASSES))
        strange = [each for each in names if class_words([each])[0] not in known]
        if strange and self.dataset != "coco_stuff":
            raise InputError(f"{name} draws {', '.join(CLASSES)}; it never learned {first_few(strange)}")


def read_released(name: str | Path) -> Released:
    path = model_file(name, CONFIG)
    try:
        released = Released.model_validate_json(path.read_text("utf-8-sig", "replace"))
        released.settings(str(name)), released.sampler  # noqa: B018 (Both check their values.)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        raise InputError(f"{path}: {'.'.join(map(str, error['loc']))}: {error['msg']}") from None
    return released


def check_agreement(settings: GeneratorSettings, released: Released) -> None:
    own = released.settings("checkpoint")
    for key in ("grid", "size"):
        if getattr(settings, key) != getattr(own, key):
            ours, theirs = ("×".join(map(str, getattr(side, key))) for side in (settings, own))
            raise InputError(f"generator.{key} is {ours}, but {settings.released} was trained at {theirs}")
