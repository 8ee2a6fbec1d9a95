"""The experiment's verdicts and tables, DVC's metrics and plots, and the page."""

import shutil
from typing import Any

from detection.base.files import read_json, write_json, write_text
from tasks.engine.context import StageContext, Summary
from tasks.engine.tables import write_csv
from tasks.graph import ARMS
from tasks.report.curves import dvc_template, mean_scores
from tasks.report.page import render
from tasks.verdict import published
from tasks.verdict.comparisons import against_rivals, verdicts, where_it_differs
from tasks.verdict.wording import caveats, sentence

CELL = ["detector", "arm", "budget"]
RUN = [*CELL, "draw", "seed", "split"]
SCORES = ["mAP", "AP50", "AP75", "AP_small", "AP_medium", "AP_large", "protocol", "classes_scored"]
LVIS_SCORES = ["AP_rare", "AP_common", "AP_frequent"]
TRAINING = ["real_images", "synthetic_images", "steps", "batch"]
GENERATOR = ["arm", "budget", "draw", "split"]
FIDELITY = ["images", "oracle_mAP", "generated_mAP", "oracle_AP50", "generated_AP50", "flipped_mAP", "shifted_mAP"]
DISTANCE = ["metric", "value", "weights", "images", "resized_to", "network_sees", "image_format"]
GAIN = ["gain", "low", "high", "verdict", "confidence", "detectable", "split", "draws", "seeds", "equal_compute"]
WORTH = ["headline", "worth_images", "at_least", "generator_hours"]


def _metrics(
    means: list[dict[str, Any]], gains: list[dict[str, Any]], fidelity: list[dict[str, Any]]
) -> dict[str, Any]:
    metrics: dict[str, Any] = {}
    for rows, names in ((means, ("mAP", "AP50")), (gains, ("gain",))):
        for row in rows:
            cell = metrics.setdefault(row["detector"], {}).setdefault(row["arm"], {}).setdefault(row["budget"], {})
            cell |= {name: round(row[name], 2) for name in names}
    for row in fidelity:
        scores = {"mAP": row["generated_mAP"]} | {each["metric"]: each["value"] for each in row["distances"]}
        known = {name: round(value, 2) for name, value in scores.items() if value is not None}
        metrics.setdefault("fidelity", {}).setdefault(row["arm"], {})[f"{row['budget']}-{row['draw']}"] = known
    return metrics


def run(context: StageContext) -> Summary:
    folders = [context.input("arms") / arm for arm in ARMS if arm in context.params.arms]
    parts = [read_json(folder / "part.json") for folder in folders]
    whole = {name: [row for part in parts for row in part[name]] for name in parts[0]}
    results, fidelity, paper = whole["results"], whole["fidelity"], context.params.verdict.published
    means, gains, rivals = mean_scores(results), verdicts(results, context.params.verdict), against_rivals(results)
    details = [where_it_differs(results, (row["detector"], row["arm"], row["budget"])) for row in gains]

    lvis = LVIS_SCORES if results[0]["protocol"] == "lvis" else []
    by_class = [{**row, "class": name, **scores} for row in results for name, scores in row["classes"].items()]
    tables = {
        "results": ([*RUN, *SCORES, *lvis, *TRAINING], results),
        "classes": ([*RUN, "class", "AP", "instances"], by_class),
        "verdicts": ([*CELL, *GAIN, *WORTH, "reason"], gains),
        "rivals": ([*CELL, "against", *GAIN, "reason"], rivals),
        "breakdown": (
            [*CELL, "by", "name", "count", "real", "with_arm", "gain"],
            [r for rows in details for r in rows],
        ),
        "fidelity": ([*GENERATOR, *FIDELITY], fidelity),
        "quality": ([*GENERATOR, *DISTANCE], [row | each for row in fidelity for each in row["distances"]]),
        "curves": ([*CELL, "mAP", "AP50", "runs"], means),
    }
    for name, (columns, rows) in tables.items():
        write_csv(context.out / f"{name}.csv", columns, rows)
    write_json(context.out / "curves.vega.json", dvc_template())
    write_json(context.out / "metrics.json", _metrics(means, gains, fidelity))
    for folder in folders:
        for name in ("losses", "previews"):
            shutil.copytree(folder / name, context.out / name, dirs_exist_ok=True, copy_function=shutil.copyfile)

    dataset = context.summary_of("ingest")
    words: dict[str, Any] = {"sentence": sentence(gains), "caveats": caveats(gains)}
    page = render(
        dataset=dataset,
        rule=context.params.rule,
        means=means,
        gains=gains,
        rivals=rivals,
        details=details[0] if details else [],
        published=published.TRAINABILITY.get(str(paper), {}),
        published_fidelity=published.FIDELITY.get(str(paper)),
        **words,
        **whole,
    )
    write_text(context.out / "index.html", page)
    return {
        "drawn": dataset["source"] == "drawn",
        "split": results[0]["split"],
        "means": means,
        "gains": gains,
        **words,
    }
