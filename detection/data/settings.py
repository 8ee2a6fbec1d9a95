"""The base of every section of `params.yaml`, and the kinds of value they share."""

import math
import re
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

# Strict, so that `true` is not taken for 1.
Count = Annotated[int, Field(strict=True, gt=0)]
Natural = Annotated[int, Field(strict=True, ge=0)]
Positive = Annotated[float, Field(strict=True, gt=0)]
NonNegative = Annotated[float, Field(strict=True, ge=0)]
Fraction = Annotated[float, Field(strict=True, ge=0, le=1)]
Side = Annotated[int, Field(strict=True, ge=32, le=4096)]
Size = tuple[Side, Side]
Rule = Literal["equal", "paper"]
Format = Literal["nuimages", "nuscenes", "coco", "voc", "yolo", "kitti", "bdd100k", "huggingface"]


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def refuse_changed(self, *keys: str, because: str) -> None:
        """For keys that nothing will read. Files state every key, so only one that is not its default was meant."""
        for key in keys:
            if getattr(self, key) != type(self).model_fields[key].default:
                raise ValueError(f"{key} has no effect while {because}: change that, or set {key} back")


class Data(Settings):
    path: str | None = None
    """The dataset's folder or annotation file, absolute or relative to the workspace. Null draws street scenes."""
    format: Literal["auto", Format] = "auto"
    val_percent: Annotated[Count, Field(lt=100)] = 20
    """How much to hold out if the dataset has no validation split."""
    test_percent: Annotated[Natural, Field(lt=100)] = 0
    """How much to hold out as a test split, if the dataset has none."""
    seed: Natural = 0
    """Seeds those choices, and the drawn scenes. Another seed asks for a new split."""
    group: str | None = None
    """A regular expression. Images whose paths give the same match, or the same first group, stay together."""
    box_format: Literal["auto", "xywh", "xyxy", "cxcywh", "polygon"] = "auto"
    """What a box's numbers mean, where the file does not show it."""
    box_units: Literal["auto", "pixels", "fractions", "percent"] = "auto"
    first_class: Annotated[int, Field(strict=True)] | None = None
    """If boxes number the classes by their place in the list: the first one's number."""
    crowds: Literal["auto", "ignore", "objects"] = "auto"
    """Whether boxes marked as crowds are regions to ignore, or single objects."""
    pixel_range: tuple[float, float] | None = None
    """The values of deep images that become black and white. Null takes them from the training images."""
    keep_maskless: bool = True
    """Keep nuImages objects that have a box but no mask. mmdetection3d's converter drops them."""
    stuff: bool = False
    """Read COCO-Stuff's files too. Generators learn stuff; detectors never do."""
    skip_broken: bool = False
    """Go on without images that are missing or cannot be read."""
    score_duplicates: bool = False
    """Score held-out images even if they repeat a training image."""
    drawn_images: Annotated[Count, Field(ge=8)] = 320

    @field_validator("group")
    @classmethod
    def _is_a_pattern(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"{pattern!r} is not a regular expression: {error}") from None
        return pattern

    @field_validator("pixel_range")
    @classmethod
    def _rises(cls, values: tuple[float, float] | None) -> tuple[float, float] | None:
        if values and values[0] >= values[1]:
            raise ValueError("give the lower value first")
        return values

    @model_validator(mode="after")
    def _leaves_some_to_train_on(self) -> Self:
        if self.val_percent + self.test_percent >= 100:
            raise ValueError("val_percent and test_percent leave nothing to train on")
        return self


class Recipe(Settings):
    """How long and how fast a model trains."""

    steps: Count | None = None
    """Gradient steps, whatever the budget. Give this or `epochs`."""
    epochs: Count | None = None
    """Passes over the budget's real images."""
    batch: Count
    """Images per step."""
    optimizer: Literal["adamw", "sgd", "muon"] = "adamw"
    lr: Positive
    lr_batch: Count | None = None
    """The batch that `lr` is right for. With another `batch` the rate follows; with null it does not."""
    weight_decay: NonNegative = 1e-4
    warmup: Natural = 0
    """Steps of linear warm-up, cut to a third of the run if the run is short."""
    decay: Literal["cosine"] | tuple[Fraction, ...] = "cosine"
    """`cosine`, or the fractions of the run at which the rate drops tenfold."""
    clip: Positive | None = None
    """The largest gradient norm."""
    ema: Annotated[Positive, Field(lt=1)] | None = None
    """The decay of a moving average of the weights, which is then the result."""

    @model_validator(mode="after")
    def _one_length(self) -> Self:
        if (self.steps is None) == (self.epochs is None):
            raise ValueError("give one of steps and epochs, and set the other to null")
        return self

    @property
    def lr_scale(self) -> float:
        """In proportion to the batch for SGD, and to its square root for the adaptive optimisers."""
        return float((self.batch / (self.lr_batch or self.batch)) ** (1 if self.optimizer == "sgd" else 0.5))

    def total_steps(self, real_images: int) -> int:
        return self.steps or math.ceil((self.epochs or 0) * real_images / self.batch)


class Augment(Settings):
    """The moves that layouts get, and real images too under the `equal` rule."""

    flip: Fraction = 0.5
    """The chance of a left-right flip."""
    shift: tuple[Fraction, Fraction] = (0.16, 0.28)
    """The furthest shift, as fractions of width and height: 256 pixels of 1600×900."""


class Blend(Settings):
    """How an arm's extra images join its real ones."""

    share: Annotated[Fraction, Field(gt=0, lt=1)] | None = None
    """Their share of the images that a detector sees. Null pools the two, so the share follows their numbers."""
    real_finish: Annotated[Fraction, Field(lt=1)] = 0.0
    """The last part of training, which sees real images alone."""


class Placing(Settings):
    """Which objects are added to a layout or pasted into an image."""

    added: Natural = 0
    """How many to try for in each image."""
    rarity: NonNegative = 1.0
    """0 draws classes as often as they occur; 1 draws all alike."""
    favour: dict[str, NonNegative] = {}
    """By class name, a factor on that: for classes that the detector is weak on."""

    @model_validator(mode="after")
    def _something_is_placed(self) -> Self:
        if not self.added:
            self.refuse_changed("favour", "rarity", because="added is 0")
        return self


class Jitter(Settings):
    """Multi-scale and crop augmentation."""

    scale: tuple[Positive, Positive] = (1.0, 1.0)
    """Each batch is seen at the detector's size times a factor from this range."""
    crop: Fraction = 0.0
    """The chance that an image is first cut to a random window, of 60 to 100% of each side."""


class Extras(Settings):
    """How many images an arm adds, and with which new objects."""

    per_image: Count = 1
    """For each real image."""
    enough: Count | None = None
    """A large budget gets fewer for each image: just what makes this many in all, and at least one."""
    placing: Placing = Placing()

    def copies(self, real_images: int) -> int:
        return min(self.per_image, math.ceil(self.enough / real_images)) if self.enough else self.per_image
