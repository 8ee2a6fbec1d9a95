"""This machine's speeds, from a few steps of the real code on a few of the dataset's own images."""

import contextlib
import math
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from pathlib import Path
from statistics import fmean, median
from typing import Any

import numpy as np
import torch
from PIL import Image

from detection.base.seeds import seed_for
from detection.checkpoint import new_detector
from detection.data.images import decode, encode_png
from detection.data.settings import Recipe
from detection.data.shards import Shards
from detection.detectors.kind import DetectorSettings
from geodiffusion.checkpoint import load_generator, new_generator
from geodiffusion.finetuning import TrainingExamples, parameter_groups
from geodiffusion.latents import Latents, encode_mirrors, write_latents
from geodiffusion.layouts import Request
from geodiffusion.probes import fidelity_layout
from geodiffusion.tuning import tunable
from tasks.arms.base import Additions
from tasks.engine.progress import timed
from tasks.engine.sources import located
from tasks.params import Params
from tasks.planning.costs import Cost, Speed
from tasks.training.detectors import batches_for, detect_all, recipe_for
from tasks.training.devices import compiles, device_for
from tasks.training.loop import Batches, train
from tasks.training.sampling import Sampling

TRIAL_IMAGES = 64
DETECTED_PIXELS = 1.5e6
TRIAL_STEPS = 8
DETECTOR_STEPS = 16
"""A detector's steps vary with the boxes in them, and are quick."""
WARM_UP = 2


def _bytes(model: torch.nn.Module) -> int:
    return sum(value.nbytes for value in model.state_dict().values())


class Timer:
    def __init__(self, params: Params, images: Shards, workspace: Path, scratch: Path) -> None:
        self._params = params
        self._scratch = scratch
        self._runtime = params.runtime.model_copy(update={"checkpoint_seconds": math.inf, "workers": 0})
        self._located: Callable[[str], str] = lambda name: located(name, workspace)
        self._on_gpu = device_for(params.runtime).type == "cuda"
        self._detector = cache(self._time_detector)
        order = sorted(images.records, key=lambda record: (not record.targets, seed_for(record.id)))
        some = {record.id for record in order[:TRIAL_IMAGES]}
        self._real = images.where(lambda record: record.id in some)

    def _part(self, recipe: Recipe) -> int:
        """The images in a trial step. On a CPU, a batch larger than the device's is timed on one part, and scaled."""
        return recipe.batch if self._on_gpu else min(recipe.batch, self._runtime.device_batch)

    def _warm(self, work: Callable[[], Any]) -> tuple[float, Any]:
        """A GPU's first call also compiles, and chooses its kernels."""
        if self._on_gpu:
            work()
        return timed(work)

    def _step(self, model: torch.nn.Module, batches: Batches, recipe: Recipe, steps: int, **more: Any) -> float:
        marks = list[float]()
        loads = list[float]()
        runtime = self._params.runtime

        def marked(step: int, places: range) -> Sequence[Any]:
            marks.append(time.perf_counter())
            seconds, batch = timed(lambda: batches(step, places))
            loads.append(seconds)
            return batch

        nowhere = self._scratch / "none"
        train(
            model,
            marked,
            recipe,
            steps=steps,
            seed=0,
            checkpoints=nowhere,
            runtime=self._runtime,
            batch=self._part(recipe),
            **more,
        )
        processes = min(runtime.processes, recipe.batch)
        loading = fmean(loads[WARM_UP:]) / processes
        working = median(np.diff(marks[WARM_UP:]) - loads[WARM_UP:-1]) / processes
        hidden = self._on_gpu and runtime.workers  # On a CPU, workers take their time from the same cores.
        seconds = max(working, loading / runtime.workers) if hidden else working + loading
        return seconds * recipe.batch / self._part(recipe)

    def _time_detector(self, settings: DetectorSettings) -> Speed:
        params = self._params
        real = self._real
        start, detector = timed(
            lambda: new_detector(settings, [thing.name for thing in real.header.things], self._located)
        )
        part = settings.model_copy(
            update={"train": settings.train.model_copy(update={"batch": self._part(settings.train)})}
        )
        mix = batches_for(part, real, Additions(), params.rule, params.augment, params.equal, 0)
        recipe = recipe_for(settings, params.rule, params.equal)
        step = self._step(detector, mix, recipe, DETECTOR_STEPS, groups=detector.parameter_groups(recipe.lr))
        detector.inference = params.inference(detector.kind)
        count = max(round(DETECTED_PIXELS / math.prod(settings.size)), self._runtime.device_batch * self._on_gpu, 1)
        some = real.where(lambda record: record in real.records[:count])
        seconds, found = self._warm(lambda: detect_all(detector, some, some.records, self._runtime))
        image = Cost(seconds / len(some), 25 * sum(len(each.scores) for each in found) / len(some))
        return Speed(Cost(start, _bytes(detector)), step, image)

    @cached_property
    def _generator(self) -> tuple[Speed, Cost]:
        """Its speeds, and the cost of encoding one image."""
        params = self._params
        real = self._real
        settings = self._params.generator
        names = real.header.class_names
        base = settings.base and self._located(settings.base)
        released = settings.released
        start, generator = timed(
            lambda: load_generator(self._located(released), names) if released else new_generator(settings, names, base)
        )
        records = real.records[: self._runtime.device_batch]
        device = device_for(self._runtime)
        step = 0.0
        encoding = Cost()
        if not released:
            pixels = np.stack([decode(real.image(at), settings.size) for at in range(len(records))])
            codec = generator.codec
            seconds, moments = self._warm(lambda: encode_mirrors(codec.to(device), pixels, device))
            encoding = Cost(seconds / len(records), moments.nbytes / len(records))
            write_latents(self._scratch / "latents/some.safetensors", [record.id for record in records], moments)
            part = params.finetune.model_copy(update={"batch": self._part(params.finetune)})
            examples = TrainingExamples(records, Latents(self._scratch / "latents"), generator.prompter, part, 0)
            with tunable(generator, part):
                generator.for_training(device, self._runtime.gradient_checkpointing, compiles(self._runtime))
                step = self._step(
                    generator, examples, params.finetune, TRIAL_STEPS, groups=parameter_groups(generator, part)
                )
        requests = [Request(fidelity_layout(record, generator.prompter, settings.size)[0]) for record in records]
        stored = _bytes(generator)
        sampling = Sampling(generator, params.sampler, self._runtime, real)
        seconds, _ = self._warm(lambda: list(sampling.images(requests)))
        png = len(encode_png(Image.fromarray(decode(real.image(0), settings.size))))
        return Speed(Cost(start, stored), step, Cost(seconds / len(requests), png)), encoding

    def speed(self, model: str) -> Speed:
        if model in ("generator", "encode"):
            return self._generator[0] if model == "generator" else Speed(image=self._generator[1])
        settings = getattr(self._params, model)
        length = {"steps": DETECTOR_STEPS, "steps_images": None, "epochs": None}  # So that a judge is not timed again.
        return self._detector(settings.model_copy(update={"train": settings.train.model_copy(update=length)}))


def time_models(models: Sequence[str], params: Params, images: Shards, workspace: Path) -> dict[str, Speed]:
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(sys.stderr):
        timer = Timer(params, images, workspace, Path(scratch))
        return {model: timer.speed(model) for model in models}
