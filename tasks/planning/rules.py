"""The plan: one pure function of the data's fingerprint, this machine's speeds and the hours."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from detection.data.fingerprint import Fingerprint
from detection.detectors import DETECTORS
from detection.evaluation.bootstrap import BLOCKS
from tasks.arms import arm_named
from tasks.graph import jobs
from tasks.planning.costs import Sizes, Speeds, steps_of, whole_run_seconds
from tasks.planning.draft import Draft
from tasks.planning.sizing import Hardware, sized
from tasks.verdict.comparisons import ALPHA
from tasks.verdict.interval import reaches

MIN_IMAGES = 20
"""A budget with fewer images is dropped, if a larger one is listed."""
MANY_IMAGES = 1000
"""From here a detector's batch doubles, which learns as much from an image and costs less for each."""
MIN_REPEATS = 3
GOOD_REPEATS = 5
MAX_REPEATS = 10
GOOD_EPOCHS = 60
"""With this many passes over its pixels, a detector is near its plateau."""
MAX_OVER_GOOD = 4
SYNTHETIC_IMAGES = (1000, 20000)
SHOWINGS = 4
"""How often a detector sees each synthetic image."""
ASSUMED_NOISE = (0.7, 4.7)
"""In points of mAP: the deviation of one repeat's gain, and that which one held-out group would give."""


@dataclass(frozen=True)
class Plan:
    draft: Draft
    hours: float
    """What the run will take."""
    is_enough: bool
    """False if the least that gives a sound answer, which this plan then is, takes more hours than were given."""
    steps: dict[str, int]
    """By the name of each stage that trains."""
    detectable: float | None
    """The gain that it would find four times in five, if the noise is `ASSUMED_NOISE`."""


@dataclass(frozen=True)
class _Effort:
    """What more time can buy."""

    steps: int
    draws: int
    seeds: int
    budgets: tuple[int, ...]
    detectors: tuple[str, ...]


def usable_budgets(draft: Draft, train_images: int) -> list[int]:
    """Smallest first. The fingerprint is taken from the first, and every plan keeps it."""
    budgets: list[int] = sorted(draft["budgets"])
    if "budgets" in draft.yours:
        return budgets
    kept = [each for each in budgets if each * train_images >= 100 * MIN_IMAGES or each == draft["verdict.budget"]]
    return kept or budgets[-1:]


def _length(draft: Draft, recipe: str, steps: int, images: int, why: str) -> Draft:
    if {f"{recipe}.steps", f"{recipe}.epochs"} & draft.yours:
        return replace(draft, declined=draft.declined | {f"{recipe}.steps"})
    draft = draft.choose(f"{recipe}.steps", steps, why).choose(f"{recipe}.epochs", None, "the length is set in steps")
    return draft.choose(f"{recipe}.steps_images", images, "the smallest budget; larger ones get more steps")


def _spent(draft: Draft, effort: _Effort, sizes: Sizes, hardware: Hardware) -> Draft:
    wanted = (len(draft["budgets"]), len(draft["detectors"]))
    for key, listed, count in zip(("budgets", "detectors"), (effort.budgets, effort.detectors), wanted, strict=True):
        why = "there is time for all" if len(listed) == count else "the others would need more hours or more images"
        draft = draft.choose(key, list(listed), why)
    why = "each repeats the choice of images, the generator and the training" if effort.draws > 1 else "one is enough"
    why = "more generators would need more hours" if effort.draws == 1 < effort.seeds else why
    draft = draft.choose("draws", list(range(effort.draws)), why)
    why = "an interval needs repeats" if effort.seeds > 1 else "each draw trains from a seed of its own"
    draft = draft.choose("seeds", list(range(effort.seeds)), why)

    images = sizes.budget(min(effort.budgets))
    floor = hardware.detector_steps
    why = "the floor" if effort.steps == floor else f"as many as are of use in the time, over a floor of {floor}"
    for name in DETECTORS:
        draft = _length(draft, f"{name}.train", effort.steps, images, why)
    draft = _length(draft, "judge.train", floor, sizes.train, "the floor")
    steps = round(hardware.generator_steps * math.sqrt(effort.steps / floor), -1)
    draft = _length(
        draft, "finetune", int(steps), images, f"it follows the detectors', from {hardware.generator_steps}"
    )
    shown = effort.steps * draft[f"{draft.lead(effort.detectors)}.train.batch"] / 2
    enough = int(min(max(round(shown / SHOWINGS, -2), SYNTHETIC_IMAGES[0]), SYNTHETIC_IMAGES[1]))
    for section in ("layouts", "paste"):
        draft = draft.choose(f"{section}.enough", enough, f"a detector sees about {shown:,.0f} extra images")
    return draft


def _repeats(draft: Draft) -> list[tuple[int, int]]:
    """The draws and seeds that a plan may choose, from the least that is sound to the best."""
    draws, seeds = (len(draft[key]) if key in draft.yours else None for key in ("draws", "seeds"))
    counts = range(MIN_REPEATS, MAX_REPEATS + 1)
    if len(draft["arms"]) == 1 or (draws and (seeds or draws > 1)):
        return [(draws or 1, seeds or 1)]
    if draws:
        return [(draws, count) for count in counts]
    one_draw = [(1, seeds or MIN_REPEATS)] if (seeds or MIN_REPEATS) >= MIN_REPEATS else []
    return [*one_draw, *((count, seeds or 1) for count in counts)]


def _good_steps(draft: Draft, images: int, hardware: Hardware) -> int:
    detector = draft[draft.lead(draft["detectors"])]
    crops = math.prod(detector["size"]) / math.prod(detector.get("crop_size") or detector["size"])
    steps = GOOD_EPOCHS * images * max(crops, 1) / detector["train"]["batch"]
    return int(round(max(steps, 2 * hardware.detector_steps), -2))


def _most_steps(effort: _Effort, limit: int, fits: Callable[[_Effort], bool]) -> _Effort:
    """By bisection, in hundreds."""
    low, high = effort.steps // 100, limit // 100
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if fits(replace(effort, steps=100 * middle)) else (low, middle - 1)
    return replace(effort, steps=100 * low)


def shaped(draft: Draft, data: Fingerprint, sizes: Sizes, hardware: Hardware, cores: int | None) -> Draft:
    """All that the speeds depend on. `cores` is None where GPUs decide how many stages run at once."""
    images = sizes.budget(usable_budgets(draft, sizes.train)[0])
    draft = sized(draft, data, images, hardware)
    for name in (name for name in (*DETECTORS, "judge") if name in draft.settings):
        batch = draft[f"{name}.train.batch"] * (2 if images >= MANY_IMAGES else 1)
        draft = draft.choose(
            f"{name}.train.batch", batch, f"it doubles from {MANY_IMAGES} images, and there are {images}"
        )
    generates = any(arm_named(arm).generator for arm in draft["arms"])
    draft = draft.choose("trial", generates, "a generator is of no use to a detector that cannot learn the data")
    if generates and "real" in draft["arms"]:
        draft = draft.choose(
            "sampler.fast", "auto", "shortcuts are taken if they hold fidelity on the budget's layouts"
        )
    if cores is None:
        return draft
    trainings = math.prod(_repeats(draft)[0]) * len(draft.params.compared_arms)
    trainings *= math.prod(len(draft[key]) for key in ("budgets", "detectors") if key in draft.yours)
    return draft.choose("runtime.jobs", min(cores, trainings), f"{cores} cores, for at least {trainings} trainings")


def plan(draft: Draft, sizes: Sizes, speeds: Speeds, hours: float, hardware: Hardware, lanes: int) -> Plan:
    """`draft` is what `shaped` gives. The plan starts from the least that is sound, and adds what the hours allow:
    draws in place of seeds, steps up to the plateau, repeats, budgets, detectors, and then more steps and repeats."""
    budgets = usable_budgets(draft, sizes.train)
    detectors = tuple(draft["detectors"])
    needed = {draft["verdict.detector"], *draft.settings.get("audit", {}).get("by", ())}
    repeats = _repeats(draft)

    def seconds(effort: _Effort) -> float:
        return whole_run_seconds(_spent(draft, effort, sizes, hardware).params, sizes, speeds, lanes)

    def fits(effort: _Effort) -> bool:
        return seconds(effort) <= hours * 3600

    def with_repeats(effort: _Effort, most: int) -> _Effort:
        for draws, seeds in repeats[repeats.index((effort.draws, effort.seeds)) + 1 :]:
            if (draws if draws > 1 else seeds) > most or not fits(more := replace(effort, draws=draws, seeds=seeds)):
                break
            effort = more
        return effort

    kept = [each for each in budgets if each in (budgets[0], draft["verdict.budget"]) or "budgets" in draft.yours]
    first = tuple(name for name in detectors if name in needed or "detectors" in draft.yours) or detectors[:1]
    effort = _Effort(hardware.detector_steps, *repeats[0], tuple(kept), first)
    if is_enough := fits(effort):
        good = _good_steps(draft, sizes.budget(budgets[0]), hardware)
        effort = _most_steps(with_repeats(effort, MIN_REPEATS), good, fits)
        if effort.steps >= good:
            effort = with_repeats(effort, GOOD_REPEATS)
            effort = more if fits(more := replace(effort, budgets=tuple(budgets))) else effort
            if len(effort.budgets) == len(budgets) and fits(more := replace(effort, detectors=detectors)):
                effort = more
            effort = with_repeats(_most_steps(effort, MAX_OVER_GOOD * good, fits), MAX_REPEATS)

    params = (chosen := _spent(draft, effort, sizes, hardware)).params
    steps = {name: count for name, job in jobs(params).items() if (count := steps_of(job, params, sizes)) is not None}
    count = effort.draws if effort.draws > 1 else effort.seeds
    variances = (ASSUMED_NOISE[0] ** 2 / count, ASSUMED_NOISE[1] ** 2 / sizes.groups)
    has_interval = min(count, sizes.groups, len(params.arms)) > 1
    detectable = (
        reaches(variances[0], count, variances[1], min(sizes.groups, BLOCKS), ALPHA)[1] if has_interval else None
    )
    return Plan(chosen, seconds(effort) / 3600, is_enough, steps, detectable)
