"""The verdict in words: the answer, what it was measured with, and the one next step."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from detection.base.errors import first_few
from detection.detectors import DETECTORS
from tasks.arms import BASELINE, arm_named
from tasks.sections import Verdict
from tasks.verdict.choices import Ranked, ShareAdvice
from tasks.verdict.comparisons import NO_USEFUL_GAIN, NO_VERDICT, Cell, Comparison, by_cell
from tasks.verdict.failed import GENERATOR_FAILED, REMEDY
from tasks.verdict.interval import UNSEEN_NOISE
from tasks.verdict.measure import MIN_BOXES, common_ap
from tasks.verdict.results import Run
from tasks.verdict.starts import STARTED_FROM

STILL_RISING = (1.0, 0.1)
"""The baseline is still rising if its second half of training added this many points, and this share of its score."""


@dataclass(frozen=True)
class Answer:
    sentence: str
    rival: str
    measured_with: str
    caveats: list[str]
    next_step: str
    ranked: str = ""
    share: str = ""


def interval(row: Comparison | Ranked | ShareAdvice) -> str:
    return "no interval" if row.low is None else f"{row.low:+.1f} to {row.high:+.1f}"


def worth(row: Comparison) -> str:
    if row.worth_images is None:
        return "n/a"
    return f"at least {row.worth_images}" if row.worth_most is None else f"{row.worth_images} to {row.worth_most}"


def pixels_sentence(share: float | None, sources: float) -> str:
    """For what `real_pixels` gives."""
    if share is None:
        return "The synthetic images' share of real pixels was not recorded. Inpainted and pasted ones have some."
    if not share:
        return "No pixel of the synthetic images is copied, though a generator can reproduce what it learned from."
    return (
        f"On average, {share:.0%} of a synthetic image's pixels are copied from real images, {sources:.1f} of them "
        "to an image. They are no more anonymous than the real images, whose licence applies to them."
    )


def _subject(arm: str) -> str:
    return arm_named(arm).subject or arm_named(arm).title


def _figures(row: Comparison) -> str:
    gain = f"{row.gain:+.1f} {row.metric}" + f" on {row.split}" * bool(row.split)
    if row.low is None:
        return (
            f"{gain}, but {'one seed' if row.seeds * row.draws == 1 else 'too little held-out data'} gives no interval"
        )
    return f"{gain} ({row.confidence:.4g}% interval {interval(row)})"


def sentence(rows: Sequence[Comparison]) -> str:
    if not rows:
        return f"No verdict: that needs the arm {BASELINE.name} and one other."
    return verdict_sentence(rows[0], _subject(rows[0].arm), f"{rows[0].model} at the {rows[0].budget}% budget")


def verdict_sentence(row: Comparison, subject: str, whom: str) -> str:
    if row.verdict == NO_VERDICT:
        return f"No verdict on whether {subject} helps {whom}: {row.reason}."
    if row.reason.startswith(NO_USEFUL_GAIN):
        return f"No useful gain from {subject} for {whom}: {_figures(row)}."
    if row.verdict == "can't tell":
        why = "" if row.low is None else ", as the experiment is too noisy"
        return f"Can't tell whether {subject} helps {whom}{why}: {_figures(row)}."
    return f"{subject[0].upper()}{subject[1:]} {row.verdict} {whom}: {_figures(row)}."


def _hardest_rival(row: Comparison, rivals: Sequence[Comparison]) -> Comparison | None:
    """The best one that the row's arm has not been shown to beat or, if it beats all, the best of them."""
    own = [each for each in rivals if (each.detector, each.arm, each.budget) == (row.detector, row.arm, row.budget)]
    return min(own, key=lambda each: (each.verdict == "helps", each.gain), default=None)


def _rival_sentence(row: Comparison, rival: Comparison | None) -> str:
    if arm_named(row.arm).role != "candidate" or row.verdict == NO_VERDICT:
        return ""
    if rival is None:
        return "No cheap rival was tried: add the arm paste to learn whether copy-paste would do as well."
    whom = f"the best cheap rival, {_subject(rival.against)}"
    if rival.verdict == NO_VERDICT:
        return f"There is no verdict against {whom}: {rival.reason}."
    outcome = {"helps": "beats", "hurts": "loses to"}.get(rival.verdict, "cannot be told from")
    return f"It {outcome} {whom}: {_figures(rival)}."


def _measured_with(baseline: Sequence[Run]) -> str:
    run = baseline[0]
    length = f"{run.steps:,} steps of {run.batch} images"
    if run.is_command:
        trained = f"Your command {run.model}, asked for {length}"
    else:
        size = "{}×{}".format(*run.settings["size"])
        backbone = f" on {run.settings['backbone']['name']}" if "backbone" in run.settings else ""
        start = f" from {Path(run.settings['model']).name}" if "model" in run.settings else ""
        crops = " in crops of {}×{}".format(*crop) if (crop := run.settings.get("crop_size")) else ""
        trained = f"{run.model}{backbone}{start}, at {size}{crops}, trained for {length}"
    return (
        f"{trained}. With "
        f"{run.real_images:,} real images alone it scores {fmean(each.scores.mAP for each in baseline):.1f} mAP and "
        f"{fmean(each.scores.AP50 for each in baseline):.1f} AP50 on {run.scores.images:,} {run.scores.split} images."
    )


def _rise(baseline: Sequence[Run]) -> tuple[float, float] | None:
    """The baseline's scores halfway and at the end, if it was still rising."""
    if not (known := [(run.scores.halfway, run.scores.classes) for run in baseline if run.scores.halfway]):
        return None
    before, after = (fmean(map(common_ap, side)) for side in zip(*known, strict=True))
    return (before, after) if after - before > max(STILL_RISING[0], STILL_RISING[1] * after) else None


def about_classes(run: Run) -> list[str]:
    measured = run.measured
    said = [f"The gain is measured on {first_few(measured.classes, 12)} alone."] * measured.by_choice
    if kept := [name for name in measured.scarce if name in measured.classes]:
        said.append(f"With under {MIN_BOXES} held-out boxes of {first_few(kept, 12)}, the interval may be too narrow.")
    elif measured.scarce and not measured.by_choice:
        said.append(
            f"The gain leaves out classes with under {MIN_BOXES} held-out boxes: {first_few(measured.scarce, 20)}."
        )
    return said


def about_repeats(row: Comparison, baseline: Sequence[Run]) -> list[str]:
    if row.noise_is_assumed:
        return [
            "Every repeat gave the very same gain, as if the seed were ignored. So they count as one run, and the "
            f"interval assumes that runs vary by {UNSEEN_NOISE} points."
        ]
    same = len(baseline) > 1 and all(run.measured == baseline[0].measured for run in baseline)
    return [
        "The baseline's repeats are identical, as if the seed were ignored, so they show no noise of training."
    ] * same


def _caveats(row: Comparison, baseline: Sequence[Run]) -> list[str]:
    said = [row.doubt] * bool(row.doubt)
    if rise := _rise(baseline):
        said.append(
            "The baseline was still rising, from {:.1f} mAP halfway to {:.1f}, so longer training may change the "
            "answer.".format(*rise)
        )
    if baseline[0].is_command:
        said.append("Every arm was given the same steps and seeds, but we could not check that your command used them.")
    said += about_repeats(row, baseline) + about_classes(baseline[0])
    if row.draws > 1:
        said.append(f"It covers {row.draws} draws of the real images and of what is made from them, and their seeds.")
    else:
        made = "this generator" if arm_named(row.arm).generator else "these images"
        said.append(f"With one draw, it holds for this subset and {made}.")
    if row.detectable is not None:
        said.append(f"An experiment of this size would find a gain of {row.detectable:.1f} four times in five.")
    if row.worth_images is not None:
        said.append(f"The gain is worth {worth(row)} more labelled images.")
    if row.generator_hours:
        said.append(f"A draw took {row.generator_hours:.2g} hours of generator compute.")
    if not row.equal_compute:
        said.append("The arm had a larger batch than real, so part of a gain may be compute.")
    if not row.headline:
        said.append("The headline that params.yaml names is not in this experiment, so this is its first comparison.")
    return said


def _next_step(row: Comparison, cheaper: str | None, baseline: Sequence[Run], smallest: float) -> str:
    """`cheaper` is a rival that helps too, and has not been shown to be worse."""
    section = row.detector if row.detector in DETECTORS else f"models.{row.detector}"
    longer = (
        f"raise {section}{'' if baseline[0].is_command else '.train'}.steps, or give `geodiffusion plan` more hours"
    )
    if not row.is_fair:
        return "Make the arms agree: undo that difference, or list other seeds to train all of them anew."
    if row.reason.startswith(GENERATOR_FAILED):
        return f"Look at what the generator drew, below. {REMEDY}"
    if row.reason.startswith(STARTED_FROM):
        return "Start the generator from weights that have not seen the held-out images."
    if row.verdict == NO_VERDICT:
        if set(baseline[0].measured.classes) <= set(baseline[0].measured.scarce):
            return "Hold out more labelled images."
        return f"Get a competent baseline first: use a larger budget, {longer}."
    if row.low is None or row.high is None:
        return "For an interval, " + ("list three or more draws." if len(baseline) == 1 else "hold out more images.")
    if row.verdict == "hurts" or row.high < smallest:
        return "Do not train on these images. Look at them below, and see whether they show the objects in their boxes."
    if row.verdict == "can't tell" and row.noise_is_assumed:
        return "Narrow the interval: make the training use its seed."
    if _rise(baseline):
        return f"Train until the baseline stops rising: {longer}."
    if row.verdict == "can't tell":
        few = (row.draws if row.draws > 1 else row.seeds) < 6
        return "Narrow the interval: " + ("list more draws." if few else "hold out more labelled images.")
    arm = cheaper or row.arm
    opening = f"Prefer {_subject(arm)}, which is cheaper and not shown to be worse. " if arm != row.arm else ""
    if not arm_named(arm).adds_images:
        return f"{opening}Try it with your own detector."
    cell = f"{row.budget}-{baseline[0].draw}"
    own = arm_named(arm)
    stage = f"{own.home}@" if not own.generator else "sample@" if own.home == "subset" else f"sample_{own.home}@"
    stage = f"add@{own.home}-" if own.is_outside else stage
    export = f"geodiffusion export split@{cell} ../mixed --format yolo --add {stage}{cell}"
    advice = "Train on the mix" if baseline[0].is_command else "Try the mix with your own detector"
    return f"{opening}{advice}: `{export}`."


def ranking_sentence(rows: Sequence[Ranked]) -> str:
    """Of the first detector and budget."""
    if not (rows := [row for row in rows if (row.detector, row.budget) == (rows[0].detector, rows[0].budget)]):
        return ""
    close = [row.arm for row in rows[1:] if row.standing != "behind"]
    lead = f"It cannot be told from {first_few(close)}." if close else "It beats each of the others."
    return f"By gain, {rows[0].arm} leads: " + ", ".join(f"{row.arm} {row.gain:+.1f}" for row in rows) + f". {lead}"


def share_sentence(rows: Sequence[ShareAdvice]) -> str:
    if not rows or (row := rows[0]).verdict == NO_VERDICT:
        return ""
    found = (
        f"{row.share:.0%} did best on {row.chosen_on}, and on {row.reported_on} it gains {row.gain:+.1f} {row.metric} "
        f"({interval(row)})"
    )
    if row.verdict == "helps":
        return f"Recommended share of {row.arm}: {found}."
    return f"No share of {row.arm} is shown to help. If you use one, take this: {found}."


def answer(runs: Sequence[Run], gains: Sequence[Comparison], rivals: Sequence[Comparison], settings: Verdict) -> Answer:
    cells = by_cell(runs)
    if not gains:
        real = next((some for cell, some in cells.items() if cell.arm == BASELINE.name), None)
        step = f"List {BASELINE.name} and another arm in `arms`."
        return Answer(sentence(gains), "", _measured_with(real) if real else "", [], step)
    row = gains[0]
    baseline = cells[Cell(row.detector, BASELINE.name, row.budget)]
    rival = _hardest_rival(row, rivals)
    helping = {
        each.arm for each in gains if (each.detector, each.budget, each.verdict) == (row.detector, row.budget, "helps")
    }
    cheaper = rival.against if rival and rival.verdict != "helps" and rival.against in helping else None
    return Answer(
        sentence(gains),
        _rival_sentence(row, rival),
        _measured_with(baseline),
        [] if row.verdict == NO_VERDICT else _caveats(row, baseline),
        _next_step(row, cheaper, baseline, settings.smallest_gain),
    )
