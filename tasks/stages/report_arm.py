"""One arm's share of the report: the scores that `params.yaml` asks for, and some of its images.

It also ties the arm into DVC's graph, so that `report` builds only the arms that are listed.
"""

from dataclasses import replace
from itertools import product
from typing import Any

from detection.data.files import read_json, write_json
from tasks.jobs import Job
from tasks.report.gallery import pairs
from tasks.work import Summary, Work


def _summary(job: Job) -> Summary:
    return read_json(job.output / "summary.json")


def _losses(job: Job) -> list[dict[str, Any]]:
    """What a stage dropped, as rows."""
    dropped = _summary(job).get("dropped", {})
    return [{"stage": job.slug, "what": what, "count": count} for what, count in dropped.items()]


def run(work: Work) -> Summary:
    arm, params = work.job.arm, work.params
    budgets, draws = sorted(params.budgets), sorted(params.draws)
    part: dict[str, list[Any]] = {"results": [], "fidelity": [], "dropped": [], "galleries": []}

    for detector, budget, draw, seed in product(params.detectors, budgets, draws, sorted(params.seeds)):
        job = Job("train", detector, arm, budget, draw, seed)
        trained = {key: _summary(job)[key] for key in ("real_images", "synthetic_images", "steps", "batch")}
        names = {"detector": detector, "arm": arm, "budget": budget, "draw": draw, "seed": seed}
        part["results"].append({**names, **trained, **_summary(replace(job, kind="evaluate"))})
        part["dropped"] += _losses(job)

    if arm != "real":
        for seen, draw in product(budgets if arm == "subset" else [None], draws):
            job = Job("fidelity", None, arm, seen, draw)
            scores = _summary(job)
            row = {
                "arm": arm,
                "budget": seen or 100,
                "draw": draw,
                "split": scores["split"],
                "images": scores["images"],
            }
            metrics = product(("oracle", "generated"), ("mAP", "AP50"))
            part["fidelity"].append(row | {f"{side}_{metric}": scores[side][metric] for side, metric in metrics})
            part["dropped"] += _losses(replace(job, kind="finetune")) + _losses(job)
        for budget, draw in product(budgets, draws):
            part["dropped"] += _losses(Job("sample", None, arm, budget, draw))
        for budget in budgets:
            shown = pairs(Job("sample", None, arm, budget, draws[0]).output, work.input("ingest"))
            part["galleries"].append({"arm": arm, "budget": budget, "pairs": shown})

    write_json(work.out / "part.json", part)
    return {"arm": arm, "results": len(part["results"])}
