import math
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import records
from transformers import CLIPTokenizer

from detection.data.record import Box, Category, Record
from detection.data.settings import Augment
from detection.data.shards import Header
from geodiffusion.layouts import Augmenter
from geodiffusion.location import Grid
from geodiffusion.probes import fidelity_layout
from geodiffusion.prompt import Prompter, Style, class_words, turned_round
from geodiffusion.reweighting import loss_weights
from geodiffusion.settings import Layouts, Reweighting, SmallModel
from geodiffusion.small import small_tokenizer

NAMES, GRID = ["car", "traffic light"], Grid(32, 24)
TOKENIZER = small_tokenizer(SmallModel(prompt_tokens=32), NAMES)
TOKENIZER.add_tokens(GRID.tokens)
PROMPTER = Prompter(TOKENIZER, GRID, NAMES, Style())
FULL_PROMPTER = Prompter(TOKENIZER, GRID, NAMES, Style(weather=True, corners_3d=True))
# A car that faces away: its front is the smaller face.
CORNERS = (20, 10, 30, 10, 30, 20, 20, 20, 10, 12, 40, 12, 40, 40, 10, 40)


def augmented_layouts(sources, prompter, size, settings, augment, draw):
    augmenter = Augmenter(sources, Header(tuple(map(Category, NAMES)), "coco"), prompter, size, settings, augment)
    return [request.labels for request in augmenter.requests(draw)], dict(+augmenter.dropped)


def test_the_far_edges_fall_in_the_last_bins():
    assert [Grid(4, 3).token(*at) for at in ((0, 0), (1, 0), (0.3, 0.5), (1, 1))] == ["<l0>", "<l3>", "<l5>", "<l11>"]


def test_tokens_start_as_sines_and_cosines_of_column_then_row():
    def waves(bin):
        return [math.sin(bin), math.sin(bin / 100), math.cos(bin), math.cos(bin / 100)]

    assert Grid(4, 3).sine_cosine(8)[2 * 4 + 3] == pytest.approx(waves(3) + waves(2))


def test_prompts_name_the_view_and_shuffle_the_boxes():
    layout = Record("a", 64, 48, (Box(0, (0, 0, 4, 2)), Box(1, (2, 0, 64, 48))), view="back left")
    car, light = "car <l0> <l34>", "traffic light <l1> <l767>"
    assert {PROMPTER.fit(layout, np.random.default_rng(seed)).prompt for seed in range(9)} == {
        f"An image of back left camera with {boxes}" for boxes in (f"{car} {light}", f"{light} {car}")
    }


def test_class_words_are_distinct_and_never_tokens():
    names = ["traffic_cone", "Car", "car", "hair-drier", "<l3>", "__"]
    assert class_words(names) == ["cone", "car", "car 2", "hair drier", "l3", "object"]


@given(records(most=12), st.integers(0, 9))
def test_the_labels_are_exactly_the_boxes_in_the_prompt(source, draw):
    layouts, dropped = augmented_layouts([source], PROMPTER, (64, 48), Layouts(), Augment(), draw)
    lost = sum(count for what, count in dropped.items() if what.startswith("boxes"))
    assert sum(len(layout.boxes) for layout in layouts) + lost == len(source.boxes)
    for layout in layouts:
        assert len(TOKENIZER(layout.prompt).input_ids) <= 32
        spoken = re.findall(r"(car|traffic light) <l(\d+)> <l(\d+)>", layout.prompt)
        for box, (name, *tokens) in zip(layout.boxes, spoken, strict=True):
            centres = [2 * bin + 1 for token in tokens for bin in divmod(int(token), 32)[::-1]]
            assert name == NAMES[box.label] and box.xyxy == pytest.approx(centres, abs=1)


def test_a_layout_of_tiny_boxes_is_dropped_and_counted():
    sources = [Record(str(side), 1000, 1000, (Box(0, (450, 450, 450 + side, 450 + side)),)) for side in (31, 90, 100)]
    layouts, dropped = augmented_layouts(sources, PROMPTER, (64, 48), Layouts(per_image=2), Augment(), 0)
    assert [layout.source_layout for layout in layouts] == ["90", "90", "100", "100"]
    assert len({layout.seed for layout in layouts}) == 4
    assert dropped == {"boxes under layouts.min_area": 2, "layouts left with no box to draw": 2}


def test_a_forced_flip_moves_the_box_and_the_view():
    source = Record("a", 640, 480, (Box(0, (0, 0, 100, 100)),), view="front left")
    [layout], _ = augmented_layouts([source], PROMPTER, (64, 48), Layouts(), Augment(flip=1.0, shift=(0.0, 0.0)), 0)
    assert layout.prompt == "An image of front right camera with car <l27> <l191>"


@given(records(most=12))
def test_fidelity_scores_only_the_boxes_that_were_asked_for(source):
    layout, truth = fidelity_layout(source, PROMPTER, (64, 48))
    assert sorted((b.label, b.xyxy) for b in truth.targets) == sorted((b.label, b.xyxy) for b in layout.boxes)
    assert len(truth.boxes) == len(source.boxes)


def test_the_real_tokenizer_holds_22_cars_but_fewer_traffic_lights(real_data):
    tokenizer, grid = CLIPTokenizer.from_pretrained(real_data / "sd15_config/tokenizer"), Grid(400, 228)
    tokenizer.add_tokens(grid.tokens)
    prompter = Prompter(tokenizer, grid, NAMES, Style())
    for label, fits in enumerate((22, 17)):
        crowded = Record("a", 800, 456, (Box(label, (5, 5, 799, 455)),) * 23, view="front left")
        layout = prompter.fit(crowded, np.random.default_rng(0))
        assert len(layout.boxes) == fits
        assert len(tokenizer(layout.prompt).input_ids) == 9 + fits * (3 + label)


def test_reweighting_follows_the_formula_and_favours_the_smaller_box():
    layout = Record("a", 80, 80, (Box(0, (0, 0, 20, 20)), Box(0, (0, 0, 40, 40))))
    weights = loss_weights(layout, 8, 8, Reweighting(normalize=False))
    assert weights.diagonal()[[1, 3, 4]] == pytest.approx([2 / 4**0.2, 2 / 16**0.2, 1 / 64**0.2])


@given(records())
def test_reweighting_has_mean_1_and_can_be_turned_off(layout):
    assert loss_weights(layout, 6, 8, Reweighting()).mean() == pytest.approx(1, 1e-5)
    assert (loss_weights(layout, 6, 8, Reweighting(w=1.0, p=0.0)) == 1).all()


def test_weather_and_time_are_named_and_can_be_restaged():
    source = Record("a", 64, 48, (Box(0, (20, 20, 40, 40)),), view="back", weather="sunny", time="daytime")
    settings = Layouts(restage={"night": 1.0, "rain": 1.0})
    [layout], _ = augmented_layouts([source], FULL_PROMPTER, (64, 48), settings, Augment(), 0)
    assert layout.prompt.startswith("A rain night image of back camera with car") and layout.time == "night"
    [plain], _ = augmented_layouts([source], PROMPTER, (64, 48), Layouts(), Augment(), 0)
    assert (plain.weather, plain.time) == (None, None)  # It was not asked for, so the image cannot claim it.


def test_a_3d_box_is_eight_tokens_and_backwards_it_is_turned_round():
    box, rng = Box(0, (10, 10, 40, 40), corners_3d=CORNERS), np.random.default_rng(0)
    ahead, back = (
        FULL_PROMPTER.fit(Record("a", 64, 48, (b,)), rng).prompt.split()[4:] for b in (box, turned_round(box))
    )
    assert len(ahead) == 8 and back == ahead[::-1]
    assert turned_round(box).corners_3d[:8] == (40, 12, 10, 12, 10, 40, 40, 40)  # Upright, with left and right swapped.
    assert PROMPTER.fit(Record("a", 64, 48, (box,)), rng).boxes[0].corners_3d is None


@given(records(most=12), st.integers(0, 9))
def test_an_inpainted_image_keeps_every_real_label_and_paints_only_what_it_names(source, draw):
    settings = Layouts(real_backgrounds=1.0, placing={"added": 2})
    augmenter = Augmenter(
        [source], Header(tuple(map(Category, NAMES)), "coco"), PROMPTER, (64, 48), settings, Augment()
    )
    for request in augmenter.requests(draw):
        labels, real = ({(box.label, box.xyxy) for box in record.boxes} for record in (request.labels, source))
        assert real <= labels and labels - real <= {(box.label, box.xyxy) for box in request.redraw}
        assert set(request.redraw) <= set(request.layout.boxes)
        assert request.layout.prompt.count("<l") == 2 * len(request.layout.boxes)


def test_an_object_that_the_prompt_does_not_name_can_be_left_out_of_the_loss():
    layout, unnamed = Record("a", 80, 80, (Box(0, (0, 0, 20, 20)),)), [Box(0, (0, 0, 40, 40))]
    weights = loss_weights(layout, 8, 8, Reweighting(unnamed=0.0), unnamed)
    assert (weights.diagonal()[[1, 3, 4]] > 0).tolist() == [True, False, True]
    assert (loss_weights(layout, 8, 8, Reweighting(), unnamed) == loss_weights(layout, 8, 8, Reweighting())).all()
