"""How often a verdict is given when the true gain is zero, by simulation through the report's own code.

A class's score is the mean over its held-out boxes of how well each is found. An arm finds some objects better and
some worse, by nothing on average. The frames of a clip show the same objects, and a clip favours some classes.
"""

from dataclasses import dataclass

import numpy as np

from detection.data.record import Record
from detection.evaluation.bootstrap import METRICS, block_count, bootstrap_weights
from tasks.sections import Verdict
from tasks.verdict.interval import paired_gain
from tasks.verdict.measure import measured
from tasks.verdict.results import ClassScore

OBJECT_NOISE = 12.0
"""In points: how much better or worse the arm finds one object, in every run."""
SEED_NOISE = 0.5


@dataclass(frozen=True)
class World:
    clips: int = 72
    frames: int = 1
    classes: int = 3
    tail: float = 0.0
    """The exponent of Zipf's law for the classes."""
    draw_noise: float = 0.0
    draws: int = 3
    seeds: int = 1
    clips_are_known: bool = True
    names_are_in_order: bool = True


WORLDS = {
    "Independent images, three seeds": World(draws=1, seeds=3),
    "24 clips of 4 frames": World(clips=24, frames=4),
    "12 clips of 8 frames": World(clips=12, frames=8),
    "12 clips of 8 frames that ingest did not find": World(clips=12, frames=8, clips_are_known=False),
    "20 such clips of 5 frames": World(clips=20, frames=5, clips_are_known=False),
    "21 long-tailed classes": World(classes=21, tail=1.5),
    "The gain varies by 1 between three draws": World(draw_noise=1),
    "All of these, five draws": World(clips=24, frames=4, classes=21, tail=1.5, draw_noise=1, draws=5),
}
WITHOUT_A_GUARD = {
    "7 clips of 14 frames that ingest did not find": World(clips=7, frames=14, clips_are_known=False),
    "12 such clips, under random names": World(clips=12, frames=8, clips_are_known=False, names_are_in_order=False),
    "The gain varies by 1 between draws, with one draw of four seeds": World(draw_noise=1, draws=1, seeds=4),
}


def false_share(world: World, experiments: int) -> float:
    rng = np.random.default_rng(0)
    count = world.clips * world.frames
    names = range(count) if world.names_are_in_order else rng.permutation(count)
    clips = [f"clip {at // world.frames}" if world.clips_are_known else None for at in range(count)]
    records = [Record(str(name), 1, 1, group=clip) for name, clip in zip(names, clips, strict=True)]
    weights = bootstrap_weights(records, 200)
    groups = block_count(records)
    by_clip = np.vstack([np.ones(len(records)), weights]).reshape(-1, world.clips, world.frames).sum(2)
    odds = np.arange(1, world.classes + 1) ** -world.tail
    wrong = 0
    for _ in range(experiments):
        objects = rng.poisson(8 * odds / odds.sum() * rng.gamma(2, 0.5, (world.clips, world.classes)))
        totals = OBJECT_NOISE * np.sqrt(objects) * rng.normal(size=objects.shape)
        with np.errstate(invalid="ignore"):
            by_class = (by_clip @ totals) / (by_clip @ objects)
        classes = {str(at): ClassScore(AP=0, instances=world.frames * count) for at, count in enumerate(objects.sum(0))}
        gain = measured(np.repeat(by_class[..., None], len(METRICS), 2), classes, groups, Verdict())
        runs = gain.score + SEED_NOISE * rng.normal(size=(world.draws, world.seeds))
        runs += world.draw_noise * rng.normal(size=(world.draws, 1))
        wrong += paired_gain(runs, np.array(gain.resampled, float), groups, 0.05).verdict != "can't tell"
    return wrong / experiments


if __name__ == "__main__":
    for name, each in (WORLDS | WITHOUT_A_GUARD).items():
        print(f"{false_share(each, 5000):6.1%}  {name}")
