"""The experiment's tables, DVC metrics and plot, and the page."""

from typing import Any

from detection.data.files import read_json, write_json, write_text
from tasks.report.curves import dvc_template, mean_scores
from tasks.report.page import render
from tasks.tables import write_csv
from tasks.work import Summary, Work

RUN = ["detector", "arm", "budget", "draw", "seed", "split"]
SCORES = ["mAP", "AP50", "AP75", "AP_small", "AP_medium", "AP_large", "classes_scored"]
TRAINING = ["real_images", "synthetic_images", "steps", "batch"]
FIDELITY = ["arm", "budget", "draw", "split", "images", "oracle_mAP", "generated_mAP", "oracle_AP50", "generated_AP50"]


def run(work: Work) -> Summary:
    arms = [arm for arm in ("real", "subset", "full") if arm in work.params.arms]
    parts = [read_json(work.input("arms") / arm / "part.json") for arm in arms]
    whole = {name: [row for part in parts for row in part[name]] for name in parts[0]}
    results, fidelity = whole["results"], whole["fidelity"]
    means = mean_scores(results)

    write_csv(work.out / "results.csv", [*RUN, *SCORES, *TRAINING], results)
    by_class = [{**row, "class": name, **scores} for row in results for name, scores in row["classes"].items()]
    write_csv(work.out / "classes.csv", [*RUN, "class", "AP", "instances"], by_class)
    write_csv(work.out / "fidelity.csv", FIDELITY, fidelity)
    write_csv(work.out / "curves.csv", ["detector", "arm", "budget", "mAP", "AP50", "runs"], means)
    write_json(work.out / "curves.vega.json", dvc_template())

    metrics: dict[str, Any] = {}
    for row in means:
        scores = {name: round(row[name], 2) for name in ("mAP", "AP50")}
        metrics.setdefault(row["detector"], {}).setdefault(row["arm"], {})[row["budget"]] = scores
    write_json(work.out / "metrics.json", metrics)

    dataset = work.summary_of("ingest")
    write_text(work.out / "index.html", render(dataset=dataset, rule=work.params.rule, means=means, **whole))
    return {"drawn": dataset["source"] == "drawn", "split": results[0]["split"], "means": means}
