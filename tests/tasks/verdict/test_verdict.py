import numpy as np
import pytest

from tasks.params import Verdict
from tasks.verdict.comparisons import against_rivals, verdicts, worth_in_images
from tasks.verdict.interval import paired_gain
from tasks.verdict.results import Run
from tasks.verdict.wording import caveats, sentence


def simulated(rng, effect, draws, seeds, seed_noise, draw_noise, log_noise, logs=20):
    """A run's gain is its mean over logs. Part of a log's deviation is shared by all runs, and part is not."""
    by_log = effect + log_noise * (rng.normal(size=logs) + rng.normal(size=(draws, seeds, logs)) / 2)
    by_log += seed_noise * rng.normal(size=(draws, seeds, 1)) + draw_noise * rng.normal(size=(draws, 1, 1))
    resampled = rng.multinomial(logs, [1 / logs] * logs, 100) @ by_log.mean((0, 1)) / logs
    return paired_gain(by_log.mean(2), resampled, logs, 0.05)


DESIGNS = [
    (1, 2, 1, 0, 0.5),
    (1, 2, 1, 0, 2),
    (1, 3, 1, 0, 0),
    (1, 3, 1, 0, 2),
    (1, 8, 0.1, 0, 4),
    (3, 2, 0.3, 2, 1),
    (5, 1, 1, 1, 2),
]


@pytest.mark.parametrize("design", DESIGNS)
def test_with_no_effect_about_one_verdict_in_twenty_is_wrong(design):
    rng = np.random.default_rng(0)
    assert np.mean([simulated(rng, 0, *design).verdict != "can't tell" for _ in range(2000)]) <= 0.06


def test_a_large_effect_is_found_and_the_detectable_one_four_times_in_five():
    rng, design = np.random.default_rng(0), (1, 5, 1, 0, 2)
    assert {simulated(rng, 6, *design).verdict for _ in range(100)} == {"helps"}
    assert {simulated(rng, -6, *design).verdict for _ in range(100)} == {"hurts"}
    detectable = np.mean([simulated(rng, 0, *design).detectable for _ in range(200)])
    assert np.mean([simulated(rng, detectable, *design).verdict == "helps" for _ in range(500)]) == pytest.approx(
        0.8, abs=0.08
    )


def run(arm, budget, seed, score, resampled=None, steps=8):
    scores = dict.fromkeys(("mAP", "AP50", "AP75", "AP_small", "AP_medium", "AP_large"), score)
    about = {"split": "val", "protocol": "coco", "images": 30, "classes_scored": 1, "classes": {}, "conditions": {}}
    return Run(
        **{"detector": "faster_rcnn", "model": "Faster R-CNN", "arm": arm, "budget": budget, "draw": 0, "seed": seed},
        **{"real_images": 10 * budget, "synthetic_images": 0, "steps": steps, "batch": 4, "generator_seconds": 7200},
        conduct={"steps": steps},
        scores=scores | about,
        resampled={"groups": 30, "mAP": resampled or [score] * 3},
    )


def runs(rng, seeds, gains):
    cells = [(arm, budget, seed) for budget in (10, 25, 50, 100) for arm in gains for seed in range(seeds)]
    return [run(*cell, 30 + 10 * np.log10(cell[1]) + gains[cell[0]] + rng.normal(0, 0.5)) for cell in cells]


def test_many_comparisons_share_one_chance_in_twenty():
    rng, arms = np.random.default_rng(0), dict.fromkeys(("real", "subset", "full", "paste"), 0)
    tables = [verdicts(runs(rng, 3, arms), Verdict()) for _ in range(400)]
    assert np.mean([any(row.verdict != "can't tell" for row in table[1:]) for table in tables]) <= 0.07
    assert [(row.headline, round(row.confidence, 1)) for row in tables[0][:2]] == [(True, 95), (False, 99.5)]


def test_the_verdict_in_words():
    results = runs(np.random.default_rng(0), 8, {"real": 0, "subset": 3, "paste": 0})
    table = verdicts(results, Verdict())
    assert sentence(table).startswith("Synthetic data helps Faster R-CNN at the 10% budget: +")
    assert (
        table[0].worth_images == pytest.approx(100, abs=20) and "for 2 hours of generator compute" in caveats(table)[0]
    )
    assert "With one draw" in caveats(table)[2]
    assert {row.verdict for row in against_rivals(results)} == {"helps"}


def test_one_seed_cannot_tell_however_large_the_gain():
    table = verdicts(runs(np.random.default_rng(0), 1, {"real": 0, "subset": 30}), Verdict())
    assert {(row.verdict, row.low) for row in table} == {("can't tell", None)} and "one seed" in sentence(table)


@pytest.mark.parametrize(
    "images, gain, expected",
    [(100, 5, (100, False)), (100, 50, (900, True)), (100, -1, (None, False)), (1000, 1, (None, False))],
)
def test_worth_is_read_off_the_curve_and_never_beyond_it(images, gain, expected):
    assert worth_in_images({100: 20, 400: 30, 1000: 33}, images, gain) == expected


def test_the_held_out_sets_noise_is_in_the_interval():
    """Every seed agrees, so only the resampled held-out set can say that the gain is unsure."""
    differences, noise = np.array([[1.0, 1.01, 0.99, 1.0]]), np.random.default_rng(0).normal(size=300)
    sure, unsure = (paired_gain(differences, 1 + spread * noise / noise.std(), 100, 0.05) for spread in (0.01, 1))
    assert (sure.verdict, unsure.verdict) == ("helps", "can't tell")
    assert unsure.high - unsure.gain == pytest.approx(2, abs=0.05)

    def verdict(spread):
        real = [run("real", 10, seed, 30 + seed / 100) for seed in range(8)]
        return verdicts(
            real + [run("subset", 10, seed, 33, [33 - spread, 33, 33 + spread]) for seed in range(8)], Verdict()
        )

    assert (verdict(0)[0].verdict, verdict(5)[0].verdict) == ("helps", "can't tell")


def test_arms_that_were_not_treated_alike_get_no_verdict():
    results = runs(np.random.default_rng(0), 3, {"real": 0, "subset": 12})
    results[4] = run("subset", 10, 1, 52, steps=150)
    table = verdicts(results, Verdict())
    assert (table[0].verdict, table[0].low, table[0].worth_images) == ("no verdict", None, None)
    assert sentence(table).endswith("steps was 150 for subset and 8 for real.") and table[1].verdict == "helps"


def test_detectors_that_all_score_nothing_get_no_verdict():
    [row] = verdicts([run(arm, 10, seed, 0) for arm in ("real", "subset") for seed in range(3)], Verdict())
    assert (row.verdict, row.low) == ("no verdict", None)
