"""The verdict in words."""

from collections.abc import Sequence

from tasks.arms import ARMS, BASELINE
from tasks.verdict.comparisons import Comparison


def interval(row: Comparison) -> str:
    return "no interval" if row.low is None else f"{row.low:+.1f} to {row.high:+.1f}"


def sentence(rows: Sequence[Comparison]) -> str:
    if not rows:
        return f"No verdict: that needs the arm {BASELINE.name} and one other."
    row = rows[0]
    subject = ARMS[row.arm].subject or ARMS[row.arm].title
    whom = f"{row.model} at the {row.budget}% budget"
    if row.reason:
        return f"No verdict on whether {subject} helps {whom}: {row.reason}."
    if row.low is None:
        why = "one seed" if row.seeds * row.draws == 1 else "too little held-out data"
        figures = f"{row.gain:+.1f} mAP on {row.split}, but {why} gives no interval"
    else:
        figures = f"{row.gain:+.1f} mAP on {row.split} ({row.confidence:.4g}% interval {interval(row)})"
    if row.verdict == "can't tell":
        return f"Can't tell whether {subject} helps {whom}: {figures}."
    return f"{subject[0].upper()}{subject[1:]} {row.verdict} {whom}: {figures}."


def caveats(rows: Sequence[Comparison]) -> list[str]:
    """What a reader of the first row must know."""
    if not rows or rows[0].reason:
        return []
    row = rows[0]
    said = []
    cost = f"{row.generator_hours:.2g} hours of generator compute"
    if row.worth_images is not None:
        amount = f"{'at least' if row.at_least else 'about'} {row.worth_images} more labelled images"
        opening = "That is" if row.verdict == "helps" else "If the gain is real, it is"
        said.append(f"{opening} worth {amount}, for {cost}.")
    elif row.gain > 0:
        said.append(f"It took {cost}. Its worth in labelled images needs a larger budget that scores higher.")
    else:
        said.append(f"It took {cost}.")
    if row.detectable is None:
        remedy = "set seeds to three or more" if row.seeds * row.draws == 1 else "hold out more images or logs"
        said.append(f"For an interval, {remedy}.")
    else:
        said.append(f"An experiment of this size would find a gain of {row.detectable:.1f} four times in five.")
    if row.draws == 1:
        said.append("With one draw, it holds for this subset and this generator.")
    if not row.equal_compute:
        said.append("The arm had a larger batch than real, so part of a gain may be compute.")
    if not row.headline:
        said.append("The headline that params.yaml names is not in this experiment, so this is its first comparison.")
    return said
