"""Detections scored against shards, just as the report scores them."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from detection.base.errors import InputError, first_few
from detection.data.exports.coco import category_ids
from detection.data.photos import bytes_digest
from detection.data.shards import Shards
from detection.evaluation.detections import read_detections
from detection.evaluation.metrics import scorer_for
from detection.evaluation.results import Options, Truth, score_results
from tasks.inspection.artifact import Artifact, json_object


def _stored(shards: Artifact, scores: Artifact) -> dict[str, Any]:
    """What an `evaluate` stage stored, scored again without the model."""
    truth = Shards.scored(shards.path, scores.summary["split"])
    found = read_detections(scores.path / "detections.parquet")
    if strange := {each.image_id for each in found} - {record.id for record in truth.records}:
        raise InputError(f"{shards.path} has no held-out image {min(strange)}")
    return scorer_for(truth.header, truth.records, found).scores()


def _seen_by_detect(results: Path) -> dict[str, str]:
    """The digest of each file that `geodiffusion detect` was run on, by its name; nothing for other results."""
    summary = results.with_name("summary.json")
    return json_object(summary).get("files", {}) if results.name == "detections.json" and summary.is_file() else {}


def _places(held_out: Shards, files: dict[str, str], results: Path) -> dict[str, int]:
    """Images are known by content, so their names and folders do not matter. Others get the first place past the
    scored ones."""
    names = defaultdict[str, list[str]](list)
    places = {}
    for name, digest in files.items():
        names[digest].append(name)
    for at in range(len(held_out)):
        if same := names[bytes_digest(held_out.image(at))]:
            places[same.pop()] = at
    if missed := [held_out.records[at].id for at in sorted(set(range(len(held_out))) - set(places.values()))]:
        raise InputError(
            f"{results} is from a run on other images: {len(missed)} of the {len(held_out)} that are scored were not "
            f"among them, such as {first_few(missed, 2)}. Run detect on all of them, or choose another --split"
        )
    return dict.fromkeys(files, len(held_out)) | places


def score_on_shards(shards: Artifact, found: Path, split: str | None, options: Options) -> dict[str, Any]:
    """`found` is an `evaluate` stage's output, the output of `geodiffusion detect`, or any file of COCO results."""
    if shards.kind != "shards":
        raise InputError(f"{shards.path} is a {shards.kind}, and neither shards nor a COCO file")
    home = found if found.is_dir() else found.parent
    if (home / "detections.parquet").is_file() and (found.is_dir() or found.name != "detections.json"):
        if "split" in (scores := Artifact.at(home)).summary and split in (None, scores.summary["split"]):
            return _stored(shards, scores)
        raise InputError(f"{found} does not hold the detections of an evaluate stage on the split that is asked for")
    results = found / "detections.json" if found.is_dir() else found
    if not results.is_file():
        raise InputError(f"{found} holds no detections: name the output of detect or of an evaluate stage")
    split = split or (shards.params.evaluate.split if shards.params else "val")
    held_out = Shards.scored(shards.path, split)
    files = _seen_by_detect(results)
    header = held_out.header
    scored = {record.id for record in held_out.records}
    others = [record for part in shards.images.values() for record in part.records if record.id not in scored]
    ids = category_ids([thing.source_id for thing in header.things])
    labels = {str(id): label for label, id in enumerate(ids)}
    truth = Truth(held_out.records, header.things, labels, header.source == "lvis", others)
    known = _places(held_out, files, results) if files else {}
    return {"split": split, **score_results(truth, results, options, known)}
