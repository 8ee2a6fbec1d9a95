import math
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from detection.data.fingerprint import Fingerprint
from flows.workspace.plan_file import PlanRecord, draft_of, leaves
from flows.workspace.presets import preset_text
from tasks.planning.costs import Cost, Sizes, Speed, wall_seconds
from tasks.planning.draft import Draft
from tasks.planning.memory import Fit, finetuning_gb, fitted_to_memory
from tasks.planning.rules import plan, shaped
from tasks.planning.sizing import CPU, GPU

PRESETS = st.sampled_from(["cpu", "gpu"])
SIZES = st.builds(Sizes, st.integers(4, 200_000), st.just(100), st.integers(1, 100))
HOURS = st.floats(0.01, 200)


def fingerprint(size, side, spread=0.4, most=20):
    boxes = np.minimum(side * np.random.default_rng(0).lognormal(0, spread, (200, 1)) * [1.2, 0.8], size)
    return Fingerprint(size, tuple(map(tuple, boxes)), most, 2)


FINGERPRINTS = st.builds(
    fingerprint, st.tuples(*[st.integers(16, 9000)] * 2), st.floats(0.5, 3000), st.floats(0, 1.2), st.integers(1, 900)
)


@cache
def start(preset):
    return draft_of(preset_text(preset), PlanRecord(preset=preset))


def planned(data, sizes, hours, preset="cpu", slowness=1.0, **yours):
    draft, hardware = start(preset), GPU if preset == "gpu" else CPU
    for key, value in yours.items():
        draft = draft.choose(key.replace("__", "."), value, "")
    draft = Draft(draft.settings, {key.replace("__", ".") for key in yours})
    speed = Speed(Cost(1), 0.1 * slowness, Cost(0.02 * slowness))
    speeds = dict.fromkeys(
        ("faster_rcnn", "diffusiondet", "rtdetr", "judge", "generator", "whole layouts", "encode", "ingest"), speed
    )
    return plan(shaped(draft, data, sizes, hardware, 2), sizes, speeds, hours, hardware, 2)


@settings(max_examples=25)
@given(FINGERPRINTS, SIZES, HOURS, PRESETS, st.floats(0.1, 10))
def test_a_plan_is_valid_and_sound_and_keeps_to_its_hours_or_says_so(data, sizes, hours, preset, slowness):
    made = planned(data, sizes, hours, preset, slowness)
    params, hardware = made.draft.params, GPU if preset == "gpu" else CPU
    assert made.is_enough == (made.hours <= hours)
    assert len(params.draws) * len(params.seeds) >= 3 and {"real", "subset", "paste"} <= set(params.arms)
    for name, steps in made.steps.items():
        assert steps >= (hardware.generator_steps if name.startswith("finetune") else hardware.detector_steps)
        assert (
            name.startswith(("finetune", "judge"))
            or steps == made.steps[name.replace("paste", "real").replace("subset", "real")]
        )
    detector = params.faster_rcnn
    assert max(detector.size) <= max(*data.size, 32) and detector.keep_aspect
    if min(detector.size) > 32:
        assert detector.size[0] / detector.size[1] == pytest.approx(data.size[0] / data.size[1], rel=0.04)
    assert min(detector.detections, detector.proposals) >= data.most_boxes
    assert all(choice.reason for choice in made.draft.choices.values())


@settings(max_examples=15)
@given(FINGERPRINTS, SIZES, HOURS)
def test_the_hours_that_a_plan_says_it_needs_are_enough_and_more_never_give_less(data, sizes, hours):
    made = planned(data, sizes, hours)
    assert planned(data, sizes, made.hours * 1.001).is_enough
    longer = planned(data, sizes, hours * 3)
    assert longer.hours >= made.hours and longer.draft["faster_rcnn.size"] == made.draft["faster_rcnn.size"]


@settings(max_examples=15)
@given(FINGERPRINTS, SIZES, HOURS, st.data())
def test_what_the_user_set_stays(data, sizes, hours, choose):
    all_yours = {
        "budgets": [5, 50],
        "detectors": ["diffusiondet"],
        "seeds": [7],
        "draws": [3, 4],
        "faster_rcnn__size": [96, 64],
        "faster_rcnn__anchor": 5,
        "faster_rcnn__train__steps": 9,
        "layouts__enough": 77,
    }
    yours = {key: all_yours[key] for key in choose.draw(st.sets(st.sampled_from(sorted(all_yours))))}
    settings = dict(leaves(planned(data, sizes, hours, **yours).draft.settings))
    assert {key: settings[key.replace("__", ".")] for key in yours} == yours


def test_the_detector_follows_the_objects():
    def detector(*shape):
        return planned(fingerprint(*shape), Sizes(200, 50, 50), 1).draft.params.faster_rcnn

    animal, aerial = detector((640, 480), 380, 0.2), detector((4000, 3000), 30)
    assert (max(animal.size), animal.crop_size, animal.tile_size) == (160, None, None) and animal.anchor >= 16
    assert aerial.size == (4000, 3000) and math.prod(aerial.crop_size) < 100_000 and aerial.tile_size == (768, 768)


def test_time_buys_draws_then_steps_then_budgets_and_steps_grow_with_the_budget():
    short, hour, day = (planned(fingerprint((640, 480), 100), Sizes(400, 80, 80), hours) for hours in (0.01, 0.4, 24))
    assert (short.is_enough, short.draft["draws"], short.draft["seeds"]) == (False, [0], [0, 1, 2])
    assert (hour.draft["draws"], hour.draft["seeds"], hour.draft["budgets"]) == ([0, 1, 2], [0], [25])
    assert 0.9 * 0.4 < hour.hours <= 0.4 and day.detectable < hour.detectable
    assert day.steps["train@faster_rcnn-real-100-0-0"] == 2 * day.steps["train@faster_rcnn-real-25-0-0"]
    assert day.draft["detectors"] == ["faster_rcnn", "diffusiondet"]


def test_the_recipe_follows_the_amount_of_data_and_the_device():
    def params(preset, images):
        return planned(fingerprint((1280, 720), 60), Sizes(images, 80, 80), 12, preset).draft.params

    small, few, many = params("cpu", 400), params("gpu", 400), params("gpu", 60_000)
    assert small.generator.window == (64, 64) and small.generator.size == pytest.approx(small.faster_rcnn.size, abs=7)
    assert few.generator.has_exemplars and few.finetune.steps >= 3000 and few.finetune.object_crops and few.audit.by
    assert few.layouts.real_backgrounds == 1 and few.layouts.copies(100) > 1 and few.layouts.aim
    animals = planned(fingerprint((640, 480), 300), Sizes(200, 50, 50), 1).draft.params.layouts
    assert (animals.placing.added, animals.redraw) == (0, 1) and small.layouts.placing.added
    assert (many.generator.conditioning, many.layouts.real_backgrounds) == ("tokens", 0)


def test_a_budget_of_a_handful_of_images_is_dropped():
    assert planned(fingerprint((640, 480), 100), Sizes(40, 10, 10), 24).draft["budgets"] == [100]


def test_stages_share_lanes_and_wait_for_their_inputs():
    costs, after = {name: Cost(100) for name in "abcd"}, {"a": set(), "b": set(), "c": set(), "d": {"c"}}
    assert wall_seconds(costs, after, 1) - wall_seconds(costs, after, 2) == 100
    assert wall_seconds(costs, after, 2) - wall_seconds(costs, after, 3) == 100


@pytest.mark.parametrize("gb, tune", [(12, "lora"), (16, "lora"), (24, "all"), (80, "all")])
def test_a_plan_fits_the_card(gb, tune):
    shape = shaped(start("gpu"), fingerprint((1600, 900), 60), Sizes(400, 80, 80), GPU, None)
    params = fitted_to_memory(shape, gb).params
    runtime = params.runtime
    assert params.finetune.tune == tune and (params.finetune.lr > 1e-4) == (tune == "lora")
    assert finetuning_gb(params, Fit(tune, runtime.gradient_checkpointing, runtime.device_batch)) <= gb
    assert gb < 80 or (not runtime.gradient_checkpointing and runtime.device_batch >= 8)
    assert fitted_to_memory(Draft(shape.settings, {"finetune.tune"}), gb).params.finetune.tune == "all"
