"""Whether a generator has failed its check, and what to try then. It imports no torch."""

from tasks.verdict.results import Checked

GENERATOR_FAILED = "the generator failed"
PICTURES = "pictures.jpg"
MIN_OBJECTS = 12
"""With fewer on either side, chance alone could fail a good generator."""
REMEDY = (
    "Give it real objects to work from, with generator.conditioning: tokens+canvas+exemplars and "
    "layouts.real_backgrounds: 1. If it has them, lower sampler.variation or finetune.lr. Or raise finetune.steps."
)
FIGURES = {"recognisable": "are recognisable", "in_place": "are where they were asked for"}


def failure(checked: Checked, least: float) -> str:
    """Why the generator has failed: a figure is under `least` of the real objects' own. Empty if it has not."""
    if not (checked.real and checked.generated) or min(checked.real.objects, checked.generated.objects) < MIN_OBJECTS:
        return ""
    for name, words in FIGURES.items():
        own, real = (getattr(side, name) for side in (checked.generated, checked.real))
        if own < least * real:
            return f"{own:.0%} of its objects {words}, against {real:.0%} of real ones"
    return ""


def stop_message(problem: str, pictures: object) -> str:
    return (
        f"{problem}. Look at {pictures}, where each row of real pictures has generated ones below it. {REMEDY} "
        "To go on anyway: `geodiffusion run --set check.stop=false`"
    )
