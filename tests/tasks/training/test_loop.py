from dataclasses import dataclass

import pytest
import torch

from detection.base.errors import InputError
from detection.data.order import batch_indices
from detection.data.settings import Recipe
from tasks.engine.runtime import Runtime
from tasks.training.loop import lr_factor, train
from tasks.training.muon import orthogonalized


@dataclass
class Point:
    id: str
    x: float


class Line(torch.nn.Module):
    def __init__(self, noise):
        super().__init__()
        self.slope, self.noise = torch.nn.Parameter(torch.zeros(1, 1)), noise
        self.offset = torch.nn.Parameter(torch.ones(1))

    def forward(self, points):
        x = torch.tensor([point.x for point in points])
        return ((self.slope * x + self.offset - 3 * x + self.noise * torch.randn_like(x)) ** 2).mean()


def points(step, places=range(4)):
    return [Point(f"point{i}", i / 10) for i in batch_indices(10, 4, 0, step)[places.start : places.stop]]


def fit(checkpoint, batches=points, optimizer="adamw", noise=1.0, ema=None, **runtime):
    model, recipe = Line(noise), Recipe(steps=12, batch=4, lr=0.2, warmup=2, optimizer=optimizer, ema=ema)
    runtime = Runtime(device="cpu", checkpoint_seconds=0, **runtime)
    return train(model, batches, recipe, steps=12, seed=0, checkpoints=checkpoint, runtime=runtime), model.slope.item()


@pytest.mark.parametrize("more", [{}, {"ema": 0.9, "precision": "fp16"}])
@pytest.mark.parametrize("optimizer", ["adamw", "sgd", "muon"])
def test_a_resumed_run_equals_an_unbroken_one(optimizer, more, tmp_path):
    asked = []

    def stopping(step, _):
        asked.append(step)
        if asked == [0, 1, 2, 3, 4]:  # In the middle of the second epoch.
            raise KeyboardInterrupt
        return points(step)

    with pytest.raises(KeyboardInterrupt):
        fit(tmp_path / "broken", stopping, optimizer, **more)
    assert fit(tmp_path / "broken", stopping, optimizer, **more) == fit(tmp_path / "whole", points, optimizer, **more)
    assert asked == [*range(5), *range(4, 12)]


def test_workers_and_accumulation_change_nothing(tmp_path):
    whole, parts = fit(tmp_path / "a", noise=0), fit(tmp_path / "b", noise=0, device_batch=3, workers=1)
    assert parts[0] == pytest.approx(whole[0], 1e-4)
    assert whole[0][-1] < whole[0][0] / 2


def test_a_loss_that_is_not_finite_names_the_step_and_keeps_the_checkpoint(tmp_path):
    with pytest.raises(InputError, match="nan at step 6, on images culprit"):
        fit(tmp_path / "a", lambda step, _: [Point("culprit", float("nan"))] * 4 if step == 5 else points(step))
    assert fit(tmp_path / "a") == fit(tmp_path / "b")


def test_warm_up_fits_a_short_run_and_the_rate_drops_on_time():
    recipe = Recipe(steps=12, batch=1, lr=1.0, warmup=500, decay=(0.5, 0.75))
    assert [lr_factor(recipe, step, 12) for step in (0, 3, 5, 6, 9)] == pytest.approx([0.25, 1, 1, 0.1, 0.01])


@pytest.mark.parametrize("rank", [1, 20, 96])
def test_muons_steps_on_gram_matrices_give_the_plain_iteration(rank):
    torch.manual_seed(0)
    matrices = [torch.randn(96, rank) @ torch.randn(rank, columns) for columns in (96, 900)]
    for matrix, found in zip(matrices, orthogonalized(matrices), strict=True):
        plain = matrix.double() / matrix.norm()
        for _ in range(5):
            gram = plain @ plain.T
            plain = 3.4445 * plain + (-4.7750 * gram + 2.0315 * gram @ gram) @ plain
        assert (found - plain).norm() < 1e-3 * plain.norm()
        assert torch.linalg.svdvals(orthogonalized([matrix.bfloat16()])[0].float())[0] < 1.3


def test_muon_evens_out_singular_values_and_keeps_the_direction():
    torch.manual_seed(0)
    matrix = torch.randn(6, 40) * torch.logspace(0, 1.5, 6)[:, None]
    [update] = orthogonalized([matrix])
    assert torch.linalg.svdvals(update).tolist() == pytest.approx([1] * 6, abs=0.35)
    assert (update * matrix).sum() > 0.6 * torch.linalg.svdvals(matrix).sum()


def test_a_torn_checkpoint_falls_back_to_the_one_before(tmp_path):
    whole, asked = fit(tmp_path), []
    older, newer = sorted(tmp_path.iterdir())
    newer.write_bytes(newer.read_bytes()[:-8] + bytes(8))
    assert fit(tmp_path, lambda step, _: asked.append(step) or points(step)) == whole and asked == [11]


def test_the_ema_trails_the_weights(tmp_path):
    (plain_losses, plain), (losses, averaged) = fit(tmp_path / "a", noise=0), fit(tmp_path / "b", noise=0, ema=0.99)
    assert losses == plain_losses and 0.8 * plain < averaged < plain


@pytest.mark.parametrize("optimizer, scale", [("sgd", 1 / 8), ("adamw", 8**-0.5)])
def test_the_rate_follows_the_batch(optimizer, scale, tmp_path):
    def slope(name, **rate):
        model, recipe = Line(0), Recipe(steps=3, batch=2, optimizer=optimizer, **rate)
        train(model, points, recipe, steps=3, seed=0, checkpoints=tmp_path / name, runtime=Runtime(device="cpu"))
        return model.slope.item()

    assert slope("a", lr=0.02, lr_batch=16) == pytest.approx(slope("b", lr=0.02 * scale))


def test_a_step_that_runs_out_of_memory_is_done_again_in_smaller_parts(tmp_path, monkeypatch, capsys):
    whole, forward, sizes = fit(tmp_path / "whole", noise=0), Line.forward, []

    def cramped(model, part):
        sizes.append(len(part))
        if len(part) > 2 or sizes == [4, 2, 2]:  # The second time, half of the gradient has been gathered.
            raise torch.OutOfMemoryError
        return forward(model, part)

    monkeypatch.setattr(Line, "forward", cramped)
    assert fit(tmp_path / "parts", noise=0)[0] == pytest.approx(whole[0], 1e-4)
    assert sizes == [4, 2, 2, *[1] * 48] and capsys.readouterr().out.count("out of memory") == 2


def test_a_part_that_is_done_again_is_counted_once(tmp_path):
    class Counting(Line):
        def forward(self, part):
            self.seen += len(part)
            if len(part) > 1:
                raise torch.OutOfMemoryError
            return super().forward(part)

    model = Counting(0)
    model.register_buffer("seen", torch.tensor(0))
    more = {
        "steps": 3,
        "seed": 0,
        "checkpoints": tmp_path,
        "runtime": Runtime(device="cpu"),
        "training_stats": ["seen"],
    }
    train(model, points, Recipe(steps=3, batch=4, lr=0.01), **more)
    assert model.seen == 3 * len(points(0))
