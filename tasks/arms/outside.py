"""The arms whose images were made elsewhere: one for each name in `sources`."""

from tasks.arms.base import Arm


class Outside(Arm):
    version = 1
    declared = "outside"
    role = "candidate"
    style = ("", "h", "-")
    adds_images = True
    is_outside = True
    is_audited = True
    note = (
        "What an outside source learned from is unknown. Copies of held-out images are left out of it, but a generator "
        "that had seen them would flatter its gain."
    )

    def __init__(self, name: str) -> None:
        self.name = self.title = name
        self.subject = f"the source {name}"
