import copy

import numpy as np
import pytest
import torch
from learning import detector
from safetensors.torch import save_file
from samples import NAMES, smoke
from torchvision.ops import MultiScaleRoIAlign, box_iou

from detection.base.errors import InputError
from detection.base.matmul import speed_up_linear_layers
from detection.checkpoint import load_detector, new_detector
from detection.data.images import decode
from detection.data.mix import Mix
from detection.data.record import Box, Record
from detection.data.settings import Augment, Recipe
from detection.data.shards import Shards
from detection.data.views import Example
from detection.detectors.faster_rcnn import FasterRCNNSettings
from detection.detectors.faster_rcnn.model import FasterRCNN
from detection.evaluation.metrics import Scorer
from tasks.engine.runtime import Runtime
from tasks.training.loop import train

EACH = pytest.mark.parametrize("kind", ["faster_rcnn", "diffusiondet", "mmdet"])
GREY = np.full((48, 64, 3), 90, np.uint8)


@EACH
@pytest.mark.slow
def test_it_learns_and_its_saved_copy_agrees(kind, squares, tmp_path):
    model, val = detector(kind, diffusiondet__backbone__width=32), Shards(squares, "val")
    pixels = [decode(val.image(index), model.size) for index in range(len(val))]

    def score(model):  # The model sees 64×48; the labels are in the source's 128×96.
        return Scorer(val.records, model.detect(val.records, pixels), val.header.things).scores()

    assert score(model)["AP50"] < 20
    recipe = Recipe(steps=300, batch=4, lr=2e-3, warmup=20, clip=1.0)
    mix = Mix(Shards(squares, "train"), None, size=model.size, batch=4, rule="equal", augment=Augment(), seed=0)
    train(model, mix, recipe, steps=300, seed=0, checkpoints=tmp_path / "checkpoints", runtime=Runtime(device="cpu"))
    assert score(model)["AP50"] > 75
    model.save(tmp_path)
    assert score(load_detector(tmp_path)) == score(model)


@EACH
def test_a_batch_with_no_boxes_reaches_every_parameter(kind):
    model = detector(kind).train()
    loss = model([Example(Record(id, 64, 48), GREY) for id in "ab"])
    loss.backward()
    assert loss.isfinite()
    assert [name for name, p in model.named_parameters() if p.requires_grad and p.grad is None] == []


@pytest.mark.parametrize("size, padded", [((64, 48), (48, 64)), ((100, 36), (40, 104))])
@EACH
def test_the_backbone_sees_the_stated_size(kind, size, padded):
    model, seen = detector(kind, faster_rcnn__size=list(size), diffusiondet__size=list(size)), []
    model.body.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].shape[2:]))
    model.detect([Record("a", 1600, 900)], [np.zeros((*size[::-1], 3), np.uint8)])
    assert seen == [padded]


def test_published_faster_rcnn_has_torchvisions_parameter_count():
    model = FasterRCNN(FasterRCNNSettings(train=Recipe(steps=1, batch=1, lr=1.0)), ["thing"] * 90)
    assert sum(parameter.numel() for parameter in model.parameters()) == 41_755_286


@pytest.mark.parametrize("name, weights", [("resnet50", "timm/resnet18.a1_in1k"), ("resnet18", __file__)])
def test_wrong_weights_are_named(name, weights):
    with pytest.raises(InputError, match=f"does not hold a {name}"):
        detector("faster_rcnn", faster_rcnn__backbone={"name": name, "weights": weights})


@EACH
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_box_maths_stays_in_float32_under_mixed_precision(kind, dtype):
    model, types = detector(kind).train(), []
    model.body.layer2[0].conv1.register_forward_hook(lambda _module, _input, output: types.append(output.dtype))
    if kind == "faster_rcnn":
        model.model.rpn.anchor_generator.register_forward_hook(lambda _m, _i, anchors: types.append(anchors[0].dtype))
    elif kind == "mmdet":
        model.model.rpn_head.rpn_reg.register_forward_hook(lambda _m, _i, deltas: types.append(deltas.dtype))
    else:
        model.head.register_forward_hook(lambda _module, _input, output: types.append(output[1].dtype))
    wide = Example(Record("a", 800, 96, (Box(0, (0, 0, 800, 96)),)), np.full((96, 800, 3), 90, np.uint8))
    with torch.autocast("cpu", dtype):
        loss = model([wide])
    assert loss.isfinite() and types[:2] == [dtype, torch.float32]


@EACH
def test_a_users_own_detector_is_the_start_and_its_class_layer_only_for_the_same_classes(kind, tmp_path):
    mine = detector(kind)
    for parameter in mine.parameters():
        parameter.data += 1
    mine.save(tmp_path)
    settings = getattr(smoke(faster_rcnn__mmdet="faster_rcnn" if kind == "mmdet" else None), mine.kind)
    settings = settings.model_copy(update={"start": str(tmp_path)})
    torch.testing.assert_close(new_detector(settings, NAMES).state_dict(), mine.state_dict())
    other = new_detector(settings, NAMES[::-1]).state_dict()
    fresh = [key for key, value in mine.state_dict().items() if not torch.equal(value, other[key])]
    assert fresh and all(any(word in key for word in ("logits", "predictor", "fc_cls", "fc_reg")) for key in fresh)
    with pytest.raises(InputError, match="does not fit this detector"):
        new_detector(settings.model_copy(update={"pool": 3}), NAMES)


def test_swin_gives_timms_features_and_takes_any_size():
    import timm

    name = "swin_tiny_patch4_window7_224.ms_in1k"
    model, images = (
        detector("diffusiondet", diffusiondet__backbone={"name": "swin_tiny", "weights": f"timm/{name}"}),
        torch.rand(1, 3, 224, 224),
    )
    theirs = timm.create_model(name, pretrained=True, features_only=True, out_indices=[1]).eval()(images)[0]
    expected = torch.nn.functional.layer_norm(theirs, [192]).permute(0, 3, 1, 2)
    torch.testing.assert_close(model.eval().body(images)[1], expected, atol=1e-4, rtol=0)
    for shape in ((48, 64, 3), (70, 100, 3)):
        assert model.train()(
            [Example(Record("a", 64, 48, (Box(0, (4, 4, 30, 30)),)), np.zeros(shape, np.uint8))]
        ).isfinite()


@pytest.mark.parametrize("counts", [(40, 7), (0, 5), (0, 0)])
def test_faster_rcnns_pooling_has_torchvisions_values(counts):
    pool = detector("faster_rcnn").model.roi_heads.box_roi_pool
    maps = {str(level): torch.randn(2, 3, 12 >> level, 16 >> level) for level in range(2)}
    boxes = [
        torch.cat([corner := torch.rand(count, 2) * 40, corner + torch.rand(count, 2) ** 2 * 50], 1) for count in counts
    ]
    theirs = MultiScaleRoIAlign.forward(pool, maps, boxes, [(48, 64)] * 2)
    torch.testing.assert_close(pool(maps, boxes, [(48, 64)] * 2), theirs, atol=1e-4, rtol=0)


def test_resnet101_takes_timms_weights_and_resnet50_refuses_them(tmp_path):
    import timm

    theirs, images = timm.create_model("resnet101", zero_init_last=False).eval(), torch.rand(1, 3, 32, 32)
    save_file(theirs.state_dict(), tmp_path / "model.safetensors")
    backbone = {"name": "resnet101", "weights": str(tmp_path / "model.safetensors"), "stages": 4}
    ours = detector("diffusiondet", diffusiondet__backbone=backbone).body(images)[-1]
    torch.testing.assert_close(ours, theirs.forward_features(images), atol=1e-3 * ours.max().item(), rtol=0)
    with pytest.raises(InputError, match="more layers than a resnet50"):
        detector("diffusiondet", diffusiondet__backbone=backbone | {"name": "resnet50"})


@pytest.mark.parametrize("stages", [2, 4])
def test_faster_rcnns_loss_and_gradients_are_torchvisions(stages):
    model = detector(
        "faster_rcnn", faster_rcnn={"backbone": {"stages": stages, "width": 64}, "head_width": 256}
    ).train()
    speed_up_linear_layers(model)
    images = torch.rand(3, 3, 48, 64)
    targets = [(torch.tensor([[0.0, 0, 12, 9], [30, 20, 64, 48]])[:count], torch.arange(count)) for count in (2, 0, 1)]
    stock = copy.deepcopy(model.model)
    stock.rpn.box_similarity = box_iou
    for layer in stock.modules():
        if isinstance(layer, torch.nn.Linear):
            vars(layer).pop("forward", None)
    torch.manual_seed(0)
    (ours := model.loss(images, targets)).backward()
    torch.manual_seed(0)
    (theirs := sum(stock(list(images), [{"boxes": b, "labels": n + 1} for b, n in targets]).values())).backward()
    assert ours.item() == pytest.approx(theirs.item(), 1e-5)
    for own, other in zip(model.model.parameters(), stock.parameters(), strict=True):
        assert own.grad is other.grad is None or (own.grad - other.grad).norm() <= 1e-3 * other.grad.norm()
