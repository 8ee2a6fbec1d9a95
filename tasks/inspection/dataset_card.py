"""An exported dataset with its card: where the images came from, and which are synthetic."""

import json
import textwrap
from collections import Counter
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from detection.base.errors import InputError
from detection.base.files import new_folder, write_text
from detection.data.exports.dataset import Part, export
from detection.data.record import Record, real_pixels
from tasks.arms import ARMS, arm_named
from tasks.engine.tables import write_csv
from tasks.inspection.artifact import Artifact, json_object
from tasks.verdict.wording import pixels_sentence

UNCHECKED = "A synthetic image's labels are the boxes that were asked for or pasted: no person has checked them."
OUTSIDE = "Images whose origin is `outside` were made elsewhere, and have that source's labels and licence."
COLUMNS = [
    "file",
    "split",
    "synthetic",
    "id",
    "source_layout",
    "seed",
    "prompt",
    "generator",
    "duplicate_of",
    "origin",
    "real_share",
]


def _without_paths(value: Any) -> Any:
    """Strip local paths, as the card is shared."""
    if isinstance(value, dict):
        return {key: _without_paths(inner) for key, inner in value.items()}
    return Path(value).name if isinstance(value, str) and value.startswith(("/", "~")) else value


def _origin(artifact: Artifact) -> dict[str, Any]:
    summary = artifact.summary
    source = next(iter(artifact.images.values())).header.source
    about: dict[str, Any] = {
        "source": source,
        **{key: summary[key] for key in ("generator", "sampler", "dropped") if key in summary},
    }
    records = {"settings": summary.get("digest"), "generator_settings": summary.get("generator")}
    about |= {name: record["settings"] for name, digest in records.items() if (record := artifact.record_of(digest))}
    if (generator := artifact.record_of(summary.get("generator"))) and any(
        arm.generator == "all" and f"-{arm.name}-" in generator["stage"] for arm in ARMS.values()
    ):
        about["note"] = "This generator saw all the training data."
    return _without_paths(about)


def _card(
    artifacts: Sequence[Artifact], written: Mapping[str, Sequence[Record]], format: str, remarks: Sequence[str]
) -> str:
    rows = []
    for split, records in written.items():
        synthetic = sum(r.is_synthetic for r in records)
        boxes = sum(len(r.boxes) for r in records)
        rows.append(f"| {split} | {len(records)} | {synthetic} | {boxes} |")
    origins = {record.origin for records in written.values() for record in records}
    made = [record for records in written.values() for record in records if record.origin in ("generated", "pasted")]
    leaks = sum(record.duplicate_of is not None for records in written.values() for record in records)
    lines = [
        "# Dataset card\n",
        f"Written in {format.upper()} form by geodiffusion {version('geodiffusion')}.\n",
        "| Split | Images | Synthetic | Boxes |\n|---|---|---|---|",
        *rows,
        "\n`images.csv` says which images are synthetic, with their sources, real pixels, prompts and seeds.",
        *([UNCHECKED, pixels_sentence(*real_pixels(made))] if made else []),
        *[OUTSIDE] * ("outside" in origins),
        "The source data's licence and credit still apply.\n",
        *(
            [f"{leaks} held-out images repeat a training image: see `duplicate_of`. Leave them out of scores.\n"]
            if leaks
            else []
        ),
        *(f"{remark}\n" for remark in remarks),
        "## Sources\n",
        textwrap.indent(json.dumps(list(map(_origin, artifacts)), indent=2, ensure_ascii=False), "    "),
    ]
    return "\n".join(lines) + "\n"


def _measured(artifact: Artifact) -> tuple[dict[str, Any], str | None]:
    """The `mix` and the audit's action that an arm's detectors trained with; before any has, those of params.yaml."""
    parts = artifact.path.relative_to(artifact.artifacts).parts if artifact.artifacts else ()
    if parts[1:] == ("images",) and artifact.params:  # A source, whichever budget it is added to.
        return artifact.params.for_arm(parts[0]).at("mix") or {}, None
    if not artifact.artifacts or len(parts) < 3 or parts[1] != "data":
        return {}, None
    arm, _, cell = parts[:3]
    records = sorted(artifact.artifacts.glob(f"records/train-*-{arm}-{cell}-*.json"), key=lambda p: p.stat().st_mtime)
    if records:
        settings = json_object(records[-1])["settings"]
    else:
        settings = arm_named(arm).mixing(artifact.params) if artifact.params else {}
    return settings.get("mix") or {}, settings.get("audit")


def _parts(artifacts: Sequence[Artifact], format: str, dropped: Counter[str]) -> list[Part]:
    """One dataset as it is. A budget or a mix has the held-out images that were scored, and no others."""
    parts = []
    as_it_is = len(artifacts) == 1 and artifacts[0].kind == "shards"
    for artifact in artifacts:
        if not artifact.images:
            raise InputError(f"{artifact.path} holds no images: it is a {artifact.kind}")
        action = None if as_it_is else _measured(artifact)[1]
        findings = artifact.path.with_name("audit") / "doubts.json"
        doubts = json_object(findings) if action and findings.is_file() else {}
        for split, shards in artifact.images.items():
            scored = shards if as_it_is else shards.where(lambda record: record.duplicate_of is None)
            dropped["held-out images that repeat another split's"] += len(shards) - len(scored)
            kept = scored.where(lambda record, gone=doubts: record.id not in gone) if action == "drop" else scored  # type: ignore[misc]
            dropped["images that the audit doubted"] += len(scored) - len(kept)
            dropped["regions that the audit doubted"] += sum(map(len, doubts.values())) * (action == "ignore")
            parts.append(Part(split, kept, doubts))
    if format == "yolo" and {part.split for part in parts} == {"train"} and (val := artifacts[0].real.get("val")):
        parts.append(Part("val", val.where(lambda record: record.duplicate_of is None)))
    return parts


def _check_no_leak(parts: Sequence[Part]) -> None:
    held_out = {record.id for part in parts if part.split != "train" for record in part.shards.records}
    training = (record for part in parts if part.split == "train" for record in part.shards.records)
    sources = {id for record in training for id in (record.source_layout or record.id, *record.sources)}
    if leaked := sorted(held_out & sources):
        raise InputError(
            f"some training images are made from {len(leaked)} that are now held out, such as {leaked[0]}: "
            "they are stale, so make them again with `geodiffusion run`"
        )


def export_with_card(
    artifacts: Sequence[Artifact], out: Path, format: str, share: float | str | None = None
) -> dict[str, Any]:
    """`share` is the synthetic images' share of training, or `pooled` for each image once. None is as measured."""
    left_out = Counter[str]()
    parts = _parts(artifacts, format, left_out)
    _check_no_leak(parts)
    mix = next(filter(None, (_measured(artifact)[0] for artifact in artifacts)), {})
    wanted = mix.get("share") if share is None else None if share == "pooled" else float(share)
    with new_folder(out) as folder:
        written, dropped = export(parts, folder, format, wanted)
        rows = [
            {"file": record.file_name, "split": split, "synthetic": record.is_synthetic}
            | {"sources": json.dumps(record.sources, ensure_ascii=False) if record.sources else ""}
            | {column: "" if (value := getattr(record, column)) is None else value for column in COLUMNS[3:]}
            for split, records in written.items()
            for record in records
        ]
        repeats = len(rows) + dropped["images that were given twice"] - sum(len(part.shards) for part in parts)
        notes = {f"images repeated to make {wanted:.0%} of training synthetic": repeats} if repeats else {}
        write_csv(folder / "images.csv", [*COLUMNS, "sources"], rows)
        remarks = [f"There are {count} {what}." for what, count in notes.items()]
        if mix.get("real_finish") and len(artifacts) > 1:
            remarks.append(f"As measured, the last {mix['real_finish']:.0%} of training saw the real images alone.")
        if format == "yolo" and "val" not in written:
            remarks.append("It has no held-out images, so `val` in `data.yaml` names those that it has.")
        remarks += [f"Left out: {count} {what}." for what, count in (dropped + left_out).items()]
        write_text(folder / "README.md", _card(artifacts, written, format, remarks))
    kept = [record.targets if format == "yolo" else record.boxes for records in written.values() for record in records]
    return {"images": len(rows), "boxes": sum(map(len, kept)), "notes": notes, "dropped": dict(dropped + left_out)}
