"""`geodiffusion generate`, on a checkpoint in the authors' format and on one of ours."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image
from samples import NAMES, smoke

from detection.base.errors import InputError
from detection.base.files import read_json
from flows.cli import main
from geodiffusion.checkpoint import load_generator, new_generator, save_generator
from geodiffusion.drawing import draw
from geodiffusion.released import check_agreement, read_released

CONE = ["traffic_cone", 0.1, 0.2, 0.6, 1.0]


def generate(checkpoint, layouts, folder, *words):
    (folder / "layouts.json").write_text(json.dumps(layouts))
    return main(["generate", str(checkpoint), str(folder / "layouts.json"), str(folder / "out"), *words])


def test_a_released_checkpoint_keeps_its_template_rounding_and_words(released):
    [drawing] = draw(released, {"camera": "back", "timeofday": "night", "bbox": [CONE]})
    assert drawing.labels.prompt == "A sunny night back view cone <l9> <l60>"  # Flooring would give <l8>.
    assert drawing.image.size == (64, 48)


def test_its_own_sampler_is_used_and_a_crowded_layout_is_cut_and_counted(released, tmp_path, capsys):
    assert generate(released, [{"bbox": [CONE]}, {"bbox": [["car", 0, 0, 0.5, 0.5]] * 5}], tmp_path) == 0
    assert "too crowded for one prompt: 1; dropped 2 boxes" in capsys.readouterr().out
    assert read_json(tmp_path / "out/summary.json")["sampler"] == {
        "name": "plms",
        "steps": 3,
        "guidance": 4,
        "guided": 1,
    }
    labels = read_json(tmp_path / "out/labels.json")
    assert [row["image_id"] for row in labels["annotations"]] == [1, 2, 2, 2]
    assert labels["annotations"][0]["bbox"] == pytest.approx([6.4, 9.6, 32, 38.4])
    assert len(list((tmp_path / "out").glob("*/0000[01].png"))) == 4


def test_a_grid_that_disagrees_names_both(released, tmp_path):
    with pytest.raises(InputError, match="grid is 16×4, but .* was trained at 8×8"):
        check_agreement(smoke(generator__grid=[16, 4]).generator, read_released(released))
    config = shutil.copytree(released, tmp_path / "copy") / "generation_config.json"
    config.write_text(config.read_text().replace("[8, 8]", "[9, 8]"))
    with pytest.raises(InputError, match="9×8 grid of 72 bins, but has 64 location tokens"):
        load_generator(tmp_path / "copy")


@pytest.fixture(scope="module")
def ours(tmp_path_factory):
    save_generator(new_generator(smoke().generator, NAMES), folder := tmp_path_factory.mktemp("generator"))
    return folder


def test_inpainting_changes_the_chosen_box_and_no_other_pixel(ours, tmp_path):
    photo = np.random.default_rng(0).integers(256, size=(100, 200, 3), dtype=np.uint8)
    Image.fromarray(photo).save(tmp_path / "photo.png")
    layout = {"image": "photo.png", "redraw": [1], "bbox": [["red", 0, 0, 0.2, 0.2], ["blue", 0.5, 0.5, 0.75, 1]]}
    assert generate(ours, layout, tmp_path) == 0
    changed = (np.array(Image.open(tmp_path / "out/images/00000.png")) != photo).any(2)
    assert changed[50:, 100:150].mean() > 0.99 and changed.sum() == changed[50:, 100:150].sum()
    assert len(read_json(tmp_path / "out/labels.json")["annotations"]) == 2


@pytest.mark.parametrize(
    "layout, message",
    [
        ({"bbox": [["green", 0, 0, 1, 1]]}, "no class 'green'"),
        ({"bbox": [["red", 0, 0, 64, 48]]}, "fractions of the image"),
        ({"bbox": [["red", 0.5, 0, 0.2, 1]]}, "no area"),
        ({"bbox": [], "camera": "top"}, "camera must be one of"),
        ({"bbox": [], "weather": "rain"}, "do not name the weather"),
        ({"bbox": [], "bboxes": []}, "unknown key bboxes"),
        ({"bbox": [], "image": "gone.png"}, "gone.png"),
    ],
)
def test_a_bad_layout_is_named_and_nothing_is_written(layout, message, ours, tmp_path, capsys):
    assert generate(ours, [{"bbox": []}, layout], tmp_path) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert "layouts.json, layout 2" in line and message in line and not (tmp_path / "out").exists()
