"""An artifact by its path, or by the name of the stage that makes it, and whether that stage is stale."""

from collections.abc import Sequence
from pathlib import Path

from detection.base.documents import parse_yaml
from detection.base.errors import InputError, first_few
from flows.workspace.home import workspace_above
from flows.workspace.params_file import without_idle_settings
from tasks.graph import ARTIFACTS, jobs
from tasks.inspection.artifact import Artifact
from tasks.params import params_text, parse_params


def _outputs(workspace: Path) -> dict[str, Path]:
    params = parse_params(parse_yaml(without_idle_settings(params_text(workspace))[0], "params.yaml"))
    return {name: workspace / job.output for name, job in jobs(params).items()}


def resolve(name: Path) -> Artifact:
    if name.exists():
        return Artifact.at(name)
    if len(name.parts) > 1 or not (workspace := workspace_above(Path.cwd())):
        raise InputError(f"{name} does not exist")
    outputs = _outputs(workspace)
    named = [stage for stage in outputs if str(name) in (stage, stage.split("@")[0])]
    made = [stage for stage in named if outputs[stage].exists()]
    if not named:
        raise InputError(f"{name} is neither a path nor a stage of this workspace")
    if len(made) != 1:
        raise InputError(f"{name} could be any of {first_few(made)}" if made else f"{name} has not run yet")
    return Artifact.at(outputs[made[0]])


def _why_stale(workspace: Path, name: str) -> str | None:
    # Imported here because they are slow, and only an artifact in a workspace needs them.
    from flows.running.staleness import make_plan
    from flows.workspace.dvc_file import NeedsUpgrade
    from flows.workspace.upgrade import Survey

    try:
        return make_plan(workspace, name)[-1].why
    except NeedsUpgrade:  # What an earlier release made is as good as it was, if nothing else has changed.
        return Survey(workspace).why_not_current(name)


def stale_notice(paths: Sequence[Path]) -> dict[str, str]:
    """Under the key `stale`, why the first of these outputs that is out of date is so. Empty if none is."""
    for path in (path.resolve() for path in paths):
        workspace = workspace_above(path)
        if not workspace or not path.is_relative_to(workspace / ARTIFACTS):
            continue
        try:
            name = next((name for name, out in _outputs(workspace).items() if path.is_relative_to(out)), None)
            if name is None:
                return {"stale": f"{path.relative_to(workspace)} is stale: params.yaml no longer asks for it"}
            if why := _why_stale(workspace, name):
                return {"stale": f"{name} is stale: {why}"}
        except (InputError, OSError) as error:
            return {"stale": f"{path.relative_to(workspace)} may be stale: {error}"}
    return {}
