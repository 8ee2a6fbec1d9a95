"""Which stages a target needs, which are stale, and why, from DVC's own graph. It runs nothing."""

import shlex
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from detection.base.errors import InputError, first_few
from detection.base.files import read_json
from flows.cli import parser
from flows.running.stage import job_from
from flows.workspace import forecast
from flows.workspace.dvc_adapter import DvcStage, Pipeline, open_pipeline
from flows.workspace.dvc_file import DvcFile, NeedsUpgrade, keep_in_step
from tasks.engine.digests import differences, is_whole
from tasks.engine.scratch import STATE
from tasks.engine.stamps import fresh_stamps, outdated, settings_read
from tasks.graph import CONTENTS, STAGES, STAMP, VERSIONS, Job, declared_as
from tasks.params import Params, load_params

UNFINISHED_UPGRADE = STATE / "upgrades/unfinished"
PARTS = {
    "images": "the training images",
    "train": "the training images or their labels",
    "groups": "the training images, their labels or their groups",
    "val": "the scored val images or their labels",
    "test": "the scored test images or their labels",
}


@dataclass(frozen=True)
class Planned:
    name: str
    job: Job | None
    """None for a stage that the user added to dvc.yaml."""
    after: frozenset[str]
    """Every stage that it needs, directly or not."""
    why: str | None
    """Why it is stale; None if it is cached. One that only follows a stale stage is skipped after all if its inputs
    come out the same."""

    @property
    def stale(self) -> bool:
        return self.why is not None

    @property
    def urgency(self) -> int:
        return self.job.urgency if self.job else len(STAGES)


def _job(stage: DvcStage) -> Job | None:
    ours = stage.command.startswith("geodiffusion stage ")
    return job_from(parser().parse_args(shlex.split(stage.command)[1:])) if ours else None


def describe_input(path: Path) -> str:
    if not path.is_relative_to(CONTENTS):
        return str(path)
    return PARTS.get(path.name, "the budget's images or their labels")


def _describe_stamp(stamp: Path, record: Mapping[str, object], params: Params) -> str:
    about, _, name = stamp.name.partition("-")
    if about == "version":
        name = declared_as(name, params)
        then = dict(record.get("declared_versions") or {}).get(name, 1)  # type: ignore[call-overload]
        if then != VERSIONS[name]:
            return f"this release makes {name} differently (version {then} to {VERSIONS[name]})"
        return f"the code of {name} or watch_source has changed"
    if about == "settings":
        return "its settings have changed"
    sources = {"data": "the dataset has changed", "upgrades": "the workspace was upgraded"}
    if name.startswith("arm-"):
        return f"the source {name.removeprefix('arm-')} has changed"
    return sources.get(name, f"the local files that {name.removeprefix('test-')} names have changed")


def own_changes(
    pipeline: Pipeline,
    name: str,
    job: Job | None,
    params: Params,
    workspace: Path,
    stamps: Mapping[Path, str],
    ignored: Collection[str] = (),
) -> list[str]:
    """How a stage differs from when it last ran, in words. Only the `stamps` that are given are compared, and
    `ignored` are settings that do not count."""
    stage = pipeline.stages[name]
    if stage.outputs and not stage.has_run:
        return ["it has not run"]
    changes = pipeline.changes(name)
    said = list[str]()
    whole = bool(job and is_whole(job, workspace, workspace))
    record = read_json(workspace / job.record) if job and whole else {}
    if job and record and not stage.frozen:
        for stamp in (path for path in job.stamps if path in stamps and path.name.startswith("version-")):
            if not pipeline.was_made_from(name, stamp, stamps[stamp]):  # Its entry may differ in much else too.
                return [_describe_stamp(stamp, record, params)]
    if not stage.frozen:
        keys = (
            [key for key, _, _ in differences(record["settings"], settings_read(job, params))] if job and record else []
        )
        keys = [key for key in keys if not key.startswith(tuple(ignored))]
        moved = [
            path for path in stage.inputs if path in stamps and not pipeline.was_made_from(name, path, stamps[path])
        ]
        # A record also differs where an upgrade has accepted it, so it only names what DVC has noticed.
        noticed = changes.settings or any(path.name.startswith("settings-") for path in moved)
        watched = all(path in stage.inputs and path in stamps for path in job.stamps) if job else True
        if keys and (noticed or not watched):
            said.append(f"{first_few(keys, 3)} changed")
        elif changes.settings:
            said.append(f"{first_few(changes.settings, 3)} changed in params.yaml")
        said += [
            _describe_stamp(p, record, params) for p in moved if job and not (keys and p.name.startswith("settings-"))
        ]
        said += [f"{describe_input(path)} changed" for path in changes.inputs if not (job and path.parent == STAMP)]
        said += ["it runs every time"] * stage.always_runs
    said += ["its command has changed"] * changes.command
    said += [f"{path} is missing or was edited" for path in changes.outputs[:1]]
    return list(dict.fromkeys(said)) or (["its output is damaged"] if job and not whole else [])


def _needed(stages: Mapping[str, DvcStage], target: str) -> dict[str, frozenset[str]]:
    """The stages that a target needs, in order, each with all that it needs. The target is a stage's name or kind."""
    ancestors: dict[str, frozenset[str]] = {}
    for name, stage in stages.items():
        ancestors[name] = stage.after.union(*(ancestors[before] for before in stage.after))
    jobs = {name: _job(stages[name]) for name in ancestors["report"]} if target not in stages else {}
    ends = [name for name, job in jobs.items() if target in (name.split("@")[0], job and job.kind)] or [target]
    if ends[0] not in stages:
        kinds = ", ".join(kind for kind in STAGES if any(job and job.kind == kind for job in jobs.values()))
        raise InputError(
            f"this experiment has no stage {target}: name one from `geodiffusion status`, or one of {kinds}"
        )
    ends += ["trial"] * (target == "report" and "trial" in stages)
    needed = set(ends).union(*(ancestors[end] for end in ends))
    checks = {job.check for name in needed if (job := _job(stages[name])) and job.kind == "sample"}
    needed |= {name for name, stage in stages.items() if name.startswith("check") and _job(stage) in checks}
    return {name: before for name, before in ancestors.items() if name in needed}


def _overlap(a: Path, b: Path) -> bool:
    return a.is_relative_to(b) or b.is_relative_to(a)


def check_upgraded(workspace: Path) -> None:
    if (workspace / UNFINISHED_UPGRADE).exists():
        raise NeedsUpgrade("an upgrade of this workspace was interrupted")
    DvcFile.read(workspace).check()


def _behind_the_checks(plan: Mapping[str, Planned]) -> dict[str, Planned]:
    """Sampling waits for its generator's check. It does not read it, so a changed check samples nothing again."""
    names = {stage.job: name for name, stage in plan.items()}
    checks = {name: names.get(job.check) for job, name in names.items() if job and job.kind == "sample"}
    return {
        name: replace(
            stage, after=stage.after | {check for each in (name, *stage.after) if (check := checks.get(each))}
        )
        for name, stage in plan.items()
    }


def _behind_the_trial(plan: Mapping[str, Planned]) -> list[Planned]:
    """While a generator has yet to be paid for, stages wait for the trial. They do not read it, so DVC cannot know."""
    if "trial" not in plan or not any(
        stage.stale and stage.job and stage.job.kind == "finetune" for stage in plan.values()
    ):
        return list(plan.values())
    first = plan["trial"].after | {"trial"}
    waiting = {name for name, stage in plan.items() if stage.job and stage.job.waits_for_trial}
    return [
        replace(stage, after=stage.after | first) if waiting & {name, *stage.after} else stage
        for name, stage in sorted(plan.items(), key=lambda item: item[0] not in first)
    ]


def make_plan(workspace: Path, target: str) -> list[Planned]:
    """The stages that `target` needs, each after those it depends on."""
    check_upgraded(workspace)
    keep_in_step(workspace, params := load_params(workspace))
    stamps = fresh_stamps(params, workspace, workspace)
    same = forecast.unchanged(forecast.load(workspace, params), workspace)
    plan: dict[str, Planned] = {}
    with open_pipeline(workspace) as pipeline:
        for name, ancestors in _needed(pipeline.stages, target).items():
            stage = pipeline.stages[name]
            job = _job(pipeline.stages[name])
            if name == "stamp":  # DVC always runs it; we can tell whether that would change anything.
                changes = pipeline.changes(name)
                moved = outdated(stamps, workspace) or changes.outputs or changes.command
                reasons = ["a version, a file outside the workspace or a setting has changed"] * bool(moved)
                reasons = reasons if stage.has_run else ["it has not run"]
            else:
                reasons = own_changes(pipeline, name, job, params, workspace, stamps)
                inputs = [path for path in stage.inputs if path not in same and not (job and path.parent == STAMP)]
                stale = [pipeline.stages[each] for each in sorted(stage.after) if plan[each].stale and not stage.frozen]
                follows = [each.name for each in stale if any(_overlap(a, b) for a in inputs for b in each.outputs)]
                reasons = reasons or [f"it follows {first_few(follows, 1)}"] * bool(follows)
            plan[name] = Planned(name, job, ancestors, "; ".join(reasons[:2]) or None)
    return _behind_the_trial(_behind_the_checks(plan))
