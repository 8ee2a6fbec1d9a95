"""`geodiffusion evaluate`."""

import json
from argparse import Namespace
from pathlib import Path
from typing import Any

from detection.data.errors import InputError
from detection.data.shards import Shards, splits_in
from detection.detections import read_detections
from detection.metrics import scorer_for
from detection.results import score_files
from tasks.inspection.artifact import Artifact
from tasks.inspection.describe import as_text


def _stored(shards: Path, scores: Path) -> dict[str, Any]:
    """What an `evaluate` stage stored, scored again without the model."""
    artifact = Artifact.at(scores)
    if artifact.kind != "scores" or "split" not in artifact.summary:
        raise InputError(f"{scores} is not the output of an evaluate stage, which is what shards are scored against")
    truth, found = (
        Shards.scored(shards, artifact.summary["split"]),
        read_detections(artifact.path / "detections.parquet"),
    )
    if strange := {each.image_id for each in found} - {record.id for record in truth.records}:
        raise InputError(f"{shards} has no held-out image {min(strange)}")
    return scorer_for(truth.header, truth.records, found).scores()


def evaluate(args: Namespace) -> None:
    scores = (_stored if splits_in(args.truth) else score_files)(args.truth, args.detections)
    print(json.dumps(scores) if args.json else as_text(scores))
