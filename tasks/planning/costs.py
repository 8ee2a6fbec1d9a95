"""What each stage and a whole run will cost, from measured speeds. Nothing here measures or reads anything."""

import math
from collections.abc import Mapping, Set
from dataclasses import dataclass, field, replace

from tasks.arms import ARMS, arm_named
from tasks.engine.stamps import settings_read
from tasks.graph import GATHERS, Job, jobs
from tasks.params import Params

RUN_SECONDS = 15.0
"""Starting Prefect, and importing torch for the first stage."""
START_SECONDS = 1.0
SECONDS_PER_PLANNED_STAGE = 0.035
"""What DVC adds to each stage. It reads and writes the whole graph, so that grows with the experiment."""
MAX_TRAINING_LAYOUTS = 1000
"""The most training layouts that `fidelity` draws, to look for copying."""
MAX_TRIAL_IMAGES = 300
SHORTCUT_LAYOUTS = 48
CHECK_SECONDS = 0.08
"""About what the features of one checked object, and of the crops that it is compared with, take on one core."""


@dataclass(frozen=True)
class Cost:
    seconds: float = 0.0
    bytes: float = 0.0


@dataclass(frozen=True)
class Speed:
    """Of one model."""

    start: Cost = Cost()
    """Building it, and its checkpoint."""
    step: float = 0.0
    image: Cost = Cost()
    """Detecting in one image, drawing one, or encoding one."""


Speeds = Mapping[str, Speed]
"""By each detector's name, and for `judge`, `generator`, `encode`, `ingest`, and the generator on `whole layouts`."""


@dataclass(frozen=True)
class Sizes:
    """Counts of images, which need no label."""

    train: int
    held_out: int
    groups: int
    """Of the held-out images."""
    sources: Mapping[str, int] = field(default_factory=dict)
    """By name, the images of those sources that have been counted."""

    def budget(self, percent: int | None) -> int:
        return math.ceil(self.train * (percent or 100) / 100)


def models_of(job: Job) -> list[str]:
    """The speeds that its cost needs."""
    own = {
        "encode": ["encode"],
        "finetune": ["generator"],
        "sample": ["generator"],
        "judge": ["judge"],
        "oracle": ["judge"],
    }
    own |= {
        "check": ["generator"],
        "fidelity": ["whole layouts", "judge"],
        "shortcuts": ["generator", str(job.detector)],
    }
    return own.get(job.kind, [job.detector] if job.detector else [])


def steps_of(job: Job, params: Params, sizes: Sizes) -> int | None:
    """None for a stage that trains nothing."""
    if job.kind == "finetune":
        return (
            0 if params.generator.released else params.for_arm(job.arm).finetune.total_steps(sizes.budget(job.budget))
        )
    if job.kind in ("train", "judge"):
        return int(params.detector(job.detector or "judge").length.total_steps(sizes.budget(job.budget)))
    return None


def _each(speed: Speed, images: float, processes: int = 1) -> Cost:
    return Cost(speed.start.seconds + speed.image.seconds * images / processes, speed.image.bytes * images)


def _check_seconds(params: Params, generator: Speed) -> float:
    """A layout is taken to have four new objects."""
    objects = params.check.objects if params.check.features else 0
    return objects * (CHECK_SECONDS + 1.5 / 4 * generator.image.seconds)


def cost(job: Job, params: Params, sizes: Sizes, speeds: Speeds) -> Cost:
    """Image features are taken to cost as much again as judging."""
    images = sizes.budget(job.budget)
    params = params.for_arm(job.arm)
    speed = next((speeds[name] for name in models_of(job)), Speed())
    arm = arm_named(job.arm or "real")
    extra = sizes.sources.get(arm.home, sizes.train) if arm.is_outside else arm.extra_images(params, images)
    if (steps := steps_of(job, params, sizes)) is not None:
        share = params.mix.share_of(images, extra) if job.kind == "train" and extra and params.rule == "paper" else 0
        checking = _check_seconds(params, speed) if job.kind == "finetune" and steps and params.check.stop else 0
        return Cost(checking + speed.start.seconds + speed.step / (1 - share) * steps, speed.start.bytes)
    match job.kind:
        case "ingest":
            return speeds["ingest"].start
        case "source":
            whole = speeds["ingest"].start
            share = extra / (sizes.train + sizes.held_out)
            return Cost(whole.seconds * (1 + share), whole.bytes * share)
        case "quality":
            return Cost(CHECK_SECONDS * 3 * min((params.fidelity and params.fidelity.images) or extra, sizes.held_out))
        case "shortcuts":
            tried = sum(each.work for each in (params.sampler, *params.sampler.shortcuts())) / params.sampler.work
            return Cost(_each(speed, SHORTCUT_LAYOUTS * tried).seconds) if tried > 1 else Cost()
        case "encode":
            return _each(speed, images)
        case "sample":
            return _each(speed, extra, params.runtime.processes)
        case "audit":
            return Cost(_each(speed, images + extra).seconds)
        case "check":
            return Cost(speed.start.seconds + _check_seconds(params, speed))
        case "aim":
            return Cost(_each(speed, min(images, MAX_TRIAL_IMAGES)).seconds)
        case "trial":
            return Cost(_each(speed, min(sizes.held_out, MAX_TRIAL_IMAGES)).seconds)
        case "evaluate" | "choose":
            halfway = params.equal.average and arm.role == "baseline" and params.evaluate.split == "val"
            return _each(speed, (1.2 + halfway) * sizes.held_out)
        case "oracle":
            return _each(speed, 2 * min(params.fidelity.images or sizes.held_out, sizes.held_out))
        case "fidelity":
            layouts = min(params.fidelity.images or sizes.held_out, sizes.held_out)
            count = layouts * (1 + 2 * params.fidelity.moved) + min(layouts, images, MAX_TRAINING_LAYOUTS)
            drawing = _each(speed, count)
            return Cost(drawing.seconds + _each(speeds["judge"], 2 * count).seconds, drawing.bytes)
    return Cost(*ARMS[job.kind].cost(params, images)) if job.kind in ARMS else Cost()


def _repeats_its_twin(job: Job, twin: Job, params: Params) -> bool:
    if arm_named(job.arm).is_variant:
        return settings_read(job, params) == settings_read(twin, params)
    return job.slug > twin.slug


def stage_costs(
    stages: Mapping[str, Job | None], planned: int, params: Params, sizes: Sizes, speeds: Speeds
) -> dict[str, Cost]:
    """With what starting each adds, in an experiment of `planned` stages. Of two twins, only one does the work."""
    present = set(stages.values())
    costs = {}
    for name, job in stages.items():
        is_free = not job or (job.twin and job.twin in present and _repeats_its_twin(job, job.twin, params))
        work = cost(job, params, sizes, speeds) if job and not is_free else Cost()
        costs[name] = replace(work, seconds=work.seconds + START_SECONDS + SECONDS_PER_PLANNED_STAGE * planned)
    return costs


def wall_seconds(costs: Mapping[str, Cost], after: Mapping[str, Set[str]], lanes: int) -> float:
    """As the flow does it: whenever a lane is free, the first stage of `costs` that is ready starts there."""
    waits = {name: after[name] & costs.keys() for name in costs}
    running = dict[str, float]()
    done = set[str]()
    now = 0.0
    while waits or running:
        for name in [name for name, before in waits.items() if before <= done][: lanes - len(running)]:
            running[name] = now + costs[name].seconds
            del waits[name]
        now = running.pop(name := min(running, key=running.__getitem__))
        done.add(name)
    return RUN_SECONDS + now if costs else 0.0


def whole_run_seconds(params: Params, sizes: Sizes, speeds: Speeds, lanes: int) -> float:
    """Of an experiment of which nothing has run."""
    stages = dict(sorted(jobs(params).items(), key=lambda item: item[1].urgency))
    names = {job: name for name, job in stages.items()}
    after = {}
    for name, job in stages.items():
        after[name] = {names[maker] for read in job.stage.reads if (maker := job.upstream(read)) in names}
        optional = job.optional_inputs(params).values()
        after[name] |= {each for each, other in stages.items() if other.output in optional} if optional else set()
        after[name] |= {names[job.check]} if job.kind == "sample" and job.check in names else set()
        after[name] |= {"trial"} if job.waits_for_trial else set()
        if job.kind in GATHERS:
            earlier = (each for each, other in stages.items() if other.urgency < job.urgency)
            after[name] |= {each for each in earlier if job.arm in (None, stages[each].arm)}
    return wall_seconds(stage_costs(stages, len(stages), params, sizes, speeds), after, lanes)
