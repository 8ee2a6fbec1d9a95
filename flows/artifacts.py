"""An artifact by its path, or by the name of the stage that makes it."""

import logging
from pathlib import Path

from detection.data.errors import InputError, first_few
from tasks.inspection.artifact import Artifact


def resolve(name: Path) -> Artifact:
    if name.exists():
        return Artifact.at(name)
    workspace = next((up for up in (Path.cwd(), *Path.cwd().parents) if (up / "dvc.yaml").is_file()), None)
    if workspace is None or len(name.parts) > 1:
        raise InputError(f"{name} does not exist")
    from dvc.exceptions import DvcException
    from dvc.repo import Repo

    logging.getLogger("dvc").setLevel(logging.ERROR)
    try:
        with Repo(str(workspace)) as repo:
            outputs = {stage.addressing: Path(stage.outs[0].fs_path) for stage in repo.index.stages if stage.outs}
    except DvcException as error:
        raise InputError(f"DVC cannot read this workspace: {' '.join(str(error).split())}") from None
    named = [stage for stage in outputs if str(name) in (stage, stage.split("@")[0])]
    made = [stage for stage in named if outputs[stage].exists()]
    if not named:
        raise InputError(f"{name} is neither a path nor a stage of this workspace")
    if len(made) != 1:
        raise InputError(f"{name} could be any of {first_few(made)}" if made else f"{name} has not run yet")
    return Artifact.at(outputs[made[0]])
