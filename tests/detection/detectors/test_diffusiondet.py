import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from samples import smoke
from torchvision.ops import generalized_box_iou, roi_align

from detection.data.record import Record
from detection.data.settings import Recipe
from detection.detectors.diffusiondet import BoxSampling, DiffusionDetSettings
from detection.detectors.diffusiondet.boxes import iou_and_giou
from detection.detectors.diffusiondet.head import Head
from detection.detectors.diffusiondet.loss import federated_classes, set_loss
from detection.detectors.diffusiondet.matcher import match
from detection.detectors.diffusiondet.model import DiffusionDet
from detection.detectors.diffusiondet.schedule import ALPHA_BAR, ddim_weights, sampling_times
from detection.detectors.pooling import Pooler

PUBLISHED = DiffusionDetSettings(train=Recipe(steps=1, batch=1, lr=1.0))
FRAME = torch.tensor([100.0] * 4)


def boxes(*shape, largest=60):
    corner = torch.rand(*shape, 2) * 80 - 10
    return torch.cat([corner, corner + 1 + torch.rand(*shape, 2) * largest], -1)


def small(steps):
    torch.manual_seed(0)
    model = DiffusionDet(smoke(diffusiondet__init="xavier").diffusiondet, "abc").eval()
    model.inference = BoxSampling(boxes=12, steps=steps)
    return model


def test_the_schedule_has_the_published_values():
    assert ALPHA_BAR[[0, 249, 499, 749, 999]] == pytest.approx(
        [0.9999587, 0.8470122, 0.4938436, 0.1442721, 2.42877e-9], 1e-5
    )
    times = sampling_times(4)
    assert times == [999, 749, 499, 249]
    weights = np.array([ddim_weights(a, b) for a, b in zip(times, times[1:], strict=False)])
    assert weights[:, 2] == pytest.approx([0.925056, 0.647065, 0.355003], abs=1e-6)
    assert (weights**2).sum(1) == pytest.approx(1)


def test_the_head_has_the_published_size():
    with torch.device("meta"):
        assert sum(parameter.numel() for parameter in Head(PUBLISHED, 10).parameters()) == 83_766_100


@pytest.mark.parametrize("classes", [3, 4])
def test_only_the_class_bias_gets_the_prior(classes):
    stage = Head(smoke(diffusiondet__init="xavier").diffusiondet, classes).stages[0]
    assert stage.to_logits.bias.tolist() == pytest.approx([-4.595] * classes, abs=1e-3)
    assert stage.to_deltas.bias.abs().max() < 1


@given(st.integers(0, 1000), st.integers(1, 2))
def test_pooling_equals_torchvision(seed, samples):
    torch.manual_seed(seed)
    maps, xyxy = [torch.randn(2, 5, 64 // stride, 96 // stride) for stride in (4, 8, 16)], boxes(2, 6, largest=120)
    xyxy[0, 0, 2:] = xyxy[0, 0, :2]
    pooled = Pooler(maps, 3, samples, 64)(xyxy.flatten(0, 1), torch.arange(12) // 6)
    for index, box in enumerate(xyxy.flatten(0, 1)):
        side = (box[2:] - box[:2]).prod().sqrt()
        level = int(side >= 32) + int(side >= 64)
        expected = roi_align(maps[level][[index // 6]], [box[None]], 3, 1 / (4 << level), samples, aligned=True)
        torch.testing.assert_close(pooled[index], expected[0].flatten(1).T, atol=1e-4, rtol=0)


def test_giou_equals_torchvision_and_bears_empty_boxes():
    a, b = boxes(9), boxes(7)
    torch.testing.assert_close(iou_and_giou(a[:, None], b)[1], generalized_box_iou(a, b))
    assert all(value.isfinite() for value in iou_and_giou(torch.zeros(4), torch.zeros(4)))


@given(st.integers(0, 1000), st.integers(1, 12), st.integers(1, 12))
def test_every_box_gets_a_proposal_while_there_are_enough(seed, proposals, count):
    torch.manual_seed(seed)
    logits, xyxy, truth = torch.randn(2, proposals, 3), boxes(2, proposals), boxes(2, count + 2)
    labels = torch.randint(3, (2, count + 2))
    labels[0, count:] = -1
    owner = match(logits, xyxy, truth, labels, FRAME)
    assert owner[0].max() < count
    assert len(set(owner[0].tolist()) - {-1}) == min(proposals, count)
    assert torch.equal(owner[:1], match(logits[:1], xyxy[:1], truth[:1, :count], labels[:1, :count], FRAME))


def test_a_box_takes_as_many_proposals_as_its_best_ious_sum_to():
    truth = torch.tensor([[[20.0, 20, 60, 60]]])
    xyxy = truth + torch.tensor([0.0, 1, 2, 39, 300])[:, None]
    assert match(torch.zeros(1, 5, 1), xyxy, truth, torch.tensor([[0]]), FRAME).tolist() == [[0, 0, -1, -1, -1]]


def test_boxes_that_outnumber_the_proposals_are_counted():
    targets = [(torch.tensor([[10.0, 10, 50, 50]] * 6), torch.zeros(6, dtype=torch.long))]
    loss, unmatched = set_loss(torch.zeros(2, 1, 5, 1), boxes(2, 1, 5), targets, FRAME)
    assert loss.isfinite() and unmatched == 1


def test_the_loss_has_the_published_weights():
    targets = [(torch.tensor([[0.0, 0, 50, 100]]), torch.tensor([0]))]
    loss, _ = set_loss(torch.zeros(3, 1, 1, 1), torch.tensor([0.0, 0, 100, 100]).expand(3, 1, 1, 4), targets, FRAME)
    assert loss.item() == pytest.approx(3 * (2 * 0.25 * 0.25 * np.log(2) + 5 * 0.5 + 2 * 0.5))


@torch.no_grad()
def test_an_image_gives_the_same_detections_alone_and_in_a_batch():
    model, images = small(steps=4), torch.rand(2, 3, 48, 64)
    model.head.stages[-1].to_logits.bias.fill_(-0.5)  # Some proposals are then kept, and some renewed.
    for alone, together in zip(model.predict(images[1:], [7])[0], model.predict(images, [3, 7])[1], strict=True):
        torch.testing.assert_close(alone, together, atol=1e-2, rtol=1e-4)


def test_every_step_reaches_the_output():
    model = small(steps=4)

    def one_box_for_each_time(_head, inputs, output):
        return output[0], torch.tensor([0.0, 0, 9, 9]).expand_as(output[1]) + inputs[2][0]

    model.head.register_forward_hook(one_box_for_each_time)
    assert set(model.predict(torch.rand(1, 3, 48, 64), [0])[0][0][:, 0].tolist()) == {999, 749, 499, 249}


def test_detection_noise_depends_on_the_image_and_the_seed_alone():
    model, pixels = small(steps=2), [np.full((48, 64, 3), 90, np.uint8)]

    def boxes_of(id, seed):
        return model.detect([Record(id, 64, 48)], pixels, seed)[0].xyxy.tolist()

    assert boxes_of("a", 0) == boxes_of("renamed", 0) != boxes_of("a", 1)


def test_boxes_that_clamping_closed_are_never_emitted():
    model = small(steps=1)
    model.head.register_forward_hook(lambda _head, _inputs, output: (output[0], output[1][..., [0, 1, 0, 3]]))
    assert len(model.detect([Record("a", 64, 48)], [np.zeros((48, 64, 3), np.uint8)])[0].scores) == 0


def test_the_federated_loss_covers_the_batchs_classes_and_spares_most_others():
    torch.manual_seed(0)
    targets, counts = [(boxes(2), torch.tensor([3, 90]))], torch.tensor([0.0] * 10 + [1.0] * 95 + [400.0] * 95)
    drawn = torch.stack([federated_classes(targets, counts, 50) for _ in range(50)])
    assert drawn[:, [3, 90]].all() and (drawn.sum(1) == 49).all() and drawn[:, :10].sum() == 50
    assert drawn[:, 105:].sum() > 8 * drawn[:, 10:105].sum()
    logits = torch.zeros(1, 1, 6, 200, requires_grad=True)
    set_loss(logits, boxes(1, 1, 6), targets, FRAME, drawn[0])[0].backward()
    assert torch.equal(logits.grad[0, 0].any(0), drawn[0])
    assert federated_classes([(boxes(1), torch.tensor([1]))], torch.ones(10), 50).all()  # Few classes cannot fail it.
