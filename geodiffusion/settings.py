"""The generator's sections of `params.yaml`. Defaults are the paper's, on nuImages."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from detection.data.settings import Count, Extras, Fraction, NonNegative, Positive, Recipe, Settings, Size
from geodiffusion.shapes import FOLD, NORM_GROUPS

FAST = {"name": "dpm", "steps": 20, "guided": 1.0}


class SmallModel(Settings):
    """The small model that is built when there is no base."""

    widths: tuple[Annotated[Count, Field(multiple_of=NORM_GROUPS * 2)], ...] = Field(default=(64, 96), min_length=2)
    """The U-Net's channels at each resolution."""
    text_width: Annotated[Count, Field(multiple_of=4)] = 64
    text_layers: Count = 2
    prompt_tokens: Annotated[Count, Field(ge=32)] = 128


class GeneratorSettings(Settings):
    base: str | None
    """A Stable Diffusion folder or Hugging Face repository. Null starts a small model from scratch."""
    released: str | None = None
    """A checkpoint in the authors' format, to use as it is. It has seen all the data, so it serves the `full` arm."""
    size: Size
    """Width and height of generated images."""
    grid: tuple[Count, Count] = (400, 228)
    """Location bins across and down."""
    conditioning: Literal["tokens", "tokens+canvas"] = "tokens"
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
        if self.size[0] % multiple or self.size[1] % multiple:
            raise ValueError(f"size must be a multiple of {multiple} on both sides")
        if self.grid[0] > self.size[0] or self.grid[1] > self.size[1]:
            raise ValueError("grid cannot have more bins than size has pixels")
        return self


class Reweighting(Settings):
    w: Positive = 2.0
    """How much more a box's cells weigh than the background's."""
    p: NonNegative = 0.2
    """How much more small boxes weigh than large ones."""
    normalize: bool = True


class Finetune(Recipe):
    text_lr: Positive = 3e-5
    """`lr` is the U-Net's; this is the top layer's of the text encoder."""
    text_layer_decay: Annotated[Positive, Field(le=1)] = 0.95
    flip: Fraction = 0.5
    empty_prompt: Fraction = 0.1
    """The share of images shown with no layout, which guidance needs."""
    reweighting: Reweighting = Reweighting()
    tune: Literal["all", "tokens", "lora"] = "all"
    """Everything but the VAE; only the added tokens; or those and low-rank updates of every attention layer."""
    lora_rank: Count = 16
    freeze_tokens: bool = False
    """Keep the location tokens at their sine-cosine start."""
    untrained_text: bool = False
    """Start the text encoder from random weights."""

    @model_validator(mode="after")
    def _something_is_tuned(self) -> Self:
        if self.tune == "tokens" and self.freeze_tokens:
            raise ValueError("tune: tokens with freeze_tokens leaves nothing to tune")
        if self.tune != "lora":
            self.refuse_changed("lora_rank", because="tune is not lora")
        return self


class Sampler(Settings):
    name: Literal["plms", "dpm", "ddim"] = "plms"
    steps: Annotated[Count, Field(le=500)] = 100
    guidance: Annotated[Positive, Field(ge=1)] = 5.0
    """1 is no guidance, at half the cost."""
    guided: Annotated[Fraction, Field(gt=0)] = 1.0
    """The share of the steps, from the first, that are guided. The rest cost half."""
    fast: bool = False
    """Use `FAST`'s sampler, steps and guided share in place of these."""
    as_released: bool = True
    """Sample a released checkpoint with its own sampler, steps and guidance."""

    @model_validator(mode="after")
    def _something_is_guided(self) -> Self:
        if self.guidance == 1:
            self.refuse_changed("guided", because="guidance is 1")
        return self

    def effective(self) -> "Sampler":
        return self.model_copy(update=FAST) if self.fast else self


class Restage(Settings):
    """The shares of layouts that are asked for under other conditions than their source's."""

    night: Fraction = 0.0
    rain: Fraction = 0.0


class Layouts(Extras):
    min_area: Fraction = 0.002
    """Boxes under this fraction of the image are left out of synthetic layouts."""
    rearrange: Fraction = 0.0
    """The share of a layout's boxes that give way to another of their class, elsewhere."""
    real_backgrounds: Fraction = 0.0
    """The share of images that are the real one with some objects redrawn or added, by inpainting."""
    redraw: Fraction = 0.5
    """The share of such an image's boxes that are redrawn."""
    restage: Restage = Restage()
    per_shard: Count = 256
    """Images in a shard. An interrupted run loses at most one shard."""

    @model_validator(mode="after")
    def _each_applies_to_some_images(self) -> Self:
        if self.real_backgrounds == 0:
            self.refuse_changed("redraw", because="real_backgrounds is 0")
        if self.real_backgrounds == 1:
            self.refuse_changed("restage", because="real_backgrounds is 1")
        return self
