"""One arm's share of the report: the scores that `params.yaml` asks for, and some of its images.

It also ties the arm into DVC's graph, so that `report` needs exactly the arms that are listed.
"""

import base64
import shutil
from dataclasses import replace
from itertools import product

from detection.base.files import write_text
from detection.data.record import real_pixels
from detection.data.shards import Shards
from tasks.arms import arm_named
from tasks.engine.context import StageContext, Summary
from tasks.graph import Job
from tasks.report.gallery import pairs
from tasks.verdict.failed import PICTURES
from tasks.verdict.results import (
    AuditResult,
    CheckResult,
    Dropped,
    FidelityResult,
    Gallery,
    QualityResult,
    RealPixels,
    Results,
)
from tasks.verdict.runs import audit_of, failure_of, run_of, summary_of


def _dropped(job: Job) -> list[Dropped]:
    return [Dropped(stage=job.slug, what=what, count=n) for what, n in summary_of(job).get("dropped", {}).items()]


def _check(context: StageContext, job: Job) -> CheckResult:
    problem = failure_of(context, job)
    is_shown = problem or job.draw == min(context.params.draws)
    jpeg = base64.b64encode((job.output / PICTURES).read_bytes()).decode() if is_shown else None
    about = {"arm": job.arm, "budget": job.budget or 100, "draw": job.draw, "problem": problem, "jpeg": jpeg}
    return CheckResult.model_validate(summary_of(job) | about)


def _real_pixels(job: Job) -> RealPixels:
    share, sources = real_pixels(Shards(job.output, "train").records)
    return RealPixels.model_validate({"arm": job.arm, "budget": job.budget, "share": share, "sources": sources})


def _fidelity(job: Job) -> FidelityResult:
    scores = summary_of(job)
    return FidelityResult.model_validate(
        {
            **{"arm": job.arm, "budget": job.budget or 100, "draw": job.draw},
            **{key: scores[key] for key in ("split", "images", "distances", "copying", "sampler")},
            **{f"{side}_{name}": scores[side][name] for side in ("oracle", "generated") for name in ("mAP", "AP50")},
            **{f"{how}_mAP": scores.get(how, {}).get("mAP") for how in ("flipped", "shifted")},
            "released": summary_of(job.generator).get("released"),
        }
    )


def _keep_training_plots(context: StageContext, job: Job) -> None:
    for name, folder in (("loss.csv", "losses"), ("preview.png", "previews")):
        if (path := job.output / name).exists():
            (context.out / folder).mkdir(exist_ok=True)
            shutil.copyfile(path, context.out / folder / f"{job.slug}{path.suffix}")


def run(context: StageContext) -> Summary:
    arm = arm_named(context.job.arm)
    params = context.params
    results = Results()
    budgets = sorted(params.budgets)
    draws = sorted(params.draws)
    seeds = sorted(params.seeds)
    first = Job("evaluate", params.detectors[0], arm.name, budgets[0], draws[0], seeds[0])
    held_out = Shards.scored(context.input("ingest"), summary_of(first)["split"])

    for detector, budget, draw, seed in product(params.detectors, budgets, draws, seeds):
        job = Job("train", detector, arm.name, budget, draw, seed)
        results.runs.append(run_of(context, job, held_out))
        results.dropped += _dropped(job)
        if (draw, seed) == (draws[0], seeds[0]):
            _keep_training_plots(context, job)

    if arm.percent is None:
        _add_images_results(context, results)
    write_text(context.out / "part.json", results.model_dump_json())
    return {"arm": arm.name, "results": len(results.runs)}


def _add_images_results(context: StageContext, results: Results) -> None:
    """What is known of the images that an arm adds, whatever their share."""
    arm = arm_named(context.job.arm)
    params = context.params
    budgets = sorted(params.budgets)
    draws = sorted(params.draws)
    if arm.generator:
        for seen, draw in product(budgets if arm.generator == "budget" else [None], draws):
            job = Job("fidelity", None, arm.name, seen, draw)
            results.fidelity.append(_fidelity(job))
            results.checks += [_check(context, job.check)] if params.check.features else []
            results.dropped += _dropped(job.generator) + _dropped(job)
            if draw == draws[0]:
                _keep_training_plots(context, job.generator)
    if arm.is_outside:
        source = Job("source", arm=arm.name)
        results.quality.append(
            QualityResult.model_validate(summary_of(replace(source, kind="quality")) | {"arm": arm.name})
        )
        results.dropped += _dropped(source)
        results.galleries.append(
            Gallery(
                arm=arm.name,
                budget=None,
                pairs=pairs(source.output, context.input("ingest")),
                notes=summary_of(source)["notes"],
            )
        )
    for budget, draw in product(budgets, draws) if arm.adds_images else ():
        job = Job("train", None, arm.name, budget, draw).extra_data
        results.dropped += _dropped(job)
        if arm.is_audited and params.audit.by:
            about = {"arm": arm.name, "budget": budget, "draw": draw, "action": params.audit.action}
            results.audits.append(AuditResult.model_validate(about | summary_of(audit_of(context, job))))
        if draw == draws[0] and not arm.is_outside:
            results.real_pixels.append(_real_pixels(job))
            results.galleries.append(
                Gallery(arm=arm.name, budget=budget, pairs=pairs(job.output, context.input("ingest")))
            )
