"""The experiment's verdicts and tables, DVC's metrics and plots, and the page."""

import shutil
from collections.abc import Sequence
from dataclasses import asdict, fields, replace
from typing import Any

from detection.base.files import read_json, write_json, write_text
from detection.data.shards import Shards
from tasks.engine.context import StageContext, Summary
from tasks.engine.stamps import kept_stages
from tasks.engine.tables import write_csv
from tasks.report.curves import Mean, dvc_template, mean_scores
from tasks.report.page import render
from tasks.report.rows import FILE, Report, Result
from tasks.verdict import published
from tasks.verdict.choices import Ranked, ShareAdvice, ranking, share_advice
from tasks.verdict.comparisons import Cell, Comparison, against_rivals, by_cell, verdicts, where_it_differs
from tasks.verdict.measure import blind_ap
from tasks.verdict.results import FidelityResult, Results
from tasks.verdict.wording import answer, ranking_sentence, share_sentence

CELL = ["detector", "arm", "budget"]
RUN = [*CELL, "draw", "seed", "split"]
SCORES = ["mAP", "AP50", "AP75", "AP_small", "AP_medium", "AP_large", "protocol", "classes_scored"]
LVIS_SCORES = ["AP_rare", "AP_common", "AP_frequent"]
TRAINING = ["real_images", "synthetic_images", "steps", "batch", "model"]
GENERATOR = ["arm", "budget", "draw", "split"]
FIDELITY = ["images", "oracle_mAP", "generated_mAP", "oracle_AP50", "generated_AP50", "flipped_mAP", "shifted_mAP"]
DISTANCE = ["metric", "value", "weights", "images", "resized_to", "network_sees", "image_format", "real", "real_images"]
GAIN = ["gain", "low", "high", "verdict", "confidence", "detectable", "split", "draws", "seeds", "equal_compute"]
WORTH = ["headline", "worth_images", "at_least", "generator_hours"]
WHY = ["reason", "metric"]
DIFFERENCE = ["by", "name", "count", "real", "with_arm", "gain"]


def _metrics(means: Sequence[Mean], gains: Sequence[Comparison], fidelity: Sequence[FidelityResult]) -> dict[str, Any]:
    metrics: dict[str, Any] = {}

    def cell(row: Mean | Comparison) -> dict[str, float]:
        return metrics.setdefault(row.detector, {}).setdefault(row.arm, {}).setdefault(row.budget, {})

    for mean in means:
        cell(mean).update(mAP=round(mean.mAP, 2), AP50=round(mean.AP50, 2))
    for gain in (gain for gain in gains if gain.is_fair):
        figures = {"gain": gain.gain, "low": gain.low, "high": gain.high}
        cell(gain).update({name: round(value, 2) for name, value in figures.items() if value is not None})
    for row in fidelity:
        scores = {"mAP": row.generated_mAP} | {each.metric: each.value for each in row.distances}
        known = {name: round(value, 2) for name, value in scores.items() if value is not None}
        metrics.setdefault("fidelity", {}).setdefault(row.arm, {})[f"{row.budget}-{row.draw}"] = known
    return metrics


def run(context: StageContext) -> Summary:
    params = context.params
    out = context.out
    folders = [context.input("arms") / arm for arm in params.compared_arms]
    results = sum((Results.model_validate(read_json(folder / "part.json")) for folder in folders), Results())
    cells = by_cell(results.runs)
    means = mean_scores(cells)
    shards = context.input("ingest")
    blind = blind_ap(Shards(shards, "train"), Shards.scored(shards, results.runs[0].scores.split))
    gains = verdicts(results.runs, params.verdict, blind)
    rivals = against_rivals(results.runs, params.verdict, blind)
    ranked = ranking(results.runs, gains, params.verdict, blind)
    shares = share_advice(results.runs, gains, params.verdict, blind)
    details = [where_it_differs(cells, Cell(row.detector, row.arm, row.budget)) for row in gains]

    runs = [dict(run.scores) | dict(run) for run in results.runs]
    lvis = LVIS_SCORES if results.runs[0].scores.protocol == "lvis" else []
    by_class = [{**run, "class": name, **dict(score)} for run in runs for name, score in run["classes"].items()]
    tables = {
        "results": ([*RUN, *SCORES, *lvis, *TRAINING, "share"], runs),
        "classes": ([*RUN, "class", "AP", "instances"], by_class),
        "verdicts": (
            [*CELL, *GAIN, *WORTH, *WHY, "worth_most"],
            [asdict(row) | {"at_least": row.at_least} for row in gains],
        ),
        "rivals": ([*CELL, "against", *GAIN, *WHY], list(map(asdict, rivals))),
        "breakdown": ([*CELL, *DIFFERENCE], [asdict(row) for rows in details for row in rows]),
        "fidelity": ([*GENERATOR, *FIDELITY], list(map(dict, results.fidelity))),
        "quality": (
            [*GENERATOR, *DISTANCE],
            [dict(row) | dict(d) for row in (*results.fidelity, *results.quality) for d in row.distances],
        ),
        "checks": (
            [*GENERATOR[:3], "images", "objects", "recognisable", "in_place", "problem"],
            [
                dict(row) | dict(figures) | {"images": side}
                for row in results.checks
                for side, figures in (("generated", row.generated), ("real", row.real))
                if figures
            ],
        ),
        "ranking": ([field.name for field in fields(Ranked)], list(map(asdict, ranked))),
        "shares": ([field.name for field in fields(ShareAdvice)], list(map(asdict, shares))),
        "curves": ([*CELL, "mAP", "AP50", "runs"], list(map(asdict, means))),
    }
    for name, (columns, rows) in tables.items():
        write_csv(out / f"{name}.csv", columns, rows)
    write_json(out / "curves.vega.json", dvc_template())
    write_json(out / "metrics.json", _metrics(means, gains, results.fidelity))
    for folder in folders:
        for name in (name for name in ("losses", "previews") if (folder / name).is_dir()):  # A command has neither.
            shutil.copytree(folder / name, out / name, dirs_exist_ok=True, copy_function=shutil.copyfile)

    dataset = context.summary_of("ingest")
    said = answer(results.runs, gains, rivals, params.verdict)
    said = replace(said, ranked=ranking_sentence(ranked), share=share_sentence(shares))
    words: dict[str, Any] = asdict(said)
    report = Report(
        answer=said,
        verdicts=gains,
        rivals=rivals,
        ranking=ranked,
        shares=shares,
        breakdown=[row for rows in details for row in rows],
        curves=means,
        results=[Result(**{field.name: run[field.name] for field in fields(Result)}) for run in runs],
    )
    write_text(out / FILE, report.model_dump_json(indent=2))
    page = render(
        results,
        means,
        dataset=dataset,
        rule=params.rule,
        blind=blind,
        gains=gains,
        rivals=rivals,
        ranking=ranked,
        shares=shares,
        details=details[0] if details else [],
        kept=kept_stages(),
        published=published.TRAINABILITY.get(str(params.verdict.published), {}),
        published_model=published.MODEL,
        published_fidelity=published.FIDELITY.get(str(params.verdict.published)),
        **words,
    )
    write_text(out / "index.html", page)
    return {
        "drawn": dataset["source"] == "drawn",
        "split": results.runs[0].scores.split,
        "means": list(map(asdict, means)),
        "gains": list(map(asdict, gains)),
        **words,
    }
