"""Every arm against `real`, and the generators against their cheap rivals, as rows."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from statistics import fmean
from typing import Any

import numpy as np

from tasks.graph import GENERATED
from tasks.params import Verdict
from tasks.verdict.fairness import objection
from tasks.verdict.interval import Gain, paired_gain
from tasks.verdict.worth import worth_in_images

Row = dict[str, Any]
Key = tuple[str, str, int]
ALPHA = 0.05
RIVALS = ("paste", "repeat")


def by_cell(results: Sequence[Row]) -> dict[Key, list[Row]]:
    """The runs of each detector, arm and budget, by draw and then seed."""
    cells = defaultdict(list)
    for row in sorted(results, key=lambda row: (row["draw"], row["seed"])):
        cells[row["detector"], row["arm"], row["budget"]].append(row)
    return {key: cells[key] for key in dict.fromkeys((r["detector"], r["arm"], r["budget"]) for r in results)}


def _compared(runs: Sequence[Row], pairs: Sequence[Row], alpha: float) -> Row:
    draws = len({row["draw"] for row in runs})
    scores, resampled = (
        np.array([row[key] for row in runs], float) - np.array([row[key] for row in pairs], float)
        for key in ("mAP", "resampled")
    )
    gain = paired_gain(scores.reshape(draws, -1), resampled.mean(0), runs[0]["groups"], alpha)
    if reason := objection(runs, pairs):
        gain = Gain(gain.gain)
    return {
        "reason": reason or "",
        **{key: runs[0][key] for key in ("detector", "arm", "budget", "split", "groups")},
        **{
            "against": pairs[0]["arm"],
            **asdict(gain),
            "verdict": "no verdict" if reason else gain.verdict,
            "confidence": 100 * (1 - alpha),
        },
        **{"draws": draws, "seeds": len(runs) // draws, "equal_compute": runs[0]["batch"] == pairs[0]["batch"]},
    }


def verdicts(results: Sequence[Row], settings: Verdict) -> list[Row]:
    """The headline comes first. The others share one chance in twenty of any false verdict among them."""
    cells = by_cell(results)
    budget = min(row["budget"] for row in results) if settings.budget == "smallest" else settings.budget
    headline = (settings.detector, settings.arm, budget)
    keys = [key for key in cells if key[1] != "real" and (key[0], "real", key[2]) in cells]
    rows, others = [], sum(key != headline for key in keys)
    for key in sorted(keys, key=lambda key: key != headline):
        runs, pairs = cells[key], cells[key[0], "real", key[2]]
        row = _compared(runs, pairs, ALPHA if key == headline else ALPHA / others)
        real = [each for (detector, arm, _), each in cells.items() if (detector, arm) == (key[0], "real")]
        curve = {each[0]["real_images"]: fmean(run["mAP"] for run in each) for each in real}
        worth, at_least = worth_in_images(curve, runs[0]["real_images"], 0 if row["reason"] else row["gain"])
        hours = fmean(run["generator_seconds"] for run in runs) / 3600
        rows.append(
            row | {"headline": key == headline, "worth_images": worth, "at_least": at_least, "generator_hours": hours}
        )
    return rows


def against_rivals(results: Sequence[Row]) -> list[Row]:
    """A family of their own, corrected in the same way."""
    cells = by_cell(results)
    pairs = [(key, (key[0], rival, key[2])) for key in cells if key[1] in GENERATED for rival in RIVALS]
    pairs = [(key, rival) for key, rival in pairs if rival in cells]
    return [_compared(cells[key], cells[rival], ALPHA / len(pairs)) for key, rival in pairs]


def where_it_differs(results: Sequence[Row], key: Key) -> list[Row]:
    """One comparison's mean scores by class, size and condition. They describe; they are not tested."""
    cells = by_cell(results)

    def parts(run: Row) -> dict[tuple[str, str], tuple[float | None, str]]:
        return {
            **{("class", name): (s["AP"], f"{s['instances']} boxes") for name, s in run["classes"].items()},
            **{("size", name): (run[f"AP_{name}"], "") for name in ("small", "medium", "large")},
            **{("frequency", n): (run[f"AP_{n}"], "") for n in ("rare", "common", "frequent") if f"AP_{n}" in run},
            **{
                (name.split(": ")[0], name.split(": ")[1]): (s["mAP"], f"{s['images']} images")
                for name, s in run["conditions"].items()
            },
        }

    real, arm = ([parts(run) for run in cells[key[0], name, key[2]]] for name in ("real", key[1]))
    rows = []
    for (by, name), (score, count) in real[0].items():
        if score is not None:
            before, after = (fmean(run[by, name][0] or 0 for run in runs) for runs in (real, arm))
            about = dict(zip(("detector", "arm", "budget"), key, strict=True))
            rows.append(
                {
                    **about,
                    "by": by,
                    "name": name,
                    "count": count,
                    "real": before,
                    "with_arm": after,
                    "gain": after - before,
                }
            )
    return rows
