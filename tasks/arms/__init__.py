"""The arms: what a detector trains on besides its budget. Each module in this list defines `ARMS`."""

import re
from functools import cache
from importlib import import_module

from tasks.arms.base import Arm
from tasks.arms.generated import Variant
from tasks.arms.outside import Outside

MODULES = ("real", "generated", "paste", "repeat")

ARMS: dict[str, Arm] = {arm.name: arm for name in MODULES for arm in import_module(f"{__name__}.{name}").ARMS}
BASELINE = next(arm for arm in ARMS.values() if arm.role == "baseline")


@cache
def arm_named(name: str | None) -> Arm:
    """One of `ARMS`, or one that the settings define. Its name says which kind, so a job needs no settings to know."""
    assert name is not None
    if name in ARMS:
        return ARMS[name]
    if at_share := re.fullmatch(r"(.+)_at_(\d+)", name):
        return arm_named(at_share[1]).at(int(at_share[2]))
    return Variant(name) if name.startswith(Variant.PREFIX) else Outside(name)
