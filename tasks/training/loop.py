"""The one training loop, for generators and detectors. To resume, call it again.

A step's batch, learning rate and random numbers are functions of the seed and the step, so the
weights and the optimiser's state are all that a checkpoint needs.
"""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import torch
from accelerate import Accelerator
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from detection.base.errors import InputError, first_few
from detection.base.seeds import seed_for
from detection.data.settings import Recipe
from tasks.engine.progress import Progress
from tasks.engine.runtime import Runtime
from tasks.engine.signals import deferred_stop, end, end_with_parent
from tasks.training.devices import MicroBatchSize, autocast, device_for
from tasks.training.distributed import finish_together
from tasks.training.muon import Muon
from tasks.training.state import load_checkpoint, save_checkpoint

EXPLODED, HIGH_END = 1000, 3
"""Training has diverged if any loss is this many times its first, or if its last tenth is that many times."""

Batches = Callable[[int], Sequence[Any]]
"""A step's examples. Each has an `id`, and the model maps a list of them to their mean loss."""


class _Steps(Dataset):
    def __init__(self, batches: Batches) -> None:
        self.batches = batches

    def __getitem__(self, step: int) -> Sequence[Any]:
        return self.batches(step)


def lr_factor(recipe: Recipe, step: int, steps: int) -> float:
    warmup = min(recipe.warmup, steps // 3)
    if step < warmup:
        return (step + 1) / warmup
    if recipe.decay == "cosine":
        return (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2
    return 0.1 ** sum(step >= fraction * steps for fraction in recipe.decay)


def _optimizer(model: nn.Module, groups: Sequence[dict[str, Any]], recipe: Recipe) -> torch.optim.Optimizer:
    if recipe.optimizer == "muon":
        return Muon(model, groups, recipe.lr, recipe.weight_decay)
    if recipe.optimizer == "sgd":
        return torch.optim.SGD(groups, recipe.lr, momentum=0.9, weight_decay=recipe.weight_decay)
    return torch.optim.AdamW(groups, recipe.lr, weight_decay=recipe.weight_decay, fused=True)


class _State:
    """All that training changes. Frozen weights are made again when the model is, so they are not saved."""

    def __init__(
        self, model: nn.Module, optimizer: torch.optim.Optimizer, recipe: Recipe, scaler: Any, tally: str | None
    ) -> None:
        self.tally = model.get_buffer(tally) if tally else torch.tensor(0, device=next(model.parameters()).device)
        self.model, self.optimizer, self.scaler, self.losses = model, optimizer, scaler, list[float]()
        self.trainable = {name: value for name, value in model.named_parameters() if value.requires_grad}
        self.average = {name: value.detach().clone() for name, value in self.trainable.items() if recipe.ema}

    def tensors(self) -> dict[str, Tensor]:
        frozen = dict(self.model.named_parameters()).keys() - self.trainable.keys()
        parts = {
            "model": {name: value for name, value in self.model.state_dict().items() if name not in frozen},
            "average": self.average,
            "scaler": {key: torch.tensor(value) for key, value in self.scaler.state_dict().items()},
            "run": {"losses": torch.tensor(self.losses, dtype=torch.float64)},
            **{f"optimizer.{index}": state for index, state in self.optimizer.state_dict()["state"].items()},
        }
        return {f"{part}/{key}": value for part, values in parts.items() for key, value in values.items()}

    def restore(self, tensors: dict[str, Tensor]) -> None:
        parts: dict[str, dict[str, Tensor]] = {}
        for key, value in tensors.items():
            parts.setdefault(key.split("/")[0], {})[key.split("/", 1)[1]] = value
        self.model.load_state_dict(parts["model"], strict=False)
        for name, value in self.average.items():
            value.copy_(parts["average"][name])
        if "scaler" in parts:
            self.scaler.load_state_dict({key: value.item() for key, value in parts["scaler"].items()})
        moments = {
            int(part.split(".")[1]): {key: value.clone() for key, value in state.items()}  # The file will be deleted.
            for part, state in parts.items()
            if part.startswith("optimizer.")
        }
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": moments})
        for weight, state in self.optimizer.state.items():  # A fused step needs them laid out as their weight is.
            state.update({key: torch.empty_like(weight).copy_(value) for key, value in state.items() if value.dim()})
        self.losses = parts["run"]["losses"].tolist()


def _accumulate(
    state: _State, batch: Sequence[Any], own: range, step: int, seed: int, runtime: Runtime, size: int
) -> Tensor:
    """The gradients of this process's share of the batch, in parts of `size`, and its share of the loss."""
    state.optimizer.zero_grad()
    state.tally.zero_()
    parts, losses = {start: batch[start : min(start + size, own.stop)] for start in own[::size]}, []
    for start, part in parts.items():
        torch.manual_seed(seed_for("step", seed, step, start))
        with autocast(runtime):
            loss = state.model(part) * (len(part) / len(batch))
        state.scaler.scale(loss).backward()
        losses.append(loss.detach())
    for part, loss in zip(parts.values(), losses, strict=True):  # Only now, as reading a loss stalls a GPU.
        if not loss.isfinite():
            ids = first_few([example.id for example in part], most=16)
            raise InputError(f"the loss is {loss.item()} at step {step + 1}, on images {ids}: try a lower lr")
    return sum(losses, torch.zeros((), device=device_for(runtime)))


def _backward(
    state: _State, batch: Sequence[Any], step: int, seed: int, runtime: Runtime, team: Accelerator, room: MicroBatchSize
) -> float:
    """The whole batch's gradients, which the processes share, and its loss."""
    share = math.ceil(len(batch) / team.num_processes)
    own = range(len(batch))[team.process_index * share :][:share]
    counted = state.tally.clone()
    total = room.retry_on_oom(partial(_accumulate, state, batch, own, step, seed, runtime), share)
    if team.num_processes > 1:
        for value in state.trainable.values():
            gradient = torch.zeros_like(value) if value.grad is None else value.grad
            value.grad = gradient.copy_(team.reduce(gradient.contiguous(), "sum"))
        total = team.reduce(total, "sum")
        state.tally.copy_(team.reduce(state.tally, "sum"))
    state.tally += counted
    return total.item()


@torch.no_grad()
def _update(state: _State, recipe: Recipe, step: int) -> None:
    state.scaler.scale(torch.ones((), device=next(state.model.parameters()).device))  # Starts it in an idle process.
    state.scaler.unscale_(state.optimizer)
    if recipe.clip:
        nn.utils.clip_grad_norm_(state.trainable.values(), recipe.clip)
    state.scaler.step(state.optimizer)
    state.scaler.update()
    state.optimizer.zero_grad()
    for name, average in state.average.items():  # The average is short at first, so that it forgets the start.
        average.lerp_(state.trainable[name], 1 - min(recipe.ema or 0, (step + 1) / (step + 10)))


def train(
    model: nn.Module,
    batches: Batches,
    recipe: Recipe,
    *,
    steps: int,
    seed: int,
    checkpoints: Path,
    runtime: Runtime,
    groups: Sequence[dict[str, Any]] | None = None,
    tally: str | None = None,
) -> list[float]:
    """Train `model` in place and return every step's loss.

    `groups` are the optimiser's parameter groups. `tally` names a buffer in which the model counts something.
    """
    team = Accelerator(cpu=device_for(runtime).type == "cpu")
    model.to(team.device).train()
    optimizer = _optimizer(model, groups or [{"params": [p for p in model.parameters() if p.requires_grad]}], recipe)
    rates = [group["lr"] * recipe.lr_scale for group in optimizer.param_groups]
    scaler = torch.GradScaler(team.device.type, enabled=runtime.precision == "fp16")
    state = _State(model, optimizer, recipe, scaler, tally)
    if saved := load_checkpoint(checkpoints):
        state.restore(saved)
    del saved

    todo, losses = range(len(state.losses), steps), state.losses
    loading: dict[str, Any] = {"collate_fn": list, "num_workers": runtime.workers, "worker_init_fn": end_with_parent}
    progress, saved_at, room = Progress("steps", steps, todo.start), time.monotonic(), MicroBatchSize(runtime)
    with deferred_stop() as stop:
        for step, batch in zip(todo, DataLoader(_Steps(batches), None, sampler=todo, **loading), strict=True):
            for group, rate in zip(optimizer.param_groups, rates, strict=True):
                group["lr"] = rate * lr_factor(recipe, step, steps)
            losses.append(_backward(state, batch, step, seed, runtime, team, room))
            _check_divergence(losses, steps)
            _update(state, recipe, step)
            stopping = stop.is_set()
            if team.is_main_process and (stopping or time.monotonic() - saved_at >= runtime.checkpoint_seconds):
                _check_weights(state, step + 1)
                save_checkpoint(checkpoints, step + 1, state.tensors())
                saved_at = time.monotonic()
            if stopping:
                end()
            with suppress(BrokenPipeError):  # The flow has gone, and the next step will stop.
                progress(step + 1, f", loss {sum(losses[-20:]) / len(losses[-20:]):.3g}")
    _check_weights(state, steps)
    model.load_state_dict(state.average, strict=False)
    finish_together()
    return losses


def _check_divergence(losses: Sequence[float], steps: int) -> None:
    """A loss can explode and stay finite. The model is then ruined, even if the number later comes down."""
    start = max(losses[0], 1.0)
    last = losses[-max(steps // 10, 5) :]
    ended_high = len(losses) == steps > len(last) and median(last) > HIGH_END * start
    if losses[-1] > EXPLODED * start or ended_high:
        raise InputError(
            f"training diverged: the loss rose from {losses[0]:.3g} to {max(last):.3g} by step {len(losses)}: "
            "try a lower lr"
        )


def _check_weights(state: _State, step: int) -> None:
    if not all(value.isfinite().all() for value in state.trainable.values()):
        raise InputError(f"the weights are not finite after step {step}: try a lower lr")
