import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from learning import layouts, obedience, start
from PIL import Image, ImageDraw
from samples import COLOURS, HEADER, NAMES, records, smoke

from detection.base.errors import InputError
from detection.data.geometry import corners, covered, overlaps
from detection.data.images import encode_png
from detection.data.record import Box, Record
from detection.data.shards import Shards, shard_path, write_shard
from geodiffusion.checkpoint import load_generator, new_generator, save_generator
from geodiffusion.collage import Board, collage_for, recoloured
from geodiffusion.drawing import draw
from geodiffusion.editing import class_heights
from geodiffusion.exemplars import Library
from geodiffusion.finetuning import examples_for, parameter_groups
from geodiffusion.layouts import Augmenter, Request
from geodiffusion.masks import SIDE, object_mask
from geodiffusion.sampler import generate
from geodiffusion.settings import Sampler
from geodiffusion.windows import window_around, windows_for
from tasks.training.loop import train

EXEMPLARS = {"conditioning": "tokens+canvas+exemplars"}
WINDOWS = {**EXEMPLARS, "size": [128, 96], "window": [32, 32], "grid": [16, 16]}
EDITS = {"real_backgrounds": 1.0, "per_image": 2, "placing": {"added": 2}}
SKY, ROAD = (150, 200, 250), (90, 90, 90)


def street(id, rng):
    """Round objects on a road under a sky. They grow towards the bottom, and blue ones are twice as tall as red."""
    image, boxes = Image.new("RGB", (128, 96), SKY), []
    ImageDraw.Draw(image).rectangle((0, 30, 128, 96), ROAD)
    ground = int(rng.integers(70, 92))
    for label, left in enumerate(rng.permutation([8, 72]) + rng.integers(20, size=2)):
        side = (ground - 40) // 4 * (label + 1)
        boxes.append(Box(label, (int(left), ground - side, int(left) + side, ground)))
        ImageDraw.Draw(image).ellipse(np.subtract(boxes[-1].xyxy, [0, 0, 1, 1]).tolist(), COLOURS[label])
    return Record(id, 128, 96, tuple(boxes)), encode_png(image)


@pytest.fixture(scope="module")
def streets(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("streets"), np.random.default_rng(0)
    write_shard(shard_path(folder, "train", 0), HEADER, [street(f"street{at}", rng) for at in range(24)])
    return Shards(folder, "train")


def augmenter(generator, real, params, aim=None):
    generator.library = Library(real, generator.settings.size)
    given = (generator.prompter, generator.settings.size, params.layouts, params.augment, generator.library, aim)
    return Augmenter(real.records, real.header, *given)


def tune(generator, params, real, folder):
    examples, recipe = examples_for(generator, real, folder, params.finetune, 0), params.finetune
    more = {"steps": recipe.steps, "seed": 0, "checkpoints": folder / "state", "runtime": params.runtime}
    return train(generator, examples, recipe, groups=parameter_groups(generator, recipe), **more)


def test_a_mask_follows_the_object_and_leaves_its_background():
    image = Image.new("RGB", (100, 100), ROAD)
    ImageDraw.Draw(image).polygon([(50, 20), (80, 80), (20, 80)], COLOURS[0])
    truth = np.array(image.resize((SIDE, SIDE), box=(20, 20, 80, 80)))[..., 0] > 150
    mask = object_mask(image, Box(0, (20, 20, 80, 80)))
    assert (mask & truth).sum() / (mask | truth).sum() > 0.9
    unseen = object_mask(Image.new("RGB", (100, 100), ROAD), Box(0, (0, 20, 80, 100)))
    assert unseen.any(0).all() and unseen.any(1).all() and not unseen[0, 0]


def test_added_objects_stand_on_the_road_at_the_size_that_the_place_gives(streets):
    params = smoke(generator=WINDOWS, layouts=EDITS | {"redraw": 0.0})
    requests = augmenter(start(params), streets, params).requests(0)
    added = [box for request in requests for box in request.redraw]
    assert len(added) > 48 and {box.label for box in added} == {0, 1}
    for box in added:
        _, top, _, bottom = box.xyxy
        assert top > 30 and bottom - top == pytest.approx((bottom - 40) / 4 * (box.label + 1), rel=0.3)
    for request in requests:
        shares = overlaps(*[corners(request.labels.boxes)] * 2)[1]
        assert (shares - np.eye(len(shares))).max() <= 0.25
    assert np.exp(np.diff(class_heights(streets.records, 2))) == pytest.approx(2, 0.02)


def test_a_collage_has_its_labelled_objects_and_no_others_and_says_whose_pixels_they_are(streets):
    params = smoke(generator=WINDOWS, layouts=EDITS)
    generator = start(params)
    requests = augmenter(generator, streets, params).requests(0)
    swaps = [old in request.redraw for request in requests for old in request.erased]
    assert any(swaps) and not all(swaps)
    whole = [Request(replace(request.layout, source_layout=None)) for request in requests[:8]]
    for request in [*requests, *whole]:
        collage = collage_for(generator.library, request, 0.0)
        for label, colour in enumerate(COLOURS):
            there = np.linalg.norm(collage.pixels - np.array(colour), axis=2) < 40
            boxes = [box for box in request.labels.boxes if box.label == label]
            assert (there & ~covered(there.shape, boxes, ())).sum() <= 0.1 * there.sum()
            assert all(there[covered(there.shape, [box], ())].mean() > 0.35 for box in boxes)
        donors = {streets.records[each.image].id for each in request.exemplars.values()}
        assert not request.redraw or set(collage.sources) == {request.layout.source_layout, *donors}
        free = collage_for(generator.library, request, 1.0)
        assert len(free.sources) == 1 and free.real_share < collage_for(generator.library, request, 0.5).real_share
        assert free.real_share < collage.real_share < 1


def test_recolouring_gives_the_other_objects_hue_and_leaves_greys():
    red, blue = (cv2.cvtColor(np.array([[each]], np.float32) / 255, cv2.COLOR_RGB2Lab)[0, 0] for each in COLOURS)
    patch = Image.fromarray(np.array([[COLOURS[0], ROAD]], np.uint8))
    [[body, tyre]] = np.array(recoloured(patch, red, blue), int)
    assert body.argmax() == 2 and np.ptp(tyre) <= 2
    assert np.abs(np.array(recoloured(patch, red, red), int) - patch).max() <= 2


def test_nothing_of_a_blank_shows_through():
    collages = []
    for value in (0, 255):
        pixels = np.full((40, 40, 3), 100, np.uint8)
        pixels[10:30, 10:30] = value
        (board := Board(pixels)).erase(np.ones((1, 1), bool), Box(0, (10, 10, 30, 30)), 0)
        collages.append(board.collage().pixels)
    assert np.array_equal(*collages)


@given(records(), st.sampled_from([(32, 32), (48, 32), (96, 96)]), st.floats(-1, 1))
def test_windows_stay_in_the_image_and_hold_their_objects(layout, frame, off):
    board = Board(np.zeros((48, 64, 3), np.uint8), list(layout.boxes))
    windows = np.array(windows_for(board.collage(), frame)).reshape(-1, 4)
    assert len(windows) <= len(layout.boxes) and (windows >= 0).all() and (windows <= [64, 48] * 2).all()
    for box in layout.boxes:
        assert overlaps(corners([box]), windows)[1].max() > 0.99
        assert overlaps(corners([box]), np.array([window_around(box, frame, (64, 48), 1, (off, off))]))[1] > 0.99


@pytest.mark.slow
def test_it_learns_to_draw_what_a_collage_lacks_and_its_saved_copy_needs_no_workspace(squares, tmp_path):
    params = smoke(generator=WINDOWS | {"scratch": {"widths": [32, 32]}}, finetune={"steps": 160, "batch": 8})
    generator, real, sampler = start(params), Shards(squares, "train"), Sampler(name="ddim", steps=2, guidance=1.0)
    generator.library = Library(real, (64, 48))
    asked, free = layouts(generator, squares), sampler.model_copy(update={"variation": 1.0})
    collage = collage_for(generator.library, Request(asked[0]), 0.0)
    assert np.array_equal(generate(generator, asked[:1], sampler)[0], collage.pixels)  # It starts at zero.
    assert obedience(generate(generator, asked, free), asked) < 0.1
    tune(generator, params, real, tmp_path)
    assert obedience(generate(generator, asked, free), asked) > 0.6
    [image] = generate(generator, asked[:1], sampler, [collage])
    assert np.array_equal(image[~collage.redraw], collage.pixels[~collage.redraw])

    save_generator(generator, tmp_path / "saved")
    assert np.array_equal(generate(load_generator(tmp_path / "saved"), asked[:1], sampler, [collage])[0], image)
    Image.new("RGB", (300, 200), (128, 128, 128)).save(tmp_path / "photo.png")
    layout = {"bbox": [["blue", 0.2, 0.2, 0.6, 0.8]]}
    for drawing in draw(tmp_path / "saved", [layout, layout | {"image": str(tmp_path / "photo.png")}]):
        assert obedience([np.array(drawing.image)], [drawing.labels]) > 0.7
        assert drawing.labels.sources and 0 < drawing.labels.real_share < 1


def test_new_exemplars_leave_stable_diffusion_unchanged_and_then_learn(stable_diffusion, squares, tmp_path):
    base = {"base": str(stable_diffusion)}
    params = smoke(generator=base | EXEMPLARS, finetune={"steps": 2, "object_crops": 0.5})
    generator, plain, real = start(params), start(smoke(generator=base)), Shards(squares, "train")
    examples = examples_for(generator, real, tmp_path, params.finetune, 0)
    batch = [example for step in range(4) for example in examples(step) if example.layout.boxes]
    sides = [max(box.xyxy[2] - box.xyxy[0] for box in example.layout.boxes) for example in batch]
    assert max(sides) > 26 > min(sides)  # No object of a whole scene is so wide.
    noisy, told = torch.randn(1, *generator.latent_shape), [batch[0].layout]

    def predicted(collage):
        return generator.predict(noisy, torch.tensor(500), generator.condition(told, generator.read([collage])[0]))

    assert torch.equal(predicted(batch[0].collage), plain.predict(noisy, torch.tensor(500), plain.condition(told)))
    tune(generator, params, real, tmp_path)
    assert not torch.equal(predicted(batch[0].collage), predicted(batch[1].collage))
    save_generator(generator, tmp_path / "saved")
    [drawing] = draw(tmp_path / "saved", {"bbox": [["red", 0.1, 0.1, 0.5, 0.5]], "words": "in <l3> fog"})
    assert drawing.labels.prompt.endswith(" , in l3 fog") and drawing.image.size == (64, 48)


@pytest.mark.parametrize("generator", [WINDOWS, {"size": [128, 96]}])
def test_users_and_the_aim_choose_the_classes(generator, streets):
    def made(aim=None, **layouts):
        params = smoke(generator=generator, layouts=EDITS | {"redraw": 0.0} | layouts)
        chosen = augmenter(model := start(params), streets, params, aim)
        if not model.settings.has_exemplars:
            chosen = Augmenter(
                streets.records, HEADER, model.prompter, (128, 96), params.layouts, params.augment, aim=aim
            )
        return chosen.requests(0)

    def blue_share(requests):
        return np.mean([box.label for request in requests for box in request.redraw])

    usual, more = made(), made(images_of={"blue": 30})
    assert blue_share(made({"blue": 2.0, "red": 0.5})) > blue_share(usual) + 0.15
    assert more[: len(usual)] == usual and len({request.layout.id for request in more}) == len(usual) + 30
    assert all(any(box.label == 1 for box in request.redraw) for request in more[len(usual) :])
    with pytest.raises(InputError, match="images_of names 'green'"):
        made(images_of={"green": 1})


def test_a_warm_start_keeps_the_location_tokens_and_the_classes_that_it_shares(released, squares, tmp_path):
    def row(generator, token):
        return generator.text_encoder.get_input_embeddings().weight[generator.tokenizer.convert_tokens_to_ids(token)]

    save_generator(first := start(smoke(generator__grid=[16, 12])), tmp_path / "first")
    torch.manual_seed(1)
    second = new_generator(smoke(generator={"base": str(tmp_path / "first"), **EXEMPLARS}).generator, ["green", "blue"])
    assert second.settings.grid == (16, 12) and second.codec.vae is None and second.library is None
    assert all(torch.equal(row(first, token), row(second, token)) for token in ("<l0>", "<l191>", "blue"))
    assert torch.equal(first.canvas.embedding.weight[1], second.canvas.embedding.weight[1])
    assert not torch.equal(first.canvas.embedding.weight[0], second.canvas.embedding.weight[0])
    torch.testing.assert_close(first.unet.state_dict(), second.unet.state_dict(), atol=0, rtol=0)

    theirs, ours = load_generator(released), new_generator(smoke(generator__base=str(released)).generator, NAMES)
    save_generator(ours, tmp_path / "ours")
    again = load_generator(tmp_path / "ours")
    assert again.grid == theirs.grid and torch.equal(row(again, "<l63>"), row(theirs, "<l63>"))
    assert str(released) not in json.dumps(again.unet.config)
