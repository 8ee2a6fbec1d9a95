"""An artifact by its path, or by the name of the stage that makes it."""

from pathlib import Path

from detection.data.errors import InputError, first_few
from tasks.inspection.artifact import Artifact


def resolve(name: Path) -> Artifact:
    if name.exists():
        return Artifact.at(name)
    from flows.workspace import dvc_repo, workspace_above  # A path needs none of what this imports.

    if len(name.parts) > 1 or not (workspace := workspace_above(Path.cwd())):
        raise InputError(f"{name} does not exist")
    with dvc_repo(workspace) as repo:
        outputs = {stage.addressing: Path(stage.outs[0].fs_path) for stage in repo.index.stages if stage.outs}
    named = [stage for stage in outputs if str(name) in (stage, stage.split("@")[0])]
    made = [stage for stage in named if outputs[stage].exists()]
    if not named:
        raise InputError(f"{name} is neither a path nor a stage of this workspace")
    if len(made) != 1:
        raise InputError(f"{name} could be any of {first_few(made)}" if made else f"{name} has not run yet")
    return Artifact.at(outputs[made[0]])
