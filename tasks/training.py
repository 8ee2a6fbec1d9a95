"""The one training loop, for generators and detectors. To resume, call it again.

A step's batch, learning rate and random numbers are functions of the seed and the step, so the
weights and the optimiser's state are all that a checkpoint needs.
"""

import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator
from safetensors.torch import load_file, save_file
from torch import nn
from torch.utils.data import DataLoader, Dataset

from detection.data.errors import InputError, first_few
from detection.data.files import by_rename
from detection.data.seeds import seed_for
from detection.data.settings import Recipe
from tasks.device import device_for
from tasks.muon import Muon
from tasks.progress import Progress
from tasks.runtime import Runtime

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


def _save(path: Path, model: nn.Module, optimizer: torch.optim.Optimizer, losses: list[float]) -> None:
    tensors = {f"model/{key}": value for key, value in model.state_dict().items()}
    for index, state in optimizer.state_dict()["state"].items():
        tensors |= {f"optimizer/{index}/{key}": value for key, value in state.items()}
    tensors["losses"] = torch.tensor(losses, dtype=torch.float64)
    with by_rename(path) as partial:
        save_file({key: value.contiguous() for key, value in tensors.items()}, partial)


def _restore(path: Path, model: nn.Module, optimizer: torch.optim.Optimizer) -> list[float]:
    tensors = load_file(path)
    weights = {key.removeprefix("model/"): value for key, value in tensors.items() if key.startswith("model/")}
    model.load_state_dict(weights)
    state: dict[int, dict[str, torch.Tensor]] = {}
    for key, value in tensors.items():
        if key.startswith("optimizer/"):
            _, index, name = key.split("/")
            state.setdefault(int(index), {})[name] = value.clone()
    optimizer.load_state_dict({**optimizer.state_dict(), "state": state})
    return tensors["losses"].tolist()


def train(
    model: nn.Module,
    batches: Batches,
    recipe: Recipe,
    *,
    steps: int,
    seed: int,
    checkpoint: Path,
    runtime: Runtime,
    groups: Sequence[dict[str, Any]] | None = None,
) -> list[float]:
    """Train `model` in place and return every step's loss. `groups` are the optimiser's parameter groups."""
    accelerator = Accelerator(cpu=device_for(runtime).type == "cpu")
    model.to(accelerator.device).train()
    trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = _optimizer(model, groups or [{"params": trainable}], recipe)
    rates = [group["lr"] for group in optimizer.param_groups]
    losses = _restore(checkpoint, model, optimizer) if checkpoint.exists() else []
    prepared, optimizer = accelerator.prepare(model, optimizer)

    todo = range(len(losses), steps)
    loader = DataLoader(_Steps(batches), batch_size=None, sampler=todo, collate_fn=list, num_workers=runtime.workers)
    progress, saved = Progress("steps", steps, todo.start), time.monotonic()
    for step, batch in zip(todo, loader, strict=True):
        torch.manual_seed(seed_for("step", seed, step))
        for group, rate in zip(optimizer.param_groups, rates, strict=True):
            group["lr"] = rate * lr_factor(recipe, step, steps)
        total = 0.0
        for start in range(0, len(batch), runtime.device_batch):
            part = batch[start : start + runtime.device_batch]
            loss = prepared(part) * (len(part) / len(batch))
            if not loss.isfinite():
                ids = first_few([example.id for example in part], most=16)
                raise InputError(f"the loss is {loss.item()} at step {step + 1}, on images {ids}: try a lower lr")
            accelerator.backward(loss)
            total += loss.item()
        if recipe.clip:
            accelerator.clip_grad_norm_(trainable, recipe.clip)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(total)
        progress(step + 1, f", loss {sum(losses[-20:]) / len(losses[-20:]):.3g}")
        if time.monotonic() - saved >= runtime.checkpoint_seconds:
            _save(checkpoint, model, optimizer, losses)
            saved = time.monotonic()
    if not all(parameter.isfinite().all() for parameter in trainable):
        raise InputError(f"the weights are not finite after step {steps}: try a lower lr")
    return losses
