"""What a run tells its user."""

import sys
from typing import Any

from tasks.jobs import Job

Summary = dict[str, Any]


def say(line: str) -> None:
    """One write for the line, so that threads do not interleave."""
    sys.stdout.write(f"{line}\n")
    sys.stdout.flush()


def counts(summary: Summary) -> str:
    """A stage's summary in a line, with all that it dropped."""
    parts = [f"{summary[name]} {name}" for name in ("images", "boxes", "steps") if name in summary]
    if "mAP" in summary:
        parts.append(f"mAP {summary['mAP']:.1f}")
    if "oracle" in summary:
        parts.append(f"mAP {summary['generated']['mAP']:.1f} against the oracle's {summary['oracle']['mAP']:.1f}")
    parts += [f"{what}: {count}" for what, count in summary.get("notes", {}).items()]
    dropped = ", ".join(f"{count} {what}" for what, count in summary.get("dropped", {}).items())
    return ", ".join(parts) + (f"; dropped {dropped}" if dropped else "")


def results_table(report: Summary) -> str:
    scores = {(row["detector"], row["budget"], row["arm"]): row["mAP"] for row in report["means"]}
    arms = list(dict.fromkeys(arm for _, _, arm in scores))
    lines = [f"\n{'mAP on ' + report['split']:<20}" + "".join(f"{arm + '*' * (arm == 'full'):>8}" for arm in arms)]
    for detector, budget in dict.fromkeys(key[:2] for key in scores):
        lines.append(f"{detector:<14}{budget:>5}%" + "".join(f"{scores[detector, budget, arm]:8.1f}" for arm in arms))
    if "full" in arms:
        lines.append("* Its generator saw all the training data.")
    if report["drawn"]:
        lines.append("The scenes are drawn, not photographed.")
    return "\n".join([*lines, f"Report: {Job('report').output.resolve() / 'index.html'}"])
