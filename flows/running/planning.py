"""`geodiffusion plan`: look at the data, time this machine, and write the rules' choices into `params.yaml`."""

import math
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from detection.base.documents import parse_yaml
from detection.base.errors import first_few
from detection.base.files import write_text
from detection.data.fingerprint import fingerprint
from flows.running.estimate import measure, untimed_lines
from flows.running.gpus import describe_gpus, lanes_for, usable_gpus
from flows.running.staleness import check_upgraded, make_plan
from flows.workspace.dvc_file import keep_in_step
from flows.workspace.params_file import inline
from flows.workspace.plan_file import PlanRecord, draft_of, planned_text, settings_digest
from tasks.arms import arm_named
from tasks.engine.digests import digest_of
from tasks.engine.progress import duration
from tasks.engine.runtime import core_count
from tasks.engine.sources import check_sources
from tasks.graph import Job, jobs
from tasks.params import Params, load_params, params_text, parse_params
from tasks.planning.assumed import assumed_speeds
from tasks.planning.costs import Sizes
from tasks.planning.memory import ASSUMED_GB, fitted_to_memory
from tasks.planning.preview import preview
from tasks.planning.rules import Plan, plan, shaped, usable_budgets
from tasks.planning.sizing import CPU, GPU

MAX_JOBS = 8
"""Each takes about 1.5 GB of memory."""
UNTIMED = (
    "budgets",
    "draws",
    "seeds",
    "verdict",
    "evaluate",
    "trial",
    "mix",
    "layouts",
    "paste",
    "repeat",
    "audit",
    "sources",
    "check",
)
"""Sections on which no speed depends."""


@dataclass(frozen=True)
class Outcome:
    plan: Plan
    hours_given: float
    is_assumed: bool
    sizes: Sizes
    yours: list[str]
    """Keys that the rules would have chosen, had the user not set them."""
    made_stale: list[str]

    def as_data(self) -> dict[str, Any]:
        choices = self.plan.draft.choices.items()
        return {
            "hours": self.plan.hours,
            "steps": self.plan.steps,
            "hours_given": self.hours_given,
            "enough_hours": self.plan.is_enough,
            "assumed": self.is_assumed,
            "detectable": self.plan.detectable,
            "settings": {key: choice.value for key, choice in choices},
            "reasons": {key: choice.reason for key, choice in choices if choice.reason},
            "yours": self.yours,
            "made_stale": self.made_stale,
        }

    def lines(self) -> list[str]:
        params = self.plan.draft.params
        used = {*params.detectors, *(section for arm in params.arms for section in arm_named(arm).sections)}
        used = (used | {self.plan.draft.lead(params.detectors)}) - {"judge"}
        said = [f"The plan, for {self.sizes.train} training images and {self.sizes.held_out} held-out ones:"]
        order = list(Params.model_fields)
        for key, choice in sorted(self.plan.draft.choices.items(), key=lambda item: order.index(item[0].split(".")[0])):
            is_routine = key.endswith(("keep_aspect", "epochs", "steps_images", "grid", "unnamed", "proposals"))
            if choice.reason and not is_routine and ("." not in key or key.split(".")[0] in used):
                said.append(f"  {key:<32}{inline(choice.value):<18} {choice.reason}")
        said += [f"Left as you set them: {first_few(self.yours, 12)}."] * bool(self.yours)
        where = (
            "assumed for one A100, as this machine has no GPU: plan again there" if self.is_assumed else "timed here"
        )
        said.append(
            f"The run will take about {self.plan.hours:.2g} hours ({duration(self.plan.hours * 3600)}), {where}."
        )
        said += untimed_lines(params)
        if not self.plan.is_enough:
            needed = math.ceil(self.plan.hours * 100) / 100
            said.append(
                f"{self.hours_given:g} hours are too few for a sound answer. This, the least, needs {needed:g}."
            )
        if self.plan.detectable:
            said.append(f"If the noise is as usual, it could detect a gain of about {self.plan.detectable:.1f} mAP.")
        else:
            said.append("It will give no interval, which needs two arms and several repeats.")
        if self.made_stale:
            said.append(f"It makes {len(self.made_stale)} finished stages stale: {first_few(self.made_stale)}.")
        return said


def _cached(workspace: Path) -> set[str]:
    if not (workspace / Job("ingest").record).exists():
        return set()
    return {stage.name for stage in make_plan(workspace, "report") if not stage.stale and stage.name != "stamp"}


def plan_workspace(workspace: Path, hours: float | None = None) -> Outcome:
    """The caller holds the workspace's lock. Nothing is written unless a plan is made."""
    check_upgraded(workspace)
    record = PlanRecord.of(workspace)
    check_sources(load_params(workspace), workspace)
    hardware = GPU if record.preset == "gpu" else CPU
    hours = hours or record.hours or hardware.hours
    draft = draft_of(text := params_text(workspace), record)
    runtime = draft.params.runtime
    gpus = usable_gpus(
        runtime.model_copy(update={"device": "auto"}) if hardware is GPU and runtime.device == "cuda" else runtime
    )
    is_assumed = hardware is GPU and not gpus
    cached = _cached(workspace)

    with tempfile.TemporaryDirectory() as scratch:
        data = preview(
            draft.params, workspace, Path(scratch), "ingest" in cached, lambda images: usable_budgets(draft, images)[0]
        )
        facts = fingerprint(data.budget)
        cores = None if gpus or is_assumed else min(core_count(), MAX_JOBS)
        shape = shaped(draft, facts, data.sizes, hardware, cores)
        if gpus or is_assumed:
            card = describe_gpus(*gpus).memory_gb if gpus else None
            shape = fitted_to_memory(shape, min(filter(None, (card, runtime.gpu_memory)), default=ASSUMED_GB))
        params = shape.params
        digest = digest_of([params.model_dump(mode="json", exclude=set(UNTIMED), warnings=False), core_count(), gpus])
        if is_assumed:
            speeds = assumed_speeds(params, data.ingest)
        elif digest == record.speeds_digest:  # Timings are noisy, and planning again must not make finished work stale.
            speeds = record.speeds
        else:
            speeds = measure(jobs(params).values(), params, data, workspace)
    made = plan(shape, data.sizes, speeds, hours, hardware, 1 if is_assumed else lanes_for(params.runtime, gpus))

    text = planned_text(text, made.draft, record.values)
    params = parse_params(parse_yaml(text, "params.yaml"))
    record.hours = hours
    record.promised_hours = made.hours
    record.values = {key: choice.value for key, choice in made.draft.choices.items()}
    record.settings_digest = settings_digest(params)
    record.speeds = speeds
    record.speeds_digest = "" if is_assumed else digest
    write_text(workspace / "params.yaml", text)
    record.write(workspace)
    keep_in_step(workspace, params)
    yours = sorted(key for key in made.draft.declined if not key.endswith(("epochs", "steps_images")))
    made_stale = sorted((cached - _cached(workspace)) & jobs(params).keys())
    return Outcome(made, hours, is_assumed, data.sizes, yours, made_stale)
