"""What an artifact is, what made it, and what it holds."""

import json
from collections import Counter
from typing import Any

from detection.data.record import real_pixels
from detection.data.shards import Shards
from detection.detectors import KINDS
from tasks.inspection.artifact import MARKS, Artifact, json_object

MAX_ROWS = 40


def _counted(splits: dict[str, Shards]) -> dict[str, Any]:
    records = [r for shards in splits.values() for r in shards.records]
    header = next(iter(splits.values())).header
    classes = Counter(box.label for record in records for box in record.boxes if not box.is_region)
    conditions = {key: Counter(filter(None, (getattr(r, key) for r in records))) for key in ("view", "time", "weather")}
    return {
        "source": header.source,
        "images": len(records),
        "boxes": classes.total(),
        "synthetic_images": sum(record.is_synthetic for record in records),
        "origins": dict(Counter(record.origin for record in records)),
        **({"real_pixels": share} if (share := real_pixels([r for r in records if r.is_synthetic])[0]) else {}),
        "splits": {
            split: {"images": len(shards), "boxes": sum(not b.is_region for r in shards.records for b in r.boxes)}
            for split, shards in splits.items()
        },
        "classes": {name: classes[label] for label, name in enumerate(header.class_names)},
        **{key: dict(counts) for key, counts in conditions.items() if counts},
    }


def describe(artifact: Artifact) -> dict[str, Any]:
    about: dict[str, Any] = {"kind": artifact.kind, "path": str(artifact.path), **artifact.summary}
    for name, kind in MARKS.items():
        if kind == artifact.kind and kind.endswith(("generator", "detector")):
            about |= {
                key: value
                for key, value in json_object(artifact.path / name).items()
                if key not in ("kind", "mmdet", "config")
            }
    if about.get("detector") in KINDS and artifact.kind == "detector":
        about["model"] = KINDS[about["detector"]].model_name(json_object(artifact.path / "detector.json"))
    if artifact.kind == "shards":  # Counted from the files, and not taken from the summary.
        about |= _counted(artifact.images)
    if record := artifact.record_of(artifact.summary.get("digest")):
        keys = ("stage", "seconds", "declared_versions", "settings", "versions")
        about["made_by"] = {key: record[key] for key in keys if key in record}
    return about


def _plain(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4g}"
    text = "n/a" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if text.isprintable() else ascii(text)  # A class name cannot send codes to the terminal.


def as_text(about: dict[str, Any], depth: int = 0) -> str:
    lines = []
    indent = "  " * depth
    rows = [(key, value) for key, value in about.items() if value not in ({}, [])]
    for key, value in rows[: MAX_ROWS if depth else None]:
        if key == "classes" and all(isinstance(count, int) for count in value.values()):
            total = max(sum(value.values()), 1)
            ranked = sorted(value.items(), key=lambda pair: -pair[1])
            value = {name: f"{count} ({count / total:.1%})" for name, count in ranked}
        if isinstance(value, dict) and (not depth or any(isinstance(inner, dict) for inner in value.values())):
            lines += [f"{indent}{_plain(key)}:", as_text(value, depth + 1)]
        elif isinstance(value, dict):
            lines.append(f"{indent}{_plain(key)}: " + ", ".join(f"{_plain(k)} {_plain(v)}" for k, v in value.items()))
        else:
            lines.append(f"{indent}{_plain(key)}: {_plain(value):.300}")
    if depth and len(rows) > MAX_ROWS:
        lines.append(f"{indent}and {len(rows) - MAX_ROWS} more: --json has them all")
    return "\n".join(lines)
