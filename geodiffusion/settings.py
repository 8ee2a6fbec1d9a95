"""The generator's sections of the settings. Defaults are the paper's, on nuImages."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from detection.data.settings import (
    Count,
    Extras,
    Fraction,
    NonNegative,
    Positive,
    Recipe,
    Settings,
    Size,
    with_keys_as_text,
)

FOLD = 4
"""A model without a VAE folds squares of this many pixels a side into channels."""
NORM_GROUPS = 8
FAST = {"name": "dpm", "steps": 20, "guided": 1.0}
SHALLOW_COST = 0.12
"""Of a step that reuses the deep features, as a share of a whole one."""


class SmallModel(Settings):
    """The small model that is built when there is no base."""

    widths: tuple[Annotated[Count, Field(multiple_of=NORM_GROUPS * 2)], ...] = Field(default=(64, 96), min_length=2)
    """The U-Net's channels at each resolution, in multiples of 16."""
    text_width: Annotated[Count, Field(multiple_of=4)] = 64
    """The text encoder's width."""
    text_layers: Count = 2
    """The text encoder's layers."""
    prompt_tokens: Annotated[Count, Field(ge=32)] = 128
    """The longest prompt. A 2D box of a one-word class takes three tokens."""
    positions: bool = False
    """With `conditioning: tokens`, tell each cell of the U-Net where it is, and let all of them read the prompt. A
    model from scratch learns location tokens sooner that way."""


class GeneratorSettings(Settings):
    """The diffusion model that draws the boxes named in its prompt."""

    base: str | None
    """A Stable Diffusion folder or Hugging Face name, or null for a small model from scratch. One of our generators, or
    of the authors', is a warm start, whose location tokens and grid are kept. Its weights must be safetensors."""
    released: str | None = None
    """A checkpoint in the authors' format, used with no fine-tuning. It has seen all the data, so it serves the
    `full` arm."""
    size: Size
    """The width and height of generated images. They are multiples of 8 with a base, and of 4 without, unless there is
    a window."""
    window: Size | None = None
    """With exemplars, the U-Net works on a window of this size around each object that changes. Null works on whole
    images."""
    grid: tuple[Count, Count] = (400, 228)
    """Location bins across and down."""
    conditioning: Literal["tokens", "tokens+canvas", "tokens+canvas+exemplars"] = "tokens"
    """How the layout reaches the model. `tokens` is the paper. The canvas draws it on the model's grid. Exemplars are
    real objects laid in its boxes, which a few hundred photographs need."""
    views: bool = True
    """Name the camera in the prompt, where the data has one."""
    weather: bool = False
    """Name the weather and the time of day, where the data has them."""
    boxes: Literal["2d", "3d"] = "2d"
    """Two corners for each box, or the eight projected ones where the data has them."""
    scratch: SmallModel = SmallModel()

    @model_validator(mode="after")
    def _size_fits_the_model(self) -> Self:
        multiple = 8 if self.base or self.released else FOLD
        key = "window" if self.window else "size"
        if not self.has_exemplars:
            self.refuse_changed("window", because="conditioning has no exemplars")
        if self.released and self.has_exemplars:
            raise ValueError("a released checkpoint has not learned exemplars: name it as base, to tune it with them")
        if self.frame[0] % multiple or self.frame[1] % multiple:
            raise ValueError(f"{key} must be a multiple of {multiple} on both sides")
        if self.grid[0] > self.size[0] or self.grid[1] > self.size[1]:
            raise ValueError("grid cannot have more bins than size has pixels")
        return self

    @property
    def frame(self) -> tuple[int, int]:
        """The size that the U-Net works at."""
        return self.window or self.size

    @property
    def has_exemplars(self) -> bool:
        return self.conditioning.endswith("exemplars")


class Reweighting(Settings):
    """The paper's weights on the loss inside boxes. `w: 1` with `p: 0` turns them off."""

    w: Positive = 2.0
    """How much more a box's cells weigh than the background's."""
    p: NonNegative = 0.2
    """How much more small boxes weigh than large ones."""
    classes: dict[str, Positive] = {}
    """A factor on that for each class that you name, such as `{truck: 2.0}`."""
    normalize: bool = True
    """Scale each image's weights to a mean of 1."""
    unnamed: Fraction = 1.0
    """The factor on the weight of objects that the prompt does not name: crowds, and boxes past its length. 1 is the
    paper, and teaches the generator to draw objects that have no box."""

    _names_are_text = field_validator("classes", mode="before")(with_keys_as_text)


class Finetune(Recipe):
    """How the generator learns from the real images."""

    lr_scaling: Literal["sqrt", "linear"] = "sqrt"
    """How the rates follow a batch other than `lr_batch`. The authors advise `linear`."""
    text_lr: Positive = 3e-5
    """The rate of the text encoder's top layer. `lr` is the U-Net's."""
    text_layer_decay: Annotated[Positive, Field(le=1)] = 0.95
    """The factor on that rate for each layer further down."""
    flip: Fraction = 0.5
    """The share of images that are mirrored."""
    empty_prompt: Fraction = 0.1
    """The share of images shown with no layout, which guidance needs."""
    object_crops: Fraction = 0.0
    """With exemplars, the share of images that are replaced by an enlarged crop of one of their objects."""
    reweighting: Reweighting = Reweighting()
    tune: Literal["all", "tokens", "lora"] = "all"
    """Which weights move. `all` is the paper. `tokens` moves only the added tokens, and `lora` adds low-rank updates
    of every attention layer. Those two need less memory, and a higher rate."""
    lora_rank: Count = 16
    """The rank of those updates."""
    freeze_tokens: bool = False
    """Keep the location tokens at their start, as one of the paper's ablations does."""
    untrained_text: bool = False
    """Start the text encoder from random weights, as another does."""

    @property
    def lr_scale(self) -> float:
        return self.batch / (self.lr_batch or self.batch) if self.lr_scaling == "linear" else super().lr_scale

    @model_validator(mode="after")
    def _something_is_tuned(self) -> Self:
        if self.tune == "tokens" and self.freeze_tokens:
            raise ValueError("tune: tokens with freeze_tokens leaves nothing to tune")
        if self.tune != "lora":
            self.refuse_changed("lora_rank", because="tune is not lora")
        return self


class Sampler(Settings):
    """How images are sampled from the generator."""

    name: Literal["plms", "dpm", "ddim"] = "plms"
    """The solver."""
    steps: Annotated[Count, Field(le=500)] = 100
    """Denoising steps."""
    guidance: Annotated[Positive, Field(ge=1)] = 5.0
    """The scale of classifier-free guidance. 1 is no guidance, at half the cost."""
    guided: Annotated[Fraction, Field(gt=0)] = 1.0
    """The share of the steps, from the first, that are guided."""
    reuse: Count = 1
    """Run the whole U-Net at one step in this many. The others reuse its deep features, and cost about a tenth."""
    variation: Fraction = 0.0
    """With exemplars, how much of their detail is left to the generator. 0 is a near copy, and 1 is a free drawing."""
    fast: bool | Literal["auto"] = False
    """True uses `dpm` with 20 guided steps in place of these. `auto` tries shortcuts on the budget's own layouts, and
    takes the fastest that holds fidelity and small objects."""
    as_released: bool = True
    """Sample a released checkpoint with its own solver, steps and guidance."""

    @model_validator(mode="after")
    def _something_is_guided(self) -> Self:
        if self.guidance == 1:
            self.refuse_changed("guided", because="guidance is 1")
        return self

    def as_recorded(self) -> dict[str, Any]:
        """What a summary says of how its images were sampled."""
        unusual = {"variation": self.variation, "reuse": self.reuse > 1}
        return self.model_dump(include={"name", "steps", "guidance", "guided", *filter(unusual.get, unusual)})

    def effective(self) -> "Sampler":
        return self.model_copy(update=FAST) if self.fast is True else self

    @property
    def work(self) -> float:
        """About what an image costs, in passes of the U-Net."""
        whole = math.ceil(self.steps / self.reuse)
        return (whole + SHALLOW_COST * (self.steps - whole)) * (1 + self.guided * (self.guidance > 1))

    def shortcuts(self) -> list["Sampler"]:
        """What `fast: auto` tries, the fastest first. Each saves at least a third of the work."""
        if self.fast != "auto":
            return []
        half = 0.5 if self.guidance > 1 else 1.0
        name = "dpm" if self.name == "plms" else self.name
        ladder = [(4, 1, 1.0), (10, 2, half), (10, 2, 1.0), (20, 3, 1.0), (20, 2, 1.0), (20, 1, 1.0)]
        tried = [
            self.model_copy(update={"name": name, "steps": steps, "reuse": reuse, "guided": min(guided, self.guided)})
            for steps, reuse, guided in dict.fromkeys(ladder)
            if steps <= self.steps
        ]
        return sorted((each for each in tried if each.work <= self.work * 2 / 3), key=lambda each: each.work)


class Restage(Settings):
    """Layouts that are asked for under other conditions than their source's. Inpainted ones keep theirs."""

    night: Fraction = 0.0
    """The share asked for at night."""
    rain: Fraction = 0.0
    """The share asked for in rain."""


class Layouts(Extras):
    """The layouts that the generator is asked to draw. Each starts from a real image's boxes."""

    min_area: Fraction = 0.002
    """Boxes under this fraction of the image are not asked for."""
    keep_aspect: bool = False
    """Store each image in the shape of its real source. The generator itself works at one size."""
    rearrange: Fraction = 0.0
    """The share of a layout's boxes that give way to another of their class, elsewhere."""
    real_backgrounds: Fraction = 0.0
    """The share of images that are inpainted into the real one."""
    redraw: Fraction = 0.5
    """The share of such an image's objects that are redrawn. With exemplars, each is swapped for another."""
    aim: bool = False
    """Add more objects of the classes that the first real-only detector is weak at, as judged on the budget's own
    images."""
    images_of: dict[str, Annotated[Count, Field(le=1_000_000)]] = {}
    """Further images, each with a new object of a class that you name, such as `{bus: 200}`."""
    words: tuple[Annotated[str, Field(min_length=1, max_length=200)], ...] = ()
    """Phrases of your own for Stable Diffusion, such as `[in fog, at dusk]`. Each prompt ends with one of them."""
    restage: Restage = Restage()
    per_shard: Count = 256
    """Images in a shard. An interrupted run loses at most one shard for each process."""

    _names_are_text = field_validator("images_of", mode="before")(with_keys_as_text)

    @model_validator(mode="after")
    def _each_applies_to_some_images(self) -> Self:
        if self.real_backgrounds == 0:
            self.refuse_changed("redraw", because="real_backgrounds is 0")
        if self.real_backgrounds == 1:
            self.refuse_changed("restage", because="real_backgrounds is 1")
        if not self.placing.added:
            self.refuse_changed("aim", because="placing.added is 0")
        return self
