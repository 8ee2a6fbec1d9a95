"""The baseline, which adds nothing."""

from tasks.arms.base import Arm


class Real(Arm):
    name = "real"
    version = 1
    title = "real only"
    style = ("#333333", "o", "-")
    role = "baseline"


ARMS = [Real()]
