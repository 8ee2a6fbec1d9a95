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

from detection.checkpoint import new_detector
from detection.data.images import decode
from detection.data.settings import Recipe
from detection.data.shards import Shards
from detection.detectors.command import CommandSettings
from detection.detectors.kind import TrainedSettings
from geodiffusion.checkpoint import load_generator, new_generator
from geodiffusion.finetuning import examples_for, parameter_groups
from geodiffusion.latents import encode_mirrors, write_latents
from geodiffusion.layouts import Augmenter, Request
from geodiffusion.model import Generator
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
        self._real = images.some(TRIAL_IMAGES, labelled_first=True)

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

    def _time_detector(self, settings: TrainedSettings) -> Speed:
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

    def _encoding(self, generator: Generator) -> tuple[Shards, Cost]:
        """The images that it can then be tuned on, and the cost of encoding one."""
        if generator.settings.has_exemplars:
            return self._real, Cost()
        some = self._real.where(lambda record: record in self._real.records[: self._runtime.device_batch])
        device = device_for(self._runtime)
        pixels = np.stack([decode(image, generator.settings.size) for image in some.images()])
        seconds, moments = self._warm(lambda: encode_mirrors(generator.codec.to(device), pixels, device))
        write_latents(self._scratch / "latents/some.safetensors", [record.id for record in some.records], moments)
        return some, Cost(seconds / len(some), moments.nbytes / len(some))

    def _drawing(self, sampling: Sampling, make_requests: Callable[[], list[Request]]) -> Cost:
        """With exemplars, a first pass finds masks that most of a run's images will find ready."""

        def draw() -> list[int]:
            encode = sampling.image_format[1]
            return [len(encode(Image.fromarray(pixels))) for pixels in sampling.images(make_requests())]

        if sampling.generator.library:
            draw()
        seconds, sizes = self._warm(draw)
        return Cost(seconds / max(len(sizes), 1), fmean(sizes or [0]))

    @cached_property
    def _generator(self) -> dict[str, Speed]:
        params = self._params
        real = self._real
        settings = self._params.generator
        names = real.header.class_names
        base = settings.base and self._located(settings.base)
        released = settings.released
        start, generator = timed(
            lambda: load_generator(self._located(released), names) if released else new_generator(settings, names, base)
        )
        step = 0.0
        encoding = Cost()
        if not released:
            some, encoding = self._encoding(generator)
            part = params.finetune.model_copy(update={"batch": self._part(params.finetune)})
            examples = examples_for(generator, some, self._scratch / "latents", part, 0)
            with tunable(generator, part):
                generator.for_training(
                    device_for(self._runtime), self._runtime.gradient_checkpointing, compiles(self._runtime)
                )
                for at in range(TRIAL_STEPS * settings.has_exemplars):  # As in `_drawing`.
                    examples(at)
                groups = parameter_groups(generator, part)
                step = self._step(generator, examples, params.finetune, TRIAL_STEPS, groups=groups)
        built = Cost(start, _bytes(generator))
        sampling = Sampling(generator, params.sampler, self._runtime, real)
        records = real.records[: self._runtime.device_batch]
        whole = [Request(fidelity_layout(record, generator.prompter, settings.size)[0]) for record in records]
        image = own = self._drawing(sampling, lambda: whole)
        if generator.library:  # An edit draws a few objects, and costs less than a whole layout.
            layouts = params.layouts.model_copy(update={"images_of": {}})
            edits = Augmenter(
                real.records, real.header, generator.prompter, settings.size, layouts, params.augment, generator.library
            )
            own = self._drawing(
                sampling, lambda: [each for row in range(len(records)) if (each := edits.request(0, row, 0))]
            )
        return {
            "generator": Speed(built, step, own),
            "whole layouts": Speed(built, image=image),
            "encode": Speed(image=encoding),
        }

    def speed(self, model: str) -> Speed:
        if model in ("generator", "whole layouts", "encode"):
            return self._generator[model]
        settings = self._params.detector(model)
        if isinstance(settings, CommandSettings):  # It cannot be timed by the step, so Faster R-CNN stands in.
            return self.speed("faster_rcnn") if self._params.faster_rcnn else Speed()
        length = {"steps": DETECTOR_STEPS, "steps_images": None, "epochs": None}  # So that a judge is not timed again.
        return self._detector(settings.model_copy(update={"train": settings.train.model_copy(update=length)}))


def time_models(models: Sequence[str], params: Params, images: Shards, workspace: Path) -> dict[str, Speed]:
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(sys.stderr):
        timer = Timer(params, images, workspace, Path(scratch))
        return {model: timer.speed(model) for model in models}
