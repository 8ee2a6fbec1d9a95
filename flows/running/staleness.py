"""Which stages a target needs, and which are stale, from DVC's own graph. It runs nothing."""

import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import networkx
from dvc.lock import LockError

from detection.base.errors import InputError
from flows.cli import parser
from flows.running.stage import job_from
from flows.workspace.home import dvc_repo
from tasks.engine.integrity import is_whole
from tasks.engine.stamps import fresh_stamps, outdated
from tasks.graph import SETTINGS_READ, Job
from tasks.params import load_params


@dataclass(frozen=True)
class Planned:
    name: str
    job: Job | None
    """None for a stage that the user added to dvc.yaml."""
    after: frozenset[str]
    stale: bool
    """It has changed, or follows a stage that has. DVC skips it after all if its inputs come out the same."""


def _job(stage: Any) -> Job | None:
    ours = isinstance(stage.cmd, str) and stage.cmd.startswith("geodiffusion stage ")
    return job_from(parser().parse_args(shlex.split(stage.cmd)[1:])) if ours else None


def _targets(graph: Any, target: str) -> list[Any]:
    """A stage by its name, or those of a kind that the report needs."""
    by_name = {stage.addressing: stage for stage in graph}
    if target in by_name:
        return [by_name[target]]
    if "report" not in by_name:
        raise InputError("dvc.yaml has no stage named report")
    needed = networkx.descendants(graph, by_name["report"])
    chosen = [stage for stage in needed if stage.addressing.split("@")[0] in (target, f"{target}_full")]
    if not chosen:
        kinds = ", ".join(kind for kind in SETTINGS_READ if any((_job(s) or Job("")).kind == kind for s in needed))
        raise InputError(
            f"this experiment has no stage {target}: name one from `geodiffusion status`, or one of {kinds}"
        )
    return chosen


def _changed(stage: Any, job: Job | None, old_stamps: set[Path]) -> bool:
    try:
        if job and job.kind == "stamp":  # DVC always runs it; we can tell whether that would change anything.
            return bool(old_stamps) or stage.changed_stage() or stage.changed_outs()
        return bool(job and old_stamps & set(job.stamps)) or stage.changed()
    except LockError:  # It is running now.
        return True


def make_plan(workspace: Path, target: str) -> list[Planned]:
    """The stages that `target` needs, each after those it depends on."""
    old_stamps = outdated(fresh_stamps(load_params(workspace), workspace), workspace)
    plan: dict[str, Planned] = {}
    with dvc_repo(workspace) as repo, repo.lock:
        graph = repo.index.graph
        needed = {s for end in _targets(graph, target) for s in (end, *networkx.descendants(graph, end))}
        for stage in networkx.lexicographical_topological_sort(
            graph.subgraph(needed).reverse(), lambda s: s.addressing
        ):
            job, after = _job(stage), frozenset(before.addressing for before in graph.successors(stage))
            stale = any(plan[name].stale for name in after - {"stamp"}) or _changed(stage, job, old_stamps)
            stale = stale or bool(job and job.kind != "stamp" and not is_whole(job, workspace, workspace))
            plan[stage.addressing] = Planned(stage.addressing, job, after, stale)
    return list(plan.values())
