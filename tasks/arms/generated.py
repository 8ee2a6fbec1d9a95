"""The arms whose images a fine-tuned generator draws. `tasks/graph.py` has the stages that they share."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tasks.arms.base import Arm

if TYPE_CHECKING:
    from tasks.params import Params


class Generated(Arm):
    version = 1
    role = "candidate"
    adds_images = True
    is_audited = True

    @property
    def sections(self) -> list[str]:
        return ["generator", "finetune", "layouts", "sampler", "mix", "judge", "fidelity"]

    def extra_images(self, params: Params, real_images: int) -> int:
        return real_images * params.layouts.copies(real_images) + sum(params.layouts.images_of.values())


class Subset(Generated):
    name = "subset"
    title = "subset"
    subject = "synthetic data"
    note = "In subset, the generator learned from the budget’s images alone: this is what that budget can buy."
    style = ("#0072b2", "s", "-")
    generator = "budget"
    twin = "full"


class Full(Generated):
    name = "full"
    title = "full (generator saw all the data)"
    subject = "synthetic data from a generator that saw all the data"
    note = "In full, the generator learned from every training image, so its gain is not one that the budget can buy."
    style = ("#d55e00", "^", "--")
    generator = "all"
    twin = "subset"


class Variant(Subset):
    """The `subset` arm with other settings. It shares that arm's generator if they leave fine-tuning alone."""

    PREFIX = "subset_"
    SECTIONS = ("generator", "finetune", "layouts", "sampler")
    declared = "subset"
    is_variant = True
    note = ""
    style = ("", "P", "-")
    twin = "subset"

    def __init__(self, name: str) -> None:
        self.name = self.title = name
        self.subject = f"synthetic data from {name}"


ARMS = [Subset(), Full()]
