"""An exported dataset with its card: where the images came from, and which are synthetic."""

import json
import textwrap
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from detection.data.errors import InputError
from detection.data.exports.dataset import export
from detection.data.files import new_folder, write_text
from detection.data.record import Record
from tasks.inspection.artifact import Artifact
from tasks.tables import write_csv

COLUMNS = ["file", "split", "synthetic", "id", "source_layout", "seed", "prompt", "generator", "duplicate_of"]


def _without_paths(value: Any) -> Any:
    """A card travels, and this machine's folders are nobody's business."""
    if isinstance(value, dict):
        return {key: _without_paths(inner) for key, inner in value.items()}
    return Path(value).name if isinstance(value, str) and value.startswith(("/", "~")) else value


def _origin(artifact: Artifact) -> dict[str, Any]:
    summary, source = artifact.summary, next(iter(artifact.images.values())).header.source
    about: dict[str, Any] = {
        "source": source,
        **{key: summary[key] for key in ("generator", "sampler", "dropped") if key in summary},
    }
    records = {"settings": summary.get("digest"), "generator_settings": summary.get("generator")}
    about |= {name: record["settings"] for name, digest in records.items() if (record := artifact.record_of(digest))}
    if (generator := artifact.record_of(summary.get("generator"))) and "-full-" in generator["stage"]:
        about["note"] = "This generator saw all the training data."
    return _without_paths(about)


def _card(
    artifacts: Sequence[Artifact], written: Mapping[str, Sequence[Record]], format: str, dropped: Mapping[str, int]
) -> str:
    rows = []
    for split, records in written.items():
        synthetic, boxes = sum(r.source_layout is not None for r in records), sum(len(r.boxes) for r in records)
        rows.append(f"| {split} | {len(records)} | {synthetic} | {boxes} |")
    leaks = sum(record.duplicate_of is not None for records in written.values() for record in records)
    lines = [
        "# Dataset card\n",
        f"Written in {format.upper()} form by geodiffusion {version('geodiffusion')}.\n",
        "| Split | Images | Synthetic | Boxes |\n|---|---|---|---|",
        *rows,
        "\n`images.csv` says which images are synthetic, with each one's source, prompt and seed.",
        "A synthetic image's labels are the boxes that were asked for or pasted: no person has checked them.",
        "The source data's licence and credit still apply.\n",
        *(
            [f"{leaks} held-out images repeat a training image: see `duplicate_of`. Leave them out of scores.\n"]
            if leaks
            else []
        ),
        *(f"Left out: {count} {what}.\n" for what, count in dropped.items()),
        "## Sources\n",
        textwrap.indent(json.dumps(list(map(_origin, artifacts)), indent=2, ensure_ascii=False), "    "),
    ]
    return "\n".join(lines) + "\n"


def hand_over(artifacts: Sequence[Artifact], out: Path, format: str) -> dict[str, Any]:
    for artifact in artifacts:
        if not artifact.images:
            raise InputError(f"{artifact.path} holds no images: it is a {artifact.kind}")
    with new_folder(out) as folder:
        written, dropped = export([part for artifact in artifacts for part in artifact.images.items()], folder, format)
        rows = [
            {"file": record.file_name, "split": split, "synthetic": record.source_layout is not None}
            | {column: "" if (value := getattr(record, column)) is None else value for column in COLUMNS[3:]}
            for split, records in written.items()
            for record in records
        ]
        write_csv(folder / "images.csv", COLUMNS, rows)
        write_text(folder / "README.md", _card(artifacts, written, format, dropped))
    kept = [record.targets if format == "yolo" else record.boxes for records in written.values() for record in records]
    return {"images": len(rows), "boxes": sum(map(len, kept)), "dropped": dropped}
