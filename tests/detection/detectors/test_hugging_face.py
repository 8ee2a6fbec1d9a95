import json

import numpy as np
import pytest
import torch
from PIL import Image
from samples import NAMES, smoke
from tiny_base import write_detector

from detection.base.errors import InputError
from detection.checkpoint import load_detector, new_detector
from detection.data.images import decode
from detection.data.mix import Mix
from detection.data.record import Record
from detection.data.settings import Augment, Recipe
from detection.data.shards import Shards
from flows.cli import main
from tasks.engine.runtime import Runtime
from tasks.training.loop import train


def settings(model, **more):
    return smoke(models={"mine": {"kind": "transformers", "model": str(model), **more}}).detector("mine")


@pytest.mark.parametrize("model_type", ["detr", "rt_detr_v2", pytest.param("d_fine", marks=pytest.mark.slow)])
def test_an_architecture_keeps_its_class_rows_trains_resumes_and_detects(model_type, squares, tmp_path):
    from transformers import AutoModelForObjectDetection

    start = AutoModelForObjectDetection.from_pretrained(write_detector(model_type, tmp_path / "start")).state_dict()
    model = new_detector(settings(tmp_path / "start"), [*NAMES, "green"])
    own = model.model.state_dict()
    heads = [key for key in own if own[key].shape != start[key].shape]
    assert heads and all(torch.equal(own[key][:2], start[key][[3, 1]]) for key in heads)
    assert all(torch.equal(own[key], start[key]) for key in own.keys() - heads)
    groups = model.parameter_groups(1e-3)
    assert {group["lr"] for group in groups if next(model.body.parameters()) in set(group["params"])} == {1e-4}

    mix = Mix(Shards(squares, "train"), None, size=model.size, batch=2, rule="equal", augment=Augment(), seed=0)
    recipe, runtime = Recipe(steps=4, batch=2, lr=1e-3, clip=0.1), Runtime(checkpoint_seconds=0, precision="bf16")
    more = {"steps": 4, "seed": 0, "checkpoints": tmp_path / "state", "runtime": runtime, "groups": groups}
    losses = train(model, lambda *_: mix(0), recipe, **more)
    assert losses[-1] < losses[0] and train(model, mix, recipe, **more) == losses

    model.class_ids = None
    model.save(tmp_path)
    (tmp_path / "photo.png").write_bytes(Shards(squares, "val").image(0))
    assert not main(["detect", str(tmp_path), str(tmp_path / "photo.png"), str(tmp_path / "out")])
    pixels = decode((tmp_path / "photo.png").read_bytes(), model.size)
    [found] = model.detect([Record("photo", 128, 96)], [pixels])
    assert [row["score"] for row in json.loads((tmp_path / "out/detections.json").read_text())] == found.scores.tolist()
    assert str(tmp_path) not in json.dumps(load_detector(tmp_path).about["config"])


@pytest.mark.slow
def test_detr_finds_the_classes_that_it_knows_by_our_names_before_any_training(real_data):
    from detection.data.formats.detect import read_source
    from detection.evaluation.metrics import Scorer

    source = read_source(real_data / "coco_tiny")
    source.categories.reverse()
    names = [category.name.replace("person", "pedestrian") for category in source.categories]
    model = new_detector(
        settings("facebook/detr-resnet-50", size=[480, 480], keep_aspect=True, classes={"pedestrian": "person"}), names
    )
    entries = [entry for entry in source.entries if entry.split == "val" and entry.record.boxes][:4]
    records = [
        e.record.with_boxes([type(b)(len(names) - 1 - b.label, b.xyxy) for b in e.record.targets]) for e in entries
    ]
    pixels = [np.array(Image.open(e.path).convert("RGB").resize(model.input_size(e.record))) for e in entries]
    assert Scorer(records, model.detect(records, pixels), source.categories).scores()["AP50"] > 35


def test_a_model_follows_faster_rcnn_in_what_it_leaves_out():
    own = settings("a/b", train={"epochs": 2})
    assert (own.size, own.train.batch, own.train.steps, settings("a/b").train.steps) == ((64, 48), 4, None, 8)
    with pytest.raises(InputError, match="unknown key models.mine.train.step .did you mean steps"):
        settings("a/b", train={"step": 2})


def test_a_checkpoint_that_is_no_detector_is_refused(stable_diffusion):
    with pytest.raises(InputError, match="no object detector"):
        new_detector(settings(stable_diffusion / "text_encoder"), NAMES)
