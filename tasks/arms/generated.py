"""The arms whose images a fine-tuned generator draws. `tasks/graph.py` has the stages that they share."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from detection.base.files import read_json
from tasks.arms.base import Additions, Arm

if TYPE_CHECKING:
    from tasks.engine.context import StageContext
    from tasks.params import Params


class Generated(Arm):
    version = 1
    role = "candidate"
    adds_images = True

    @property
    def sections(self) -> list[str]:
        return ["generator", "finetune", "layouts", "sampler", "mix", "judge", "fidelity"]

    def mixing(self, params: Params) -> dict[str, Any]:
        return {"mix": params.at("mix"), "audit": params.audit.applied}

    def additions(self, context: StageContext) -> Additions:
        from detection.data.shards import Shards

        images = Shards(context.input("samples"), "train")
        action = context.params.audit.applied
        doubts = read_json(context.job.audit / "doubts.json") if action else {}
        if action == "drop":
            images = images.where(lambda record: record.id not in doubts)
            dropped = {"images that the audit doubted": len(doubts)}
        else:
            dropped = {"regions that the audit doubted": sum(map(len, doubts.values()))}
        return Additions(images, context.params.mix, doubts, dropped=dropped if doubts else {})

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


ARMS = [Subset(), Full()]
