"""Detections from anywhere, read against a COCO file, or against shards just as the report scores them."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from detection.base.errors import InputError, first_few
from detection.data.exports.coco import category_ids
from detection.data.photos import bytes_digest
from detection.data.shards import Shards
from detection.evaluation.detections import Detections, read_detections
from detection.evaluation.results import Options, Truth, read_results
from tasks.inspection.artifact import Artifact, json_object


@dataclass(frozen=True)
class Found:
    """Detections, with the ground truth that they are scored against."""

    truth: Truth
    detections: list[Detections]
    dropped: dict[str, int]
    split: str = ""


def _truth(shards: Artifact, split: str) -> tuple[Shards, Truth]:
    held_out = Shards.scored(shards.path, split)
    header = held_out.header
    scored = {record.id for record in held_out.records}
    others = [record for part in shards.images.values() for record in part.records if record.id not in scored]
    labels = {str(id): label for label, id in enumerate(category_ids([thing.source_id for thing in header.things]))}
    return held_out, Truth(held_out.records, header.things, labels, header.source == "lvis", others)


def _stored(shards: Artifact, scores: Artifact) -> Found:
    """What an `evaluate` stage stored."""
    truth = _truth(shards, scores.summary["split"])[1]
    found = read_detections(scores.path / "detections.parquet")
    if strange := {each.image_id for each in found} - {record.id for record in truth.records}:
        raise InputError(f"{shards.path} has no held-out image {min(strange)}")
    return Found(truth, found, {}, scores.summary["split"])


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


def _on_shards(shards: Artifact, found: Path, split: str | None, options: Options) -> Found:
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
    held_out, truth = _truth(shards, split)
    known = _places(held_out, files, results) if (files := _seen_by_detect(results)) else {}
    return Found(truth, *read_results(truth, results, options, known), split)


def read_against(truth: Truth | Artifact, found: Path, split: str | None, options: Options) -> Found:
    if isinstance(truth, Artifact):
        return _on_shards(truth, found, split, options)
    detections, dropped = read_results(truth, found / "detections.json" if found.is_dir() else found, options)
    return Found(truth, detections, dropped | truth.dropped)
