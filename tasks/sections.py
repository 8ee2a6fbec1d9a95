"""The sections of `params.yaml` that belong to the experiment itself: scoring, fidelity, the check, the audit and the
verdict."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, create_model, field_validator, model_validator

from detection.data.settings import (
    Count,
    Fraction,
    Positive,
    Settings,
    with_names_as_text,
)
from detection.detectors import DETECTORS
from tasks.arms import BASELINE

Percent = Annotated[int, Field(strict=True, ge=1, le=100)]
OPTIONAL: Any = None
"""The default of a section that only some experiments need. One that needs it and lacks it is refused."""


def with_sections(name: str, sections: dict[str, type[Settings] | None]) -> Any:
    fields: dict[str, Any] = {key: (section, OPTIONAL) for key, section in sections.items() if section}
    return create_model(name, __base__=Settings, **fields)


_Inference: Any = with_sections("Inference", {name: kind.inference for name, kind in DETECTORS.items()})


class Evaluate(_Inference):
    """How detectors are scored."""

    split: Literal["val", "test"]
    """The held-out images for scores and fidelity. Choose settings on `val`, and then score `test` once."""


class Fidelity(Settings):
    """How the generator's images are measured."""

    images: Count | None
    """How many held-out layouts to generate, or null for all."""
    min_area: Fraction = 0.0
    """Boxes under this fraction of the image are not asked for, and are ignored on both sides."""
    boxes: tuple[Count, Count] | None = None
    """Use only layouts with `[least, most]` boxes, once small ones are left out."""
    moved: bool = True
    """Also score flipped and shifted layouts."""
    inception: str | None = None
    """`standard` gives FID. A timm Inception v3, such as `timm/inception_v3.tv_in1k`, gives a distance that is not
    FID. Null gives none."""
    dinov2: str | None = None
    """A DINOv2 model for a second distance, or null."""
    dinov2_side: Annotated[Count, Field(multiple_of=14)] = 224
    """The side of the images that it sees, a multiple of 14."""

    @field_validator("boxes")
    @classmethod
    def _least_first(cls, boxes: tuple[int, int] | None) -> tuple[int, int] | None:
        if boxes and boxes[0] > boxes[1]:
            raise ValueError("give the least first")
        return boxes


class Check(Settings):
    """A check that the generator's objects can be recognised, halfway through fine-tuning and before sampling."""

    features: str | None = None
    """The DINOv2 model that compares them with the budget's real objects, or null for no check."""
    objects: Annotated[Count, Field(ge=16, le=1024)] = 64
    """How many objects are judged."""
    least: Fraction = 0.5
    """A generator has failed if it scores under this share of what real objects score. Halfway, half of it will do."""
    stop: bool = True
    """Do not sample a generator that has failed. With false the run goes on, and the report says that it failed."""

    @model_validator(mode="after")
    def _has_features(self) -> Self:
        if not self.features:
            self.refuse_changed("objects", "least", "stop", because="features is null")
        return self


class Audit(Settings):
    """A check of the synthetic labels by a detector that saw only the budget's real images."""

    by: Annotated[tuple[str, ...], Field(max_length=1)] = ()
    """One detector in a list, or `[]` for no audit. Its real-only run with the first seed is the auditor."""
    action: Literal["report", "drop", "ignore"] = "ignore"
    """What happens to a doubted region. `drop` leaves its image out, and `ignore` paints it a flat colour."""
    seen: Fraction = 0.3
    """A box counts as drawn if the auditor gives it this score."""
    sure: Fraction = 0.8
    """An object with no box counts as there if the auditor gives it this score."""

    @model_validator(mode="after")
    def _has_an_auditor(self) -> Self:
        if not self.by:
            self.refuse_changed("action", "seen", "sure", because="`by` names no detector")
        return self

    @property
    def applied(self) -> str | None:
        """The action, if it changes what a detector sees."""
        return self.action if self.by and self.action != "report" else None


class Verdict(Settings):
    """The headline: the one comparison whose interval is not widened for being among many."""

    detector: str = "faster_rcnn"
    """Its detector."""
    arm: str = "subset"
    """The arm that it compares with `real`."""
    budget: Literal["smallest"] | Percent = "smallest"
    """Its budget: a percent, or `smallest`."""
    metric: Literal["mAP", "AP50", "AP75"] = "mAP"
    """What every comparison is measured by."""
    classes: Annotated[tuple[str, ...], Field(min_length=1)] | None = None
    """The classes that it is averaged over. Null takes those with at least 10 held-out boxes."""
    smallest_gain: Positive = 1.0
    """The smallest gain that would be of use to you, in points. An interval that ends below it shows that there is no
    useful gain."""
    published: Literal["nuimages", "coco"] | None = None
    """Show the paper's figures for this dataset in the report."""

    _names_are_text = field_validator("classes", mode="before")(with_names_as_text)

    @field_validator("arm")
    @classmethod
    def _is_not_the_baseline(cls, arm: str) -> str:
        if arm == BASELINE.name:
            raise ValueError(f"name an arm to compare with {arm}")
        return arm
