"""What the pipeline asks of an arm. An arm imports slow libraries inside its methods, so `status` stays quick."""

from __future__ import annotations

from copy import copy
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Self

from detection.base.files import read_json
from detection.data.settings import Blend, Settings

if TYPE_CHECKING:
    from detection.data.mix import Doubts
    from detection.data.shards import Shards
    from tasks.engine.context import StageContext, Summary
    from tasks.params import Params


@dataclass(frozen=True)
class Additions:
    """What an arm changes in a detector's training."""

    images: Shards | None = None
    blend: Blend | None = None
    doubts: Doubts | None = None
    repeat_threshold: float = 0.0
    dropped: dict[str, int] = field(default_factory=dict)


class Arm:
    """Unless it is the baseline, a source or a generator's, an arm gets a stage of its own name, which calls `make`."""

    name: str
    version: int
    """Raise it when a change alters what `make` or `additions` gives."""
    title: str
    """In tables and legends."""
    subject: str = ""
    """In the verdict's sentence: "... helps Faster R-CNN"."""
    note: str = ""
    """What a reader of the report must know of it."""
    style: tuple[str, str, str] = ("#999999", "x", ":")
    """Its curve's colour, marker and line, in matplotlib's terms. With no colour, it gets a spare one."""
    role: Literal["baseline", "candidate", "rival"] = "rival"
    """Every arm is compared with the baseline, and every candidate with every rival."""
    settings: type[Settings] | None = None
    """Its own section of the settings, which has its name."""
    adds_images: bool = False
    """Its stage writes training shards, which join the real images as `mix` says."""
    generator: Literal["budget", "all"] | None = None
    """If a generator makes its images: which real images that learns from."""
    twin: str | None = None
    """An arm whose work at a budget of 100% is the same as this one's."""
    is_outside = False
    """Its images were made elsewhere."""
    is_variant = False
    """It changes the generator's sections, as `variants` says."""
    is_audited = False
    """`audit.by` checks its labels."""
    percent: int | None = None
    """If it is another arm at a further share from `mix.share`: that share."""

    def at(self, percent: int) -> Self:
        other = copy(self)
        other.name = f"{self.name}_at_{percent}"
        other.title = f"{self.title} at {percent}%"
        other.subject = f"{self.subject or self.title} at a share of {percent}%"
        other.note = ""
        other.twin = None
        other.percent = percent
        return other

    @property
    def home(self) -> str:
        """The arm whose stages make its images."""
        return self.name.removesuffix(f"_at_{self.percent}")

    @property
    def declared(self) -> str:
        """The name under which its version is declared."""
        return self.home

    @property
    def sections(self) -> list[str]:
        """Those that the settings must have when this arm is listed."""
        return [self.name] * bool(self.settings) + ["mix"] * self.adds_images

    def make(self, context: StageContext) -> Summary:
        """Fill `context.out` for one budget and draw."""
        raise NotImplementedError

    def mixing(self, params: Params) -> dict[str, Any]:
        """The settings that `additions` reads. Changing them retrains only the arms that list them."""
        audit = {"audit": params.audit.applied} if self.is_audited else {}
        return {"mix": params.for_arm(self.name).at("mix"), **audit} if self.adds_images else {}

    def additions(self, context: StageContext) -> Additions:
        from detection.data.shards import Shards

        if not self.adds_images:
            return Additions()
        images = Shards(context.job.added_images, "train")
        action = self.is_audited and context.params.audit.applied
        doubts = read_json(context.job.audit / "doubts.json") if action else {}
        if action == "drop":
            images = images.where(lambda record: record.id not in doubts)
            dropped = {"images that the audit doubted": len(doubts)}
        else:
            dropped = {"regions that the audit doubted": sum(map(len, doubts.values()))}
        return Additions(images, context.params.mix, doubts, dropped=dropped if doubts else {})

    def extra_images(self, params: Params, real_images: int) -> int:
        """About how many it adds, for the estimate."""
        return 0

    def cost(self, params: Params, real_images: int) -> tuple[float, float]:
        """About the seconds and bytes that `make` takes."""
        return 0.0, 0.0
