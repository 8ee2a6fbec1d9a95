"""Prove a GPU machine: offline, with random weights, in parts of under ten minutes each.

tests      the CUDA tests
rehearsal  every stage of the `gpu` preset at full size, as a plan fits it to this card or to --memory
memory     what fine-tuning really takes, beside what the plan calculates
speed      sampling, fine-tuning and detector training, against stock code
"""

import argparse
import gc
import os
import subprocess
import sys
from dataclasses import astuple
from pathlib import Path

import numpy as np
import torch

from benchmarks import blanks
from benchmarks.measure import show
from benchmarks.stable_diffusion import blank_generator, cars
from benchmarks.stages import change, run, workspace
from detection.base.devices import usable_device
from detection.base.errors import InputError
from flows.environment import prepare_environment
from geodiffusion.finetuning import parameter_groups
from geodiffusion.model import TrainingExample
from geodiffusion.tuning import tunable
from tasks.engine.progress import timed
from tasks.engine.runtime import CONTEXT_GB, core_count
from tasks.graph import Job
from tasks.planning.draft import Draft
from tasks.planning.memory import GB, Fit, finetuning_gb, fitted_to_memory
from tasks.rehearsal import rehearsal
from tasks.training.loop import train

PARTS = ("tests", "rehearsal", "memory", "speed")
BLANK_WEIGHTS = [
    "data.path=../data",
    "generator.base=base",
    "models.rtdetr.model=rtdetr",
    *(f"{name}.backbone.weights=resnet50.safetensors" for name in ("faster_rcnn", "diffusiondet", "judge")),
    "check.features=small",
    "fidelity={inception: null, dinov2: large}",
]
AS_PLANNED_FOR_SMALL_DATA = [
    "generator.conditioning=tokens+canvas+exemplars",
    "finetune.object_crops=0.5",
    "layouts={real_backgrounds: 1.0, aim: true}",
    "sampler={variation: 0.3, fast: auto}",
    "detectors=[rtdetr, faster_rcnn, diffusiondet]",
    "arms=[real, subset]",
    "audit.by=[rtdetr]",
]
FITS = [
    Fit("all", False, 2),
    Fit("all", False, 8),
    Fit("all", True, 1),
    Fit("all", True, 8),
    Fit("lora", False, 4),
    Fit("lora", True, 1),
    Fit("lora", True, 8),
]


def _start_counting() -> None:
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()


def rehearse(memory: float | None) -> None:
    with workspace(preset="gpu"):
        blanks.write_photos(Path("../data"), {"train": 24, "val": 4})
        with torch.device("cuda"):
            blanks.write_base(Path("base"))
            blanks.write_rtdetr(Path("rtdetr"))
            blanks.write_dinov2(Path("small"), 384, 12)
            blanks.write_dinov2(Path("large"), 1024, 24)
        blanks.write_resnet(Path("resnet50.safetensors"))
        params = change(*BLANK_WEIGHTS, *AS_PLANNED_FOR_SMALL_DATA, f"runtime.gpu_memory={memory or 'null'}")
        card = torch.cuda.get_device_properties().total_memory / GB
        draft = fitted_to_memory(Draft(params.model_dump(mode="json")), memory or card)
        show("plan", gb=memory or card, **{key: choice.value for key, choice in draft.choices.items()})
        run(Job("ingest"))
        for name, stage in rehearsal(draft.params, Path.cwd(), Path("rehearsal").resolve()):
            _start_counting()
            show(name, seconds=timed(stage)[0], peak_gb=torch.cuda.max_memory_allocated() / GB + CONTEXT_GB)


def measure_memory() -> None:
    for fit in FITS:
        tune, checkpointing, batch = astuple(fit)
        settings = [f"finetune={{tune: {tune}, batch: {batch}}}", f"runtime.device_batch={batch}", "runtime.workers=0"]
        with workspace(*settings, preset="gpu") as params:
            with torch.device("cuda"):
                generator = blank_generator(params.generator.size)
            latent = np.random.default_rng(0).normal(size=generator.latent_shape).astype(np.float32)
            examples = [TrainingExample(cars(generator), latent, np.ones_like(latent[0]))] * batch
            with tunable(generator, params.finetune):
                generator.for_training("cuda", checkpointing)
                _start_counting()
                more = {"checkpoints": Path("state"), "groups": parameter_groups(generator, params.finetune)}
                train(generator, lambda *_: examples, params.finetune, steps=3, seed=0, runtime=params.runtime, **more)  # noqa: B023
            peak = torch.cuda.max_memory_allocated() / GB + CONTEXT_GB
            show(str(fit), measured_gb=peak, calculated_gb=finetuning_gb(params, fit))
            del generator, more


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--memory", type=float, metavar="GB", help="rehearse as on a card of this size")
    args = parser.parse_args()
    prepare_environment()
    os.environ["HF_HUB_OFFLINE"] = "1"
    try:
        usable_device("cuda", "the device")
    except InputError as error:
        sys.exit(f"error: {error}")
    show("set-up", device=torch.cuda.get_device_name(), torch=torch.__version__)
    for part in args.only:
        print(f"\n# {part}", flush=True)
        if part == "tests":
            sharing = [f"--numprocesses={min(core_count(), 12)}", "--dist=load"]
            subprocess.run(
                [sys.executable, "-m", "pytest", "-q", "-m", "gpu", "tests/test_cuda.py", *sharing], check=True
            )
        elif part == "speed":
            for name in ("stable_diffusion", "detector_speed"):
                subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
        else:
            rehearse(args.memory) if part == "rehearsal" else measure_memory()
        _start_counting()


if __name__ == "__main__":
    main()
