"""Commands that need no workspace."""

import tempfile
from pathlib import Path
from typing import Literal

from detection.data.errors import InputError
from detection.data.files import write_json
from detection.data.formats.detect import read_source
from detection.data.ingest import ingest
from detection.data.settings import Format
from flows.messages import counts
from tasks.progress import Progress


def ingest_folder(folder: Path, out: Path, format: Format | Literal["auto"]) -> None:
    """`out` appears whole, or not at all."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} exists and is not an empty folder")
    source, target = read_source(folder.resolve(), format), out.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=f".{target.name}.") as scratch:
        shards = Path(scratch, "shards")
        summary = ingest(source, shards, progress=Progress("images", len(source.entries)))
        write_json(shards / "summary.json", summary)
        shards.replace(target)
    print(f"{out}: {counts(summary)}")
