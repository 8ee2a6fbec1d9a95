"""What a run tells its user."""

import sys
from contextlib import suppress
from typing import Any

from detection.base.errors import counted
from detection.detectors import DETECTORS
from tasks.arms import arm_named
from tasks.graph import Job

Summary = dict[str, Any]


def say(line: str) -> None:
    """One write for the line, so that threads do not interleave."""
    with suppress(OSError):  # A closed terminal or a full disk under the output is no reason to lose a stage.
        sys.stdout.write(f"{line}\n")
        sys.stdout.flush()


def counts(summary: Summary) -> str:
    """A stage's summary in a line, with all that it dropped."""
    nouns = {"images": "image", "boxes": "box", "steps": "step"}
    parts = [counted(summary[name], one, name) for name, one in nouns.items() if name in summary]
    if summary.get("mAP") is not None:
        parts.append(f"mAP {summary['mAP']:.1f}")
    if "rates" in summary:
        parts.append("{not_drawn:.1%} of boxes not drawn, {not_asked_for:.1%} not asked for".format(**summary["rates"]))
    if summary.get("stage") == "check" and summary["real"] and summary["generated"]:
        shares = (summary[side]["recognisable"] for side in ("generated", "real"))
        parts.append("{:.0%} of objects recognisable, against {:.0%} of real ones".format(*shares))
    if summary.get("oracle", {}).get("mAP") is not None:
        parts.append(f"mAP {summary['generated']['mAP']:.1f} against the oracle's {summary['oracle']['mAP']:.1f}")
    parts += [f"{what}: {count}" for what, count in summary.get("notes", {}).items()]
    dropped = ", ".join(f"{count} {what}" for what, count in summary.get("dropped", {}).items())
    return ", ".join(parts) + (f"; dropped {dropped}" if dropped else "")


def closing_words(report: Summary) -> str:
    def marked(arm: str) -> str:
        return arm + "*" * (arm_named(arm).generator == "all")

    def named(row: Summary) -> str:
        """A detector's key, unless that would misname the model that was trained."""
        kind = DETECTORS.get(row["detector"])
        return row["model"] if kind and row["model"] != kind.title else row["detector"]

    scores = {(named(row), row["budget"], row["arm"]): row["mAP"] for row in report["means"]}
    arms = list(dict.fromkeys(arm for _, _, arm in scores))
    width = max(8, *(len(marked(arm)) + 1 for arm in arms))
    lines = [f"\n{'mAP on ' + report['split']:<20}" + "".join(f"{marked(arm):>{width}}" for arm in arms)]
    for detector, budget in dict.fromkeys(key[:2] for key in scores):
        lines.append(
            f"{detector:<14}{budget:>5}%" + "".join(f"{scores[detector, budget, arm]:{width}.1f}" for arm in arms)
        )
    if any(marked(arm) != arm for arm in arms):
        lines.append("* Its generator saw all the training data.")
    if report["drawn"]:
        lines.append("The scenes are drawn, not photographed.")
    if len(report["gains"]) > 1:
        lines.append(f"\n{'Gain over real':<{20 + width}}{report['gains'][0]['metric']:>6}  {'interval':<16}verdict")
        for row in report["gains"]:
            span = "none" if row["low"] is None else f"{row['low']:+.1f} to {row['high']:+.1f}"
            name = f"{named(row):<14}{row['budget']:>5}% {marked(row['arm']):<{width - 1}}"
            lines.append(f"{name}{row['gain']:+6.1f}  {span:<16}{row['verdict']}")
    page = Job("report").output.resolve() / "index.html"
    said = [
        report["sentence"],
        report["rival"],
        report["ranked"],
        report["share"],
        report["measured_with"],
        *report["caveats"],
    ]
    return "\n".join([*lines, "", *filter(None, said), f"Next: {report['next_step']}", f"Report: {page}"])
