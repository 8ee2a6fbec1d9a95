import numpy as np
import pytest
from samples import HEADER

from benchmarks.false_verdicts import WITHOUT_A_GUARD, WORLDS, false_share
from detection.base.errors import InputError
from detection.data.record import Box, Record
from detection.data.shards import Shards, shard_path, write_shard
from tasks.sections import Verdict
from tasks.verdict.comparisons import against_rivals, verdicts, worth_in_images
from tasks.verdict.interval import paired_gain
from tasks.verdict.measure import blind_ap, measured
from tasks.verdict.results import ClassScore, Run
from tasks.verdict.wording import answer, sentence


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


def run(arm, budget, seed, score, resampled=None, steps=8, halfway=None):
    scores = dict.fromkeys(("mAP", "AP50", "AP75", "AP_small", "AP_medium", "AP_large"), score)
    classes = {"car": ClassScore(AP=score, instances=50), "tram": ClassScore(AP=0, instances=2)}
    about = {
        "split": "val",
        "protocol": "coco",
        "images": 30,
        "classes_scored": 2,
        "classes": classes,
        "conditions": {},
    }
    by_class = np.array([[[each] * 3, [0] * 3] for each in [score, *(resampled or [score] * 3)]])
    return Run(
        **{"detector": "faster_rcnn", "model": "Faster R-CNN", "arm": arm, "budget": budget, "draw": 0, "seed": seed},
        **{"real_images": 10 * budget, "synthetic_images": 0, "steps": steps, "batch": 4, "generator_seconds": 7200},
        settings={"size": [64, 48]},
        conduct={"steps": steps},
        scores=scores | about | {"halfway": halfway and {"car": ClassScore(AP=halfway, instances=50)}},
        measured=measured(by_class, classes, 30, Verdict()),
    )


def words(results, settings=None, blind=0.0):
    settings = settings or Verdict()
    return answer(results, verdicts(results, settings, blind), against_rivals(results, settings, blind), settings)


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
    said, row = words(results), verdicts(results, Verdict())[0]
    assert said.sentence.startswith("Synthetic data helps Faster R-CNN at the 10% budget: +")
    assert said.rival.startswith("It beats the best cheap rival, copy-paste: +") and "95% interval" in said.rival
    assert "64×48, trained for 8 steps" in said.measured_with and "AP50" in said.measured_with
    assert said.next_step.endswith("export split@10-0 ../mixed --format yolo --add sample@10-0`.")
    assert 60 < row.worth_images < row.worth_most < 150
    caveats = " ".join(said.caveats)
    for text in (
        f"{row.worth_images} to {row.worth_most} more",
        "2 hours of",
        "With one draw",
        "held-out boxes: tram.",
    ):
        assert text in caveats


def test_a_rival_that_does_as_well_is_the_next_step():
    said = words(runs(np.random.default_rng(1), 8, {"real": 0, "subset": 3, "paste": 3, "repeat": 0}))
    assert said.rival.startswith("It cannot be told from the best cheap rival, copy-paste")
    assert said.next_step.startswith("Prefer copy-paste") and "--add paste@10-0" in said.next_step


def test_no_useful_gain_is_told_from_too_noisy():
    results = runs(np.random.default_rng(1), 12, {"real": 0, "subset": 0})
    for smallest, reason, opening in ((1.0, "no useful gain", "No useful gain"), (0.05, "too noisy", "Can't tell")):
        row = verdicts(results, settings := Verdict(smallest_gain=smallest))[0]
        assert (row.verdict, row.reason.split(":")[0], row.worth_images) == ("can't tell", reason, None)
        assert words(results, settings).sentence.startswith(opening)


def test_the_luck_of_a_trainer_that_ignores_its_seed_is_no_verdict():
    def repeated(gain):
        spread = [30 + gain + each for each in (-0.1, 0, 0.1)]
        arms = (("real", 30, None), ("subset", 30 + gain, spread))
        return [run(arm, 10, seed, score, resampled) for arm, score, resampled in arms for seed in range(3)]

    luck = np.random.default_rng(0).normal(0, 2, 200)
    assert np.mean([verdicts(repeated(gain), Verdict())[0].verdict != "can't tell" for gain in luck]) <= 0.05
    said = words(repeated(1))
    assert "count as one run" in said.caveats[0] and "use its seed" in said.next_step
    assert [verdicts(repeated(gain), Verdict())[0].verdict for gain in (20, -20)] == ["helps", "hurts"]


@pytest.mark.parametrize("halfway, rising", [(20, True), (29.5, False)])
def test_a_baseline_that_is_still_rising_is_said_to_be(halfway, rising):
    real = [run("real", 10, seed, 30 + seed / 10, halfway=halfway) for seed in range(4)]
    said = words(real + [run("subset", 10, seed, 35) for seed in range(4)])
    assert ("still rising" in said.caveats[0], "stops rising" in said.next_step) == (rising, rising)


def test_the_measure_leaves_out_scarce_classes_unless_they_are_named():
    classes = {name: ClassScore(AP=1, instances=count) for name, count in (("a", 10), ("b", 30), ("c", 9), ("d", 0))}
    by_class = np.array([[[10, 11, 12], [20, 21, 22], [90, 91, 92], [np.nan] * 3]] * 2)
    by_class[1, 0] = np.nan
    usual = measured(by_class, classes, 5, Verdict())
    assert (usual.score, usual.resampled, usual.scarce) == (15, [20], ["c"])
    assert measured(by_class, classes, 5, Verdict(metric="AP50", classes=["c"])).score == 91
    with pytest.raises(InputError, match="verdict.classes.*'d'"):
        measured(by_class, classes, 5, Verdict(classes=["d"]))


@pytest.mark.parametrize("name", WORLDS)
def test_false_verdicts_stay_under_one_in_twenty_with_clips_long_tails_and_varying_draws(name):
    assert false_share(WORLDS[name], 1000) <= 0.06  # A thousand experiments tell 5% to about 0.7%.


def test_the_simulation_does_show_false_verdicts_where_nothing_guards_against_them():
    assert false_share(WITHOUT_A_GUARD["12 such clips, under random names"], 200) > 0.15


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


@pytest.mark.parametrize(
    "real, subset, blind, why",
    [(0, 0, 0, "near zero"), (1.1, 0.5, 0, "near zero"), (18, 12, 20, "ignore the image"), (1, 9, 5, None)],
)
def test_a_comparison_of_two_incompetent_arms_gets_no_verdict(real, subset, blind, why):
    results = [
        run(arm, 10, seed, score * (1 + seed / 99))
        for arm, score in (("real", real), ("subset", subset))
        for seed in range(3)
    ]
    [row] = verdicts(results, Verdict(), blind)
    assert (row.verdict == "no verdict" and why in row.reason and row.low is None) if why else row.verdict == "helps"


def test_boxes_that_ignore_the_image_score_well_only_where_objects_keep_their_place(tmp_path):
    def score(wander):
        rng = np.random.default_rng(0)
        for split in ("train", "val"):
            boxes = [Box(0, tuple(np.tile(rng.uniform(0, wander, 2), 2) + [0, 0, 30, 30])) for _ in range(60)]
            write_shard(shard_path(tmp_path, split, 0), HEADER, [(Record(str(b), 400, 400, (b,)), b"") for b in boxes])
        return blind_ap(Shards(tmp_path, "train"), Shards(tmp_path, "val"))

    assert score(4) > 50 and score(370) < 1


def test_a_rival_is_preferred_only_if_it_is_itself_shown_to_help():
    def step(paste):
        scores = {"real": [30, 30, 30], "subset": [33, 33.1, 32.9], "paste": paste}
        return words(
            [run(arm, 10, seed, each) for arm, some in scores.items() for seed, each in enumerate(some)]
        ).next_step

    assert step([33, 32.9, 33.1]).startswith("Prefer copy-paste") and step([29, 32, 35]).startswith("Try the mix")
