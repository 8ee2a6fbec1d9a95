"""What `ingest` and `split` will make when they rerun after an upgrade.

They are quick, so an upgrade tries them in a copy of the workspace. Stages that follow them are then known to stay
cached wherever their part of the dataset comes out the same.
"""

import contextlib
import shutil
from collections.abc import Sequence
from pathlib import Path

from detection.base.errors import InputError
from detection.base.files import read_json, write_json, write_text
from tasks.engine.digests import digest_of, file_digest, is_whole
from tasks.engine.scratch import STATE, clear_scratch
from tasks.engine.stamps import fresh_stamps, settings_read, write_stamps
from tasks.graph import CONTENTS, HELD_OUT, Job
from tasks.params import Params

FILE = STATE / "forecast.json"
INGEST = Job("ingest")
Forecast = dict[str, str]
"""By path, the digest that it will have."""


def _digest(path: Path) -> str | None:
    file = path / "summary.json" if path.is_dir() else path
    return file_digest(file) if file.is_file() else None


def unchanged(forecast: Forecast, folder: Path) -> set[Path]:
    return {Path(path) for path, digest in forecast.items() if _digest(folder / path) == digest}


def _link(job: Job, workspace: Path, copy: Path) -> None:
    for path in (job.output, job.record):
        (copy / path).parent.mkdir(parents=True, exist_ok=True)
        (copy / path).symlink_to(workspace / path)


def describe_stored(workspace: Path, splits: Sequence[Job], source: str, copy: Path) -> None:
    """Write in `copy` the digests of the dataset's parts as the workspace has them now."""
    from tasks.engine.contents import write_contents  # Imported here because it is slow, and `status` needs none of it.

    with contextlib.chdir(copy):
        for job in (job for job in (INGEST, *splits) if is_whole(job, workspace, workspace)):
            _link(job, workspace, copy)
            with contextlib.suppress(InputError):  # A budget that is stale may name images that are gone.
                write_contents(job, source)


def try_out(
    workspace: Path, params: Params, text: str, held_out: str, splits: Sequence[Job], copy: Path, stored: Path | None
) -> Forecast:
    """`text` is the upgraded `params.yaml`. With `stored`, from `describe_stored`, the shards stay as they are."""
    from tasks.engine.execute import execute

    copy.mkdir()
    write_text(copy / "params.yaml", text)
    write_text(copy / HELD_OUT, held_out)
    if stored:
        _link(INGEST, workspace, copy)
        shutil.copytree(stored / CONTENTS / INGEST.slug, copy / CONTENTS / INGEST.slug)
    with contextlib.chdir(copy):
        write_stamps(params, workspace)
        for job in splits if stored else (INGEST, *splits):
            execute(job, workspace)
            clear_scratch(workspace, job)
        paths = [*CONTENTS.rglob("*"), *(job.output for job in splits)]
        return {str(path): digest for path in paths if (digest := _digest(path))}


def _conditions(workspace: Path, params: Params) -> str:
    stamps = fresh_stamps(params, workspace, workspace, [*INGEST.stamps, *Job("split").stamps])
    return digest_of([list(stamps.values()), settings_read(INGEST, params), _digest(workspace / HELD_OUT)])


def save(workspace: Path, params: Params, forecast: Forecast) -> None:
    write_json(workspace / FILE, {"conditions": _conditions(workspace, params), "digests": forecast})


def load(workspace: Path, params: Params) -> Forecast:
    """Nothing, if the data or its settings have changed since the upgrade."""
    saved = read_json(workspace / FILE) if (workspace / FILE).exists() else None
    return saved["digests"] if saved and saved["conditions"] == _conditions(workspace, params) else {}
