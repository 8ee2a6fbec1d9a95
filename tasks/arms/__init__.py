"""The arms: what a detector trains on besides its budget. Each file here defines `ARMS`, and is in this list."""

from importlib import import_module

from tasks.arms.base import Arm

MODULES = ("real", "generated", "paste", "repeat")

ARMS: dict[str, Arm] = {arm.name: arm for name in MODULES for arm in import_module(f"{__name__}.{name}").ARMS}
BASELINE = next(arm for arm in ARMS.values() if arm.role == "baseline")
