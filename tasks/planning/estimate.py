"""What a stage will cost, from a few steps of the real code on a few of the dataset's own images."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch
from PIL import Image

from detection.base.seeds import seed_for
from detection.checkpoint import new_detector
from detection.data.images import decode, encode_png
from detection.data.ingest import ingest
from detection.data.mix import Mix
from detection.data.settings import Recipe
from detection.data.shards import Shards
from geodiffusion.checkpoint import load_generator, new_generator
from geodiffusion.finetuning import TrainingExamples, parameter_groups
from geodiffusion.latents import Latents, encode_mirrors, write_latents
from geodiffusion.layouts import Request
from geodiffusion.probes import fidelity_layout
from geodiffusion.tuning import tunable
from tasks.arms import ARMS
from tasks.engine.progress import timed
from tasks.engine.sources import data_path, located
from tasks.graph import Job
from tasks.params import Params
from tasks.stages.fidelity import MAX_TRAINING_LAYOUTS
from tasks.stages.ingest import source_of
from tasks.training.detectors import detect_all
from tasks.training.devices import compiles, device_for
from tasks.training.loop import Batches, train
from tasks.training.sampling import Sampling

TRIAL_IMAGES = 24
TRIAL_STEPS = 8


@dataclass(frozen=True)
class Cost:
    seconds: float = 0.0
    bytes: float = 0.0


@dataclass(frozen=True)
class Speeds:
    """Seconds, and bytes, for one of each."""

    start: Cost
    """Building the model, and its checkpoint."""
    step: float
    image: Cost


def _bytes(model: torch.nn.Module) -> int:
    return sum(value.nbytes for value in model.state_dict().values())


class Estimator:
    def __init__(self, params: Params, workspace: Path, scratch: Path, ingested: bool = False) -> None:
        """If the workspace's shards are `ingested` and up to date, the raw dataset is not read."""
        self._params = params
        self._scratch = scratch
        self._runtime = params.runtime.model_copy(update={"checkpoint_seconds": math.inf, "workers": 0})
        self._located: Callable[[str], str] = lambda name: located(name, workspace)
        self._on_gpu = device_for(params.runtime).type == "cuda"
        self._detector = cache(self._time_detector)
        if ingested:
            self._take_shards(workspace / Job("ingest").output)
        else:
            self._try_ingest(workspace)

    def _take_shards(self, folder: Path) -> None:
        train = Shards(folder, "train")
        self._train = len(train)
        self._held_out = len(Shards.scored(folder, self._params.evaluate.split))
        some = set(sorted((record.id for record in train.records if record.targets), key=seed_for)[:TRIAL_IMAGES])
        self._real = train.where(lambda record: record.id in some)
        self._ingest = Cost()

    def _try_ingest(self, workspace: Path) -> None:
        params = self._params
        scratch = self._scratch
        reading, source = timed(
            lambda: source_of(params.data, data_path(params, workspace), scratch / "drawn", scratch)
        )
        sizes = {split: sum(entry.split == split for entry in source.entries) for split in ("train", "val", "test")}
        if not sizes["val"]:
            sizes["val"] = round(sum(sizes.values()) * params.data.val_percent / 100)
            sizes["train"] = max(sizes["train"] - sizes["val"], 1)
        if not sizes["test"] and params.data.test_percent:
            sizes["test"] = round(len(source.entries) * params.data.test_percent / 100)
            sizes["train"] = max(sizes["train"] - sizes["test"], 1)
        self._train = sizes["train"]
        self._held_out = sizes[params.evaluate.split]
        total = len(source.entries)
        some = sorted((e for e in source.entries if e.record.boxes and e.path), key=lambda e: seed_for(e.record.id))
        source.entries = [replace(entry, split="train") for entry in some[:TRIAL_IMAGES]]
        trial = params.data.model_copy(update={"group": None, "score_duplicates": True, "test_percent": 0})
        seconds, _ = timed(lambda: ingest(source, scratch / "shards", trial))
        stored = sum(path.stat().st_size for path in (scratch / "shards").iterdir())
        self._ingest = Cost(reading + seconds * total / len(source.entries), stored * total / len(source.entries))
        self._real = Shards(scratch / "shards", "train")

    def _part(self, recipe: Recipe) -> int:
        """The images in a trial step. On a CPU, a batch larger than the device's is timed on one part, and scaled."""
        return recipe.batch if self._on_gpu else min(recipe.batch, self._runtime.device_batch)

    def _warm(self, work: Callable[[], Any]) -> tuple[float, Any]:
        """A GPU's first call also compiles, and chooses its kernels."""
        if self._on_gpu:
            work()
        return timed(work)

    def _step(self, model: torch.nn.Module, batches: Batches, recipe: Recipe, **more: Any) -> float:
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
            steps=TRIAL_STEPS,
            seed=0,
            checkpoints=nowhere,
            runtime=self._runtime,
            batch=self._part(recipe),
            **more,
        )
        processes = min(runtime.processes, recipe.batch)
        loading = median(loads[2:]) / processes
        working = median(np.diff(marks[2:]) - loads[2:-1]) / processes
        hidden = self._on_gpu and runtime.workers  # On a CPU, workers take their time from the same cores.
        seconds = max(working, loading / runtime.workers) if hidden else working + loading
        return seconds * recipe.batch / self._part(recipe)

    def _time_detector(self, section: str) -> Speeds:
        params = self._params
        real = self._real
        settings = getattr(params, section)
        start, detector = timed(
            lambda: new_detector(settings, [thing.name for thing in real.header.things], self._located)
        )
        mix = Mix(
            real,
            None,
            size=settings.size,
            batch=self._part(settings.train),
            rule="equal",
            augment=params.augment,
            seed=0,
            jitter=settings.jitter,
        )
        step = self._step(detector, mix, settings.train)
        detector.inference = params.inference(detector.kind)
        seconds, found = self._warm(lambda: detect_all(detector, real, real.records, self._runtime))
        image = Cost(seconds / len(real), 25 * sum(len(each.scores) for each in found) / len(real))
        return Speeds(Cost(start, _bytes(detector)), step, image)

    @cached_property
    def _generator(self) -> tuple[Speeds, Cost]:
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
                step = self._step(generator, examples, params.finetune, groups=parameter_groups(generator, part))
        requests = [Request(fidelity_layout(record, generator.prompter, settings.size)[0]) for record in records]
        stored = _bytes(generator)
        sampling = Sampling(generator, params.sampler, self._runtime, real)
        seconds, _ = self._warm(lambda: list(sampling.images(requests)))
        png = len(encode_png(Image.fromarray(decode(real.image(0), settings.size))))
        return Speeds(Cost(start, stored), step, Cost(seconds / len(requests), png)), encoding

    def _training(self, job: Job, images: int) -> Cost:
        params = self._params
        speeds = self._detector(job.detector or "judge")
        recipe = getattr(params, job.detector or "judge").train
        extra = ARMS[job.arm].extra_images(params, images) if job.arm else 0
        share = params.mix.share_of(images, extra) if extra and params.rule == "paper" else 0
        larger = 1 / (1 - share)
        return Cost(speeds.start.seconds + speeds.step * larger * recipe.total_steps(images), speeds.start.bytes)

    def _each(self, speeds: Speeds, images: float, share: int = 1) -> Cost:
        return Cost(speeds.start.seconds + speeds.image.seconds * images / share, speeds.image.bytes * images)

    def cost(self, job: Job) -> Cost:
        """Scoring and image features are taken to cost as much again as detecting."""
        params = self._params
        images = math.ceil(self._train * (job.budget or 100) / 100)
        match job.kind:
            case "ingest":
                return self._ingest
            case "encode":
                return Cost(self._generator[1].seconds * images, self._generator[1].bytes * images)
            case "finetune":
                speeds = self._generator[0]
                return Cost(
                    speeds.start.seconds + speeds.step * params.finetune.total_steps(images), speeds.start.bytes
                )
            case "sample":
                return self._each(self._generator[0], images * params.layouts.copies(images), params.runtime.processes)
            case "audit":
                return Cost(
                    self._each(self._detector(str(job.detector)), images * (1 + params.layouts.copies(images))).seconds
                )
            case "train" | "judge":
                return self._training(job, images)
            case "evaluate":
                return self._each(self._detector(str(job.detector)), 2 * self._held_out)
            case "fidelity":
                layouts = min(params.fidelity.images or self._held_out, self._held_out)
                count = layouts * (1 + 2 * params.fidelity.moved) + min(layouts, images, MAX_TRAINING_LAYOUTS)
                drawing = self._each(self._generator[0], count)
                judging = self._each(self._detector("judge"), 2 * count)
                return Cost(drawing.seconds + judging.seconds, drawing.bytes)
        return Cost(*ARMS[job.kind].cost(params, images)) if job.kind in ARMS else Cost()
