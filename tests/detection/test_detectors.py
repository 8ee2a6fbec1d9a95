import numpy as np
import pytest
import torch
from samples import NAMES, smoke

from detection.checkpoint import load_detector, new_detector
from detection.data.errors import InputError
from detection.data.images import decode
from detection.data.mix import Example, Mix
from detection.data.record import Record
from detection.data.settings import Augment, Recipe
from detection.data.shards import Shards
from detection.faster_rcnn import FasterRCNN
from detection.metrics import coco_scores
from detection.settings import FasterRCNNSettings
from tasks.runtime import Runtime
from tasks.training import train

BOTH = pytest.mark.parametrize("kind", ["faster_rcnn", "diffusiondet"])


def detector(kind, **changes):
    torch.manual_seed(0)
    return new_detector(getattr(smoke(**changes), kind), NAMES)


@BOTH
def test_it_learns_and_its_saved_copy_agrees(kind, squares, tmp_path):
    model, val = detector(kind, diffusiondet__backbone__width=32), Shards(squares, "val")
    pixels = [decode(val.image(index), model.size) for index in range(len(val))]

    def score(model):  # The model sees 64×48; the labels are in the source's 128×96.
        return coco_scores(val.records, model.detect(val.records, pixels), NAMES)

    assert score(model)["AP50"] < 20
    recipe = Recipe(steps=300, batch=4, lr=2e-3, warmup=20, clip=1.0)
    mix = Mix(Shards(squares, "train"), None, size=model.size, batch=4, rule="equal", augment=Augment(), seed=0)
    train(model, mix, recipe, steps=300, seed=0, checkpoint=tmp_path / "checkpoint", runtime=Runtime(device="cpu"))
    assert score(model)["AP50"] > 75
    model.save(tmp_path)
    assert score(load_detector(tmp_path)) == score(model)


@BOTH
def test_a_batch_with_no_boxes_reaches_every_parameter(kind):
    model = detector(kind).train()
    loss = model([Example(Record(id, 64, 48), np.full((48, 64, 3), 90, np.uint8)) for id in "ab"])
    loss.backward()
    assert loss.isfinite()
    assert [name for name, p in model.named_parameters() if p.requires_grad and p.grad is None] == []


@pytest.mark.parametrize("size, padded", [((64, 48), (48, 64)), ((100, 36), (40, 104))])
@BOTH
def test_the_backbone_sees_the_stated_size(kind, size, padded):
    model, seen = detector(kind, **{f"{kind}__size": list(size)}), []
    model.pyramid.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].shape[2:]))
    model.detect([Record("a", 1600, 900)], [np.zeros((*size[::-1], 3), np.uint8)])
    assert seen == [padded]


def test_published_faster_rcnn_has_torchvisions_parameter_count():
    model = FasterRCNN(FasterRCNNSettings(train=Recipe(steps=1, batch=1, lr=1.0)), ["thing"] * 90)
    assert sum(parameter.numel() for parameter in model.parameters()) == 41_755_286


@pytest.mark.parametrize("name, weights", [("resnet50", "timm/resnet18.a1_in1k"), ("resnet18", __file__)])
def test_wrong_weights_are_named(name, weights):
    with pytest.raises(InputError, match=f"does not hold a {name}"):
        detector("faster_rcnn", faster_rcnn__backbone={"name": name, "weights": weights})
