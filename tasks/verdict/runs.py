"""One trained detector as the verdict sees it: its scores, what it really did, and what speaks against its arm."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from detection.base.errors import InputError
from detection.base.files import read_json
from detection.data.settings import Strong
from detection.data.shards import Shards
from detection.detectors import KINDS
from detection.detectors.command import AT_TEST_TIME
from detection.evaluation.bootstrap import Reweighted, block_count, blocks_of, scores_by_class
from detection.evaluation.detections import read_detections
from detection.evaluation.metrics import scorer_for
from tasks.arms import arm_named
from tasks.engine.context import StageContext, Summary
from tasks.graph import AXES, CONTENTS, Job
from tasks.stages.add import BEYOND
from tasks.verdict.failed import GENERATOR_FAILED, failure
from tasks.verdict.measure import measured, measured_classes
from tasks.verdict.results import (
    BY_CLASS,
    Checked,
    Measured,
    Run,
    Scores,
)
from tasks.verdict.starts import Seen, digests


def summary_of(job: Job) -> Summary:
    return read_json(job.output / "summary.json")


def audit_of(context: StageContext, job: Job) -> Job:
    return replace(job.extra_data, kind="audit", detector=context.params.audit.by[0], seed=context.params.seeds[0])


def _generator_seconds(context: StageContext, job: Job) -> float:
    """Summed over processes: what making this run's synthetic images took."""
    if not arm_named(job.arm).generator:
        return 0.0
    jobs = [
        Job("encode"),
        job.generator,
        job.extra_data,
        *([audit_of(context, job)] if context.params.audit.by else []),
    ]
    return sum(record["seconds"] * record["processes"] for record in (read_json(each.record) for each in jobs))


def _conduct(job: Job, trained: Summary, stored: dict[str, Any], scores: Summary) -> dict[str, Any]:
    training = read_json(job.record)
    scoring = read_json(replace(job, kind="evaluate").record)
    kind = KINDS[stored["kind"]]
    return {
        **{key: trained[key] for key in ("steps", "lr", "real_images")},
        **({"batch": trained["batch"]} if training["settings"]["rule"] == "equal" else {}),
        str(job.detector): kind.settings(**stored["settings"]).model_dump(mode="json", exclude=AT_TEST_TIME),
        **{key: training["settings"][key] for key in ("rule", "augment")},
        "equal": training["settings"].get("equal") or Strong().model_dump(mode="json"),
        "the precision": None if kind.is_command else training["runtime"]["precision"],
        **scoring["settings"],
        "the number of held-out images": scores["images"],
        "the number of held-out boxes": sum(each["instances"] for each in scores["classes"].values()),
        **{
            f"the version of {name}": record.get("declared_versions", {}).get(name, 1)
            for name, record in (("train", training), (kind.name, training), ("evaluate", scoring))
        },
    }


def _by_class(evaluation: Job, held_out: Shards) -> np.ndarray:
    """Scores that an upgrade kept from 0.1.0 have no such file, so it is made from their detections."""
    if (evaluation.output / BY_CLASS).exists():
        return np.asarray(np.load(evaluation.output / BY_CLASS))
    return _rescored(evaluation, held_out)


def _rescored(evaluation: Job, held_out: Shards) -> np.ndarray:
    ids = {record.id for record in held_out.records}
    found = [each for each in read_detections(evaluation.output / "detections.parquet") if each.image_id in ids]
    return scores_by_class(Reweighted(scorer_for(held_out.header, held_out.records, found)), held_out.records)


def _for_choosing(context: StageContext, evaluation: Job, held_out: Shards, scores: Scores) -> dict[str, Measured]:
    """Shares are chosen on `val`. If that is also the split that is reported, it is cut in two by its blocks."""
    if not context.params.mix or len(context.params.mix.shares) == 1:
        return {}
    adds_images = arm_named(evaluation.arm).adds_images
    settings = context.params.verdict
    if scores.split == "test":
        if not adds_images:
            return {}
        val = replace(evaluation, kind="choose")
        classes = Scores.model_validate(summary_of(val)).classes
        return {"choosing": measured(np.load(val.output / BY_CLASS), classes, 0, settings)}
    halves = dict(zip((record.id for record in held_out.records), blocks_of(held_out.records) % 2, strict=True))
    names = measured_classes(scores.classes, settings)
    chosen = [at for at, each in enumerate(scores.classes) if each in names]
    found = {}
    for half, name in enumerate(("choosing", "confirming")):
        part = held_out.where(lambda record, half=half: halves[record.id] == half)  # type: ignore[misc]
        by_class = _rescored(evaluation, part) if part else np.full(1, np.nan)
        if not part or np.isnan(by_class[0, chosen]).all():
            raise InputError("params.yaml: mix.share: val has too few labelled images to choose among shares")
        found[name] = measured(by_class, scores.classes, block_count(part.records), settings)
    return found if adds_images else {"confirming": found["confirming"]}


def _about_source(job: Job) -> str:
    arm = arm_named(arm_named(job.arm).home)
    beyond = summary_of(job.extra_data).get("notes", {}).get(BEYOND)
    real = f" {beyond} of this one's images repeat real ones outside the budget, so part of a gain is real data."
    return arm.note + real * bool(beyond)


def failure_of(context: StageContext, check: Job) -> str:
    return failure(Checked.model_validate(summary_of(check)), context.params.check.least)


def _against_generator(context: StageContext, job: Job, held_out: Shards) -> dict[str, str]:
    """A run's `objection` and `doubt`."""
    if not arm_named(job.arm).generator:
        return {"doubt": _about_source(job)} if arm_named(job.arm).is_outside else {}
    if context.params.check.features and (problem := failure_of(context, job.check)):
        return {"objection": f"{GENERATOR_FAILED}: {problem}"}
    if not (start := summary_of(job.generator).get("start")):
        return {}
    name = Path(start).name if start.startswith(("/", "~")) else start  # The report is shared.
    seen = Seen.read(job.generator.output)
    training = set(read_json(CONTENTS / "ingest/images").values())
    return {"objection": seen.leak(name, digests(held_out)), "doubt": seen.doubt(name, training)}


def _model_name(job: Job, stored: dict[str, Any]) -> str:
    """Two of a user's models may have one architecture, so each bears its own name too."""
    name = KINDS[stored["kind"]].model_name(stored)
    plain = (
        job.detector == stored["kind"]
        or re.sub(r"[\W_]", "", name).lower() == re.sub(r"[\W_]", "", str(job.detector)).lower()
    )
    return name if plain else f"{job.detector} ({name})"


def run_of(context: StageContext, job: Job, held_out: Shards) -> Run:
    evaluation = replace(job, kind="evaluate")
    trained = summary_of(job)
    summary = summary_of(evaluation)
    scores = Scores.model_validate(summary)
    stored = read_json(job.output / "detector.json")
    blocks = block_count(held_out.records)
    return Run.model_validate(
        {
            **{axis: getattr(job, axis) for axis in AXES},
            **{key: trained[key] for key in ("real_images", "synthetic_images", "steps", "batch")},
            "model": _model_name(job, stored),
            "conduct": _conduct(job, trained, stored, summary),
            "generator_seconds": _generator_seconds(context, job),
            **_against_generator(context, job, held_out),
            "scores": scores,
            "is_command": KINDS[stored["kind"]].is_command,
            "share": (read_json(job.record)["settings"].get("mix") or {}).get("share"),
            **_for_choosing(context, evaluation, held_out, scores),
            "settings": stored["settings"],
            "measured": measured(_by_class(evaluation, held_out), scores.classes, blocks, context.params.verdict),
        }
    )
