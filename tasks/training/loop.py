"""The one training loop, for generators and detectors. To resume, call it again.

A step's batch, learning rate and random numbers are functions of the seed and the step, so the
weights and the optimiser's state are all that a checkpoint needs.
"""

import math
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from detection.base.errors import InputError, first_few
from detection.base.matmul import speed_up_linear_layers
from detection.base.seeds import seed_for
from detection.data.settings import Recipe
from tasks.engine.progress import Progress
from tasks.engine.runtime import Runtime
from tasks.engine.signals import deferred_stop, end, end_with_parent
from tasks.training.devices import MicroBatchSize, autocast, device_for, precision_for
from tasks.training.distributed import connect
from tasks.training.muon import Muon
from tasks.training.state import TrainingState, load_checkpoint, save_checkpoint

EXPLODED = 1000
HIGH_END = 3
"""Training has diverged if any loss is this many times its first, or if its last tenth is that many times."""

Batches = Callable[[int, range], Sequence[Any]]
"""The examples at some places of a step's batch. Each has an `id`, and the model maps a list of them to their mean
loss."""


class _Steps(Dataset):
    def __init__(self, batches: Batches, places: range) -> None:
        self._batches = batches
        self._places = places

    def __getitem__(self, step: int) -> Sequence[Any]:
        return self._batches(step, self._places)


def lr_factor(recipe: Recipe, step: int, steps: int) -> float:
    warmup = min(recipe.warmup, steps // 3)
    if step < warmup:
        return (step + 1) / warmup
    if recipe.decay == "cosine":
        return (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2
    return 0.1 ** sum(step >= fraction * steps for fraction in recipe.decay)


def _optimizer(
    model: nn.Module, groups: Sequence[dict[str, Any]], recipe: Recipe, runtime: Runtime
) -> torch.optim.Optimizer:
    if recipe.optimizer == "muon":
        dtype = torch.bfloat16 if precision_for(runtime) == "bf16" else torch.float32
        return Muon(model, groups, recipe.lr, recipe.weight_decay, dtype)
    if recipe.optimizer == "sgd":
        fused = precision_for(runtime) != "fp16"  # If fp16 skips the first step, a fused one leaves its momentum unset.
        return torch.optim.SGD(groups, recipe.lr, momentum=0.9, weight_decay=recipe.weight_decay, fused=fused or None)
    return torch.optim.AdamW(groups, recipe.lr, weight_decay=recipe.weight_decay, fused=True)


class _Share:
    """One process's part of every batch, and the gradients that it gives."""

    def __init__(self, state: TrainingState, accelerator: Accelerator, batch: int, seed: int, runtime: Runtime) -> None:
        self._state = state
        self._accelerator = accelerator
        self._seed = seed
        self._runtime = runtime
        rank = accelerator.process_index
        size = accelerator.num_processes
        places = range(batch * rank // size, batch * (rank + 1) // size)
        # DDP waits for a backward pass in every process. One with no example of its own takes the first, at no weight.
        self.places = places or range(1)
        self._weight = size / batch if places else 0.0  # DDP averages over the processes.
        self._model: nn.Module = state.model
        self._micro_batch = MicroBatchSize(runtime)

    def _accumulate(self, examples: Sequence[Any], step: int, size: int) -> Tensor:
        """Gather the gradients in parts of `size`. Returns this share's loss, weighted as they are."""
        self._state.optimizer.zero_grad()
        for stat in self._state.stats:
            stat.zero_()
        parts = [examples[start : start + size] for start in range(0, len(examples), size)]
        losses = []
        for start, part in zip(self.places[::size], parts, strict=True):
            torch.manual_seed(seed_for("step", self._seed, step, start))
            with nullcontext() if part is parts[-1] else self._accelerator.no_sync(self._model):
                with autocast(self._runtime):
                    loss = self._model(part) * (len(part) * self._weight)
                self._state.scaler.scale(loss).backward()
            losses.append(loss.detach())
        for part, loss in zip(parts, losses, strict=True):  # Only now, as reading a loss stalls a GPU.
            if not loss.isfinite():
                ids = first_few([example.id for example in part], most=16)
                raise InputError(f"the loss is {loss.item()} at step {step + 1}, on images {ids}: try a lower lr")
        return sum(losses[1:], losses[0])

    def find_micro_batch(self, examples: Sequence[Any], step: int, copies_to_come: int) -> None:
        """Find how many images fit at once, with room for the optimiser's state, which its first step allocates.

        It is found before the loop because DDP cannot take a step again after running out of memory in the middle.
        """
        buffers = [(buffer, buffer.clone()) for buffer in self._state.model.buffers()]

        def trial(size: int) -> None:
            ballast = [
                torch.empty_like(value) for value in self._state.trainable.values() for _ in range(copies_to_come)
            ]
            self._accumulate(examples, step, size)
            del ballast

        self._micro_batch.retry_on_oom(trial, len(examples))
        self._state.optimizer.zero_grad()
        for buffer, before in buffers:
            buffer.copy_(before)

    def distribute(self) -> None:
        if self._accelerator.num_processes > 1:
            self._model = self._accelerator.prepare_model(self._state.model, device_placement=False)

    def backward(self, examples: Sequence[Any], step: int, stopping: bool) -> tuple[float, bool]:
        """Leave the whole batch's gradients in the model. Returns its loss, and whether any process must stop."""
        counted = [stat.clone() for stat in self._state.stats]
        accumulate = partial(self._accumulate, examples, step)
        if self._accelerator.num_processes == 1:
            loss = self._micro_batch.retry_on_oom(accumulate, len(examples))
        else:
            loss = accumulate(self._micro_batch.images)
            loss, stops = self._accelerator.reduce(torch.stack([loss, loss.new_tensor(stopping)]), "mean")
            stopping = bool(stops)
            for stat in self._state.stats:
                stat.copy_(self._accelerator.reduce(stat * bool(self._weight), "sum"))
        for stat, before in zip(self._state.stats, counted, strict=True):
            stat += before
        return loss.item(), stopping


@torch.no_grad()
def _update(state: TrainingState, recipe: Recipe, step: int) -> None:
    state.scaler.unscale_(state.optimizer)
    if recipe.clip:
        nn.utils.clip_grad_norm_(state.trainable.values(), recipe.clip, foreach=True)
    state.scaler.step(state.optimizer)
    state.scaler.update()
    state.optimizer.zero_grad()
    if recipe.ema:  # The average is short at first, so that it forgets the start.
        weight = 1 - min(recipe.ema, (step + 1) / (step + 10))
        torch._foreach_lerp_(list(state.ema.values()), list(state.trainable.values()), weight)


def train(
    model: nn.Module,
    batches: Batches,
    recipe: Recipe,
    *,
    steps: int,
    seed: int,
    checkpoints: Path,
    runtime: Runtime,
    batch: int | None = None,
    groups: Sequence[dict[str, Any]] | None = None,
    training_stats: Sequence[str] = (),
    halfway: Callable[[Mapping[str, Tensor]], None] | None = None,
) -> list[float]:
    """Train `model` in place and return every step's loss.

    `batch` is the size of a batch, if that is not the recipe's. `groups` are the optimiser's parameter groups.
    `training_stats` names buffers in which the model counts something, which are summed over steps and processes.
    `halfway` is called in the main process after half of the steps, with the averaged weights if there are any.
    """
    connect(device := device_for(runtime))
    ddp = DistributedDataParallelKwargs(find_unused_parameters=True, broadcast_buffers=False)
    accelerator = Accelerator(cpu=device.type == "cpu", kwargs_handlers=[ddp])
    speed_up_linear_layers(model.to(accelerator.device).train())
    optimizer = _optimizer(
        model, groups or [{"params": [p for p in model.parameters() if p.requires_grad]}], recipe, runtime
    )
    rates = [group["lr"] * recipe.lr_scale for group in optimizer.param_groups]
    scaler = torch.GradScaler(device.type, enabled=runtime.precision == "fp16")
    state = TrainingState(model, optimizer, scaler, bool(recipe.ema), training_stats)
    if saved := load_checkpoint(checkpoints):
        state.restore(saved)
    del saved

    losses = state.losses
    todo = range(len(state.losses), steps)
    share = _Share(state, accelerator, batch or recipe.batch, seed, runtime)
    if todo and (device.type == "cuda" or accelerator.num_processes > 1):
        moments = 0 if todo.start else 2 if recipe.optimizer == "adamw" else 1
        share.find_micro_batch(batches(todo.start, share.places), todo.start, moments + (accelerator.num_processes > 1))
    share.distribute()
    loading: dict[str, Any] = {"collate_fn": list, "num_workers": runtime.workers, "worker_init_fn": end_with_parent}
    if runtime.workers and sys.platform == "linux":  # A spawned process would otherwise spawn its workers too.
        loading["multiprocessing_context"] = "fork"
    loader = DataLoader(_Steps(batches, share.places), None, sampler=todo, **loading)
    progress = Progress("steps", steps, todo.start)
    saved_at = time.monotonic()
    with deferred_stop() as stop:
        for step, examples in zip(todo, loader, strict=True):
            for group, rate in zip(optimizer.param_groups, rates, strict=True):
                group["lr"] = rate * lr_factor(recipe, step, steps)
            loss, stopping = share.backward(examples, step, stop.is_set())
            losses.append(loss)
            _check_divergence(losses, steps)
            _update(state, recipe, step)
            if halfway and step == steps // 2 and accelerator.is_main_process:
                halfway(state.ema)
                model.train()
            if accelerator.is_main_process and (stopping or time.monotonic() - saved_at >= runtime.checkpoint_seconds):
                _check_weights(state, step + 1)
                save_checkpoint(checkpoints, step + 1, state.tensors())
                saved_at = time.monotonic()
            if stopping:
                accelerator.wait_for_everyone()
                end()
            with suppress(BrokenPipeError):  # The flow has gone, and the next step will stop.
                progress(step + 1, f", loss {sum(losses[-20:]) / len(losses[-20:]):.3g}")
    _check_weights(state, steps)
    model.load_state_dict(state.ema, strict=False)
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


def _check_weights(state: TrainingState, step: int) -> None:
    if not torch.stack([value.isfinite().all() for value in state.trainable.values()]).all():
        raise InputError(f"the weights are not finite after step {step}: try a lower lr")
