"""The generator's sections of `params.yaml`. Defaults are the paper's, on nuImages."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from detection.data.settings import Count, Fraction, NonNegative, Positive, Recipe, Settings, Size

FOLD = 4
"""A model without a VAE folds squares of this many pixels a side into channels."""
NORM_GROUPS = 8


class Scratch(Settings):
    """The small model that is built when there is no base."""

    widths: tuple[Annotated[Count, Field(multiple_of=NORM_GROUPS * 2)], ...] = Field(default=(64, 96), min_length=2)
    """The U-Net's channels at each resolution."""
    text_width: Annotated[Count, Field(multiple_of=4)] = 64
    text_layers: Count = 2
    prompt_tokens: Annotated[Count, Field(ge=32)] = 128


class GeneratorSettings(Settings):
    base: str | None
    """A Stable Diffusion folder or Hugging Face repository. Null starts a small model from scratch."""
    size: Size
    """Width and height of generated images."""
    grid: tuple[Count, Count] = (400, 228)
    """Location bins across and down."""
    conditioning: Literal["tokens", "tokens+canvas"] = "tokens"
    views: bool = True
    """Name the camera in the prompt, where the data has one."""
    scratch: Scratch = Scratch()

    @model_validator(mode="after")
    def _size_fits_the_model(self) -> Self:
        multiple = FOLD if self.base is None else 8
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


class Sampler(Settings):
    name: Literal["plms", "dpm", "ddim"] = "plms"
    steps: Annotated[Count, Field(le=500)] = 100
    guidance: Annotated[Positive, Field(ge=1)] = 5.0
    """1 is no guidance, at half the cost."""


class Layouts(Settings):
    min_area: Fraction = 0.002
    """Boxes under this fraction of the image are left out of synthetic layouts."""
    per_image: Count = 1
    """Synthetic images for each real one."""
    per_shard: Count = 256
    """Images in a shard. An interrupted run loses at most one shard."""
