"""The base of every section of the settings, and the sections that concern data.

A key's docstring is its only description. Its first sentence becomes the comment in a workspace's file, and the whole
of it goes in `docs/settings.md`.
"""

import math
import re
from typing import Annotated, Any, Literal, Self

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
Format = Literal["coco", "voc", "yolo", "kitti", "bdd100k", "huggingface", "nuimages", "nuscenes"]
BoxFormat = Literal["auto", "xywh", "xyxy", "cxcywh", "polygon"]
BoxUnits = Literal["auto", "pixels", "fractions", "percent"]
Share = Annotated[Fraction, Field(gt=0, lt=1)]


def with_names_as_text(names: Any) -> Any:
    """Some datasets name their classes by numbers, which YAML does not read as text."""
    if isinstance(names, dict):
        return dict(zip(with_names_as_text(list(names)), with_names_as_text(list(names.values())), strict=True))
    return [str(name) if type(name) is int else name for name in names] if isinstance(names, list) else names


def with_keys_as_text(by_name: Any) -> Any:
    return {str(name): value for name, value in by_name.items()} if isinstance(by_name, dict) else by_name


class NoEffect(ValueError):
    """A key that was changed, though nothing will read it."""

    def __init__(self, key: str, default: Any, because: str) -> None:
        super().__init__(f"{key} has no effect while {because}: change that, or set {key} back")
        self.key = key
        self.default = default


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def refuse_changed(self, *keys: str, because: str) -> None:
        """For keys that nothing will read. Files state every key, so only one that is not its default was meant."""
        for key in keys:
            default = type(self).model_fields[key].default
            if getattr(self, key) != default:
                raise NoEffect(key, default.model_dump() if isinstance(default, Settings) else default, because)


class Reading(Settings):
    """How a dataset is read."""

    path: str | None = None
    """The dataset's folder, zip or annotation file. Null renders street scenes in place of a dataset."""
    format: Literal["auto", Format] = "auto"
    """Set it if the folder holds labels in several formats."""
    box_format: BoxFormat = "auto"
    """What a box's numbers mean, where the file does not show it."""
    box_units: BoxUnits = "auto"
    """What they are measured in."""
    first_class: Annotated[int, Field(strict=True)] | None = None
    """If boxes number the classes by their place in the list, the first one's number."""
    crowds: Literal["auto", "ignore", "objects"] = "auto"
    """Whether boxes marked as crowds are regions to ignore, or single objects. `auto` ignores them, but stops if
    they look like objects."""
    pixel_range: tuple[float, float] | None = None
    """The values of deep images that become black and white. Null takes them from the training images."""
    skip_broken: bool = False
    """Go on without images that are missing or cannot be read."""

    @field_validator("pixel_range")
    @classmethod
    def _rises(cls, values: tuple[float, float] | None) -> tuple[float, float] | None:
        if values and values[0] >= values[1]:
            raise ValueError("give the lower value first")
        return values


class Data(Reading):
    """The dataset, and how it is read and split."""

    val_percent: Annotated[Count, Field(lt=100)] = 20
    """How much to hold out if the dataset has no validation split."""
    test_percent: Annotated[Natural, Field(lt=100)] = 0
    """How much to hold out as a test split, if the dataset has none."""
    seed: Natural = 0
    """Another seed asks for a new split. It also seeds the rendered scenes."""
    group: str | None = None
    """A regular expression that finds an image's clip, patient or site in its path. Images with the same match, or
    the same parenthesised parts, stay in one split. Null finds clips by itself."""
    keep_maskless: bool = True
    """Keep nuImages objects that have a box but no mask. mmdetection3d's converter drops them."""
    stuff: bool = False
    """Read COCO-Stuff's files too. Generators learn stuff; detectors never do."""
    score_duplicates: bool = False
    """Score held-out images even if they repeat a training image."""
    drawn_images: Annotated[Count, Field(ge=8)] = 320
    """How many street scenes to render. A quarter of them are for validation."""

    @field_validator("group")
    @classmethod
    def _is_a_pattern(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"{pattern!r} is not a regular expression: {error}") from None
        return pattern

    @model_validator(mode="after")
    def _leaves_some_to_train_on(self) -> Self:
        if self.val_percent + self.test_percent >= 100:
            raise ValueError("val_percent and test_percent leave nothing to train on")
        return self


class OutsideSettings(Reading):
    """Labelled images that were made elsewhere. All of their splits are trained on."""

    path: str
    """The dataset's folder, zip or annotation file, in any format that ingest reads."""
    classes: dict[str, str | None] = {}
    """For each class that has another name in your dataset, that name, such as `{sedan: car}`. Null drops the class's
    boxes."""
    pixel_range: tuple[float, float] | None = None
    """The values of deep images that become black and white. Null takes the dataset's, or else the source's own."""

    _names_are_text = field_validator("classes", mode="before")(with_names_as_text)

    @property
    def reading(self) -> Data:
        return Data(**self.model_dump(include=Reading.model_fields.keys() - {"path"}))


class Length(Settings):
    """How long a model trains."""

    steps: Count | None = None
    """Gradient steps. Give this or `epochs`, and set the other to null."""
    steps_images: Count | None = None
    """The number of real images that `steps` is right for. A larger budget gets more steps, by the square root, and
    none gets fewer. Null gives every budget the same."""
    epochs: Count | None = None
    """Passes over the budget's real images. Extra images do not count, so all arms get equal steps."""
    batch: Count
    """Images in each step."""

    @model_validator(mode="after")
    def _one_length(self) -> Self:
        if (self.steps is None) == (self.epochs is None):
            raise ValueError("give one of steps and epochs, and set the other to null")
        if self.epochs:
            self.refuse_changed("steps_images", because="steps is null")
        return self

    def total_steps(self, real_images: int) -> int:
        if self.steps is None:
            return math.ceil((self.epochs or 0) * real_images / self.batch)
        return round(self.steps * max(real_images / (self.steps_images or real_images), 1) ** 0.5)


class Recipe(Length):
    """How long and how fast a model trains."""

    optimizer: Literal["adamw", "sgd", "muon"] = "adamw"
    """The optimiser. SGD has a momentum of 0.9. Muon suits a model that is trained from scratch."""
    lr: Positive
    """The peak learning rate."""
    lr_batch: Count | None = None
    """The batch that `lr` is right for. With another batch the rate follows: in proportion for SGD, and by the
    square root otherwise. Null keeps the rate as it is."""
    weight_decay: NonNegative = 1e-4
    """The optimiser's weight decay."""
    warmup: Natural = 0
    """Steps of linear warm-up. It is cut to a third of a short run."""
    decay: Literal["cosine"] | tuple[Fraction, ...] = "cosine"
    """`cosine`, or a list of the fractions of the run at which the rate drops tenfold."""
    clip: Positive | None = None
    """The largest gradient norm, or null."""
    ema: Annotated[Positive, Field(lt=1)] | None = None
    """The decay of a moving average of the weights, or null. The average is then the result."""

    @property
    def lr_scale(self) -> float:
        return float((self.batch / (self.lr_batch or self.batch)) ** (1 if self.optimizer == "sgd" else 0.5))


class Augment(Settings):
    """The moves that layouts get, and real images too under the `equal` rule."""

    flip: Fraction = 0.5
    """The chance of a left-right flip."""
    shift: tuple[Fraction, Fraction] = (0.16, 0.28)
    """The furthest shift, as fractions of width and height. The default is 256 pixels of 1600×900."""


class Blend(Settings):
    """How an arm's extra images join its real ones."""

    share: Share | tuple[Share, ...] | None = None
    """Their share of the images that a detector sees, or a list of shares to compare. Null pools the two, so the share
    follows their numbers. The headline is about the first of a list."""
    real_finish: Annotated[Fraction, Field(lt=1)] = 0.0
    """The last part of training, which sees real images alone."""

    @field_validator("share")
    @classmethod
    def _whole_percents(cls, share: Any) -> Any:
        if isinstance(share, tuple) and not 0 < len(share) == len({round(100 * each) for each in share}):
            raise ValueError("list at least one share, and no two that round to the same percent")
        return share

    @property
    def shares(self) -> tuple[float | None, ...]:
        return self.share if isinstance(self.share, tuple) else (self.share,)

    def share_of(self, real_images: int, extra_images: int) -> float:
        return (self.shares[0] or extra_images / (real_images + extra_images)) if extra_images else 0.0


class Placing(Settings):
    """Which objects are added to a layout or pasted into an image."""

    added: Natural = 0
    """How many to add to each image, where there is room."""
    rarity: NonNegative = 1.0
    """0 picks classes as often as they occur, 1 picks all alike, and more picks the rare ones most."""
    favour: dict[str, NonNegative] = {}
    """A factor on that for each class that you name, such as `{bus: 3}`."""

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
    """The chance that an image is first cut to a window of 60 to 100% of each side."""


class Strong(Settings):
    """What every detector gets under the rule `equal`, as a practitioner would train it."""

    zoom: tuple[Positive, Positive] = (1.0, 1.0)
    """Each image is enlarged by a factor from this range."""
    colour: Annotated[Fraction, Field(lt=1)] = 0.0
    """The largest change of brightness, contrast and saturation."""
    flip_vertical: Fraction = 0.0
    """The chance that an image is turned upside down. It suits views from above, and microscopy."""
    mosaic: Fraction = 0.0
    """The chance that an image shares its frame with three others. The last 15% of the steps have no mosaics."""
    average: bool = False
    """Keep an average of the weights over about the last tenth of the steps, unless `train.ema` sets another. The
    baseline then also keeps its weights from halfway, which show whether it was still improving."""
    hide_unlabelled: bool = False
    """Paint out crowds, ignored regions and the slivers of objects that a crop cuts off, so that none is taught as
    background."""


class Extras(Settings):
    """How many images an arm adds, and with which new objects."""

    per_image: Count = 1
    """New images for each real one."""
    enough: Count | None = None
    """Make fewer for each image once there would be this many in all. With `per_image: 64` and `enough: 1300`,
    20 real images get 64 each, and 650 get 2 each."""
    placing: Placing = Placing()

    def copies(self, real_images: int) -> int:
        return min(self.per_image, math.ceil(self.enough / real_images)) if self.enough else self.per_image
