"""One arm's share of the report: the scores that `params.yaml` asks for, and some of its images.

It also ties the arm into DVC's graph, so that `report` builds only the arms that are listed.
"""

import shutil
from dataclasses import replace
from itertools import product
from typing import Any

from detection.base.files import read_json, write_json
from tasks.engine.context import StageContext, Summary
from tasks.graph import GENERATED, Job
from tasks.report.gallery import pairs

Row = dict[str, Any]


def _summary(job: Job) -> Summary:
    return read_json(job.output / "summary.json")


def _losses(job: Job) -> list[Row]:
    """What a stage dropped, as rows."""
    dropped = _summary(job).get("dropped", {})
    return [{"stage": job.slug, "what": what, "count": count} for what, count in dropped.items()]


def _audit(context: StageContext, job: Job) -> Job:
    return replace(job, kind="audit", detector=context.params.audit.by[0], seed=context.params.seeds[0])


def _generator_seconds(context: StageContext, job: Job) -> float:
    """Summed over processes: what making this run's synthetic images took."""
    if job.arm not in GENERATED:
        return 0.0
    jobs = [Job("encode"), job.generator, job.extra_data, *([_audit(context, job)] if context.params.audit.by else [])]
    return sum(record["seconds"] * record["processes"] for record in (read_json(each.record) for each in jobs))


def _conduct(job: Job) -> Row:
    """What a detector really did, as it and its stage wrote it down. All of it must be the same in every arm."""
    trained, scores = _summary(job), _summary(replace(job, kind="evaluate"))
    settings = read_json(job.record)["settings"]
    return {
        **{key: trained[key] for key in ("steps", "lr", "real_images")},
        **({"batch": trained["batch"]} if settings["rule"] == "equal" else {}),
        str(job.detector): read_json(job.output / "detector.json")["settings"],
        **{key: settings[key] for key in ("rule", "augment")},
        **read_json(replace(job, kind="evaluate").record)["settings"],
        "held-out images": scores["images"],
        "held-out boxes": sum(each["instances"] for each in scores["classes"].values()),
    }


def _result(context: StageContext, job: Job) -> Row:
    trained, scores = _summary(job), replace(job, kind="evaluate")
    resampled = read_json(scores.output / "resampled.json")
    return {
        **{key: getattr(job, key) for key in ("detector", "arm", "budget", "draw", "seed")},
        **{key: trained[key] for key in ("real_images", "synthetic_images", "steps", "batch")},
        **_summary(scores),
        **{"resampled": resampled["mAP"], "groups": resampled["groups"]},
        "conduct": _conduct(job),
        "generator_seconds": _generator_seconds(context, job),
    }


def _fidelity(job: Job) -> Row:
    scores = _summary(job)
    return {
        **{"arm": job.arm, "budget": job.budget or 100, "draw": job.draw},
        **{key: scores[key] for key in ("split", "images", "distances", "copying")},
        **{
            f"{side}_{metric}": scores[side][metric]
            for side, metric in product(("oracle", "generated"), ("mAP", "AP50"))
        },
        **{f"{how}_mAP": scores.get(how, {}).get("mAP") for how in ("flipped", "shifted")},
        "released": _summary(job.generator).get("released"),
    }


def _keep_training_plots(context: StageContext, job: Job) -> None:
    for name, folder in (("loss.csv", "losses"), ("preview.png", "previews")):
        if (path := job.output / name).exists():
            (context.out / folder).mkdir(exist_ok=True)
            shutil.copyfile(path, context.out / folder / f"{job.slug}{path.suffix}")


def run(context: StageContext) -> Summary:
    arm, params = context.job.arm, context.params
    budgets, draws, seeds = sorted(params.budgets), sorted(params.draws), sorted(params.seeds)
    part: dict[str, list[Any]] = {"results": [], "fidelity": [], "audits": [], "dropped": [], "galleries": []}

    for detector, budget, draw, seed in product(params.detectors, budgets, draws, seeds):
        job = Job("train", detector, arm, budget, draw, seed)
        part["results"].append(_result(context, job))
        part["dropped"] += _losses(job)
        if (draw, seed) == (draws[0], seeds[0]):
            _keep_training_plots(context, job)

    if arm in GENERATED:
        for seen, draw in product(budgets if arm == "subset" else [None], draws):
            job = Job("fidelity", None, arm, seen, draw)
            part["fidelity"].append(_fidelity(job))
            part["dropped"] += _losses(job.generator) + _losses(job)
            if draw == draws[0]:
                _keep_training_plots(context, job.generator)
        for budget, draw in product(budgets, draws):
            job = Job("sample", None, arm, budget, draw)
            part["dropped"] += _losses(job)
            if params.audit.by:
                about = {"arm": arm, "budget": budget, "draw": draw, "action": params.audit.action}
                part["audits"].append(about | _summary(_audit(context, job)))
    for budget in budgets if arm in (*GENERATED, "paste") else ():
        shown = pairs(Job("train", None, arm, budget, draws[0]).extra_data.output, context.input("ingest"))
        part["galleries"].append({"arm": arm, "budget": budget, "pairs": shown})

    write_json(context.out / "part.json", part)
    return {"arm": arm, "results": len(part["results"])}
