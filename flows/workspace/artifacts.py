"""An artifact by its path, or by the name of the stage that makes it, and whether that stage is stale."""

from collections.abc import Sequence
from pathlib import Path

from detection.base.errors import InputError, first_few
from tasks.inspection.artifact import Artifact


def _outputs(workspace: Path) -> dict[str, Path]:
    from flows.workspace.home import dvc_repo  # Imported here because it is slow, and only a workspace needs it.

    with dvc_repo(workspace) as repo:
        return {stage.addressing: Path(stage.outs[0].fs_path) for stage in repo.index.stages if stage.outs}


def workspace_above(start: Path) -> Path | None:
    return next((up for up in (start, *start.parents) if (up / "dvc.yaml").is_file() and (up / ".dvc").is_dir()), None)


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


def stale_notice(paths: Sequence[Path]) -> dict[str, str]:
    """Under the key `stale`, why the first of these outputs that is out of date is so. Empty if none is."""
    for path in (path.resolve() for path in paths):
        workspace = workspace_above(path)
        if not workspace or not path.is_relative_to(workspace / "artifacts"):
            continue
        from flows.running.staleness import make_plan

        try:
            name = next((name for name, out in _outputs(workspace).items() if path.is_relative_to(out)), None)
            if name is None:
                return {"stale": f"{path.relative_to(workspace)} is stale: params.yaml no longer asks for it"}
            if make_plan(workspace, name)[-1].stale:
                return {"stale": f"{name} is stale: its settings or inputs have changed since it ran"}
        except InputError as error:
            return {"stale": f"{path.relative_to(workspace)} may be stale: {error}"}
    return {}
