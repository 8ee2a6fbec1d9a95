"""Whether a stage's output is still what the stage made. DVC trusts its cache, and restores a damaged file as it is."""

from pathlib import Path

from detection.base.files import read_json
from tasks.engine.digests import file_digest, folder_digest
from tasks.engine.scratch import STATE
from tasks.graph import Job


def is_whole(job: Job, folder: Path, workspace: Path) -> bool:
    """`folder` holds `artifacts/`. Files that have not changed since they were last checked are not read again."""
    output, memory = folder / job.output, workspace / STATE / "digests" / f"output-{job.slug}.json"
    try:
        summary, record = read_json(output / "summary.json"), read_json(folder / job.record)
        return bool(
            summary["digest"] == record["digest"] == folder_digest(output, memory)
            and record.get("summary_digest") in (None, file_digest(output / "summary.json"))
        )
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return False
