"""Fast samplers against the authors' way, in speed and in fidelity, on a small model trained on BCCD."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from benchmarks.measure import show, speed_goal
from benchmarks.stages import FINETUNE, TO_A_GENERATOR, run, workspace
from benchmarks.stock import Stock
from detection.checkpoint import load_detector
from detection.data.record import Record
from detection.data.shards import Shards
from detection.evaluation.metrics import Scorer
from geodiffusion.checkpoint import load_generator
from geodiffusion.layouts import Request
from geodiffusion.model import Generator
from geodiffusion.probes import fidelity_layout
from geodiffusion.prompt import emptied
from geodiffusion.sampler import starting_noise, velocity
from geodiffusion.settings import Sampler
from tasks.engine.progress import timed
from tasks.graph import Job
from tasks.training.sampling import Sampling

GUIDANCE = 1.5
SAMPLERS = {
    "dpm 20": Sampler(guidance=GUIDANCE, fast=True),
    "dpm 20, reuse 3": Sampler(name="dpm", steps=20, guidance=GUIDANCE, reuse=3),
    "dpm 20, first half guided": Sampler(name="dpm", steps=20, guidance=GUIDANCE, guided=0.5),
    "dpm 10, reuse 2": Sampler(name="dpm", steps=10, guidance=GUIDANCE, reuse=2),
    "ddim 4, no guidance": Sampler(name="ddim", steps=4, guidance=1.0),
}
SHORTCUTS = Job("shortcuts", "faster_rcnn", "subset", 100, 0, 0)


@torch.inference_mode()
def _stock(stock: Stock, generator: Generator, layout: Record) -> np.ndarray:
    """One layout through the stock pipeline, with 100 PLMS steps. Hooks give it the canvas, and v-predictions."""
    noise = starting_noise(generator, [layout])
    canvas, size = generator.condition([emptied(layout), layout]).canvas, [8 * side for side in noise.shape[:1:-1]]
    with (
        generator.unet.conv_in.register_forward_hook(lambda _module, _input, features: features + canvas),
        generator.unet.register_forward_hook(lambda _module, given, out: (velocity(generator, *given[:2], out[0]),)),
    ):
        latents = stock([layout.prompt], size, 100, guidance_scale=GUIDANCE, latents=noise, output_type="latent")
    return generator.codec.decode(latents)[0].numpy()


def main(data: Path) -> None:
    asked = f"sampler={{name: plms, steps: 100, guidance: {GUIDANCE}, fast: auto}}"
    with workspace(f"data.path={data / 'bccd'}", asked, "detectors=[faster_rcnn]") as params:
        choice = run(*TO_A_GENERATOR, Job("judge"), replace(SHORTCUTS, kind="train", arm="real"), SHORTCUTS)
        for tried in choice["tried"]:
            show("tried on the budget's layouts", **tried)
        generator, judge = load_generator(FINETUNE.output), load_detector(Job("judge").output)
        real = Shards.scored(Job("ingest").output, "val")
        pairs = [fidelity_layout(record, generator.prompter, params.generator.size) for record in real.records]
        layouts, truth = [layout for layout, _ in pairs], [scored for _, scored in pairs]

        def fidelity(images: Sequence[np.ndarray]) -> dict[str, float]:
            scores = Scorer(truth, judge.detect(truth, images), real.header.things).scores()
            return {key: scores[key] for key in ("mAP", "AP_small", "AP_medium")} | {
                "platelets": scores["classes"]["Platelets"]["AP"]
            }

        stock = Stock(generator, prediction_type="v_prediction", skip_prk_steps=True, steps_offset=1, clip_sample=False)
        baseline, images = timed(lambda: [_stock(stock, generator, layout) for layout in layouts])
        show("stock, plms 100", seconds=baseline, images=len(images), **(reference := fidelity(images)))
        for name, sampler in (SAMPLERS | {"auto": Sampler(**choice["chosen"]["sampler"])}).items():
            ours = Sampling(generator, sampler, params.runtime, real).images(list(map(Request, layouts)))
            seconds, images = timed(lambda: list(ours))  # noqa: B023
            show(name, ratio=baseline / seconds, **(found := fidelity(images)))
        change = found["mAP"] - reference["mAP"]
        work = "Sampling with `fast: auto`, on a trained small generator"
        speed_goal(
            work, "The authors' 100 PLMS steps", 20, baseline / seconds, f", with fidelity {change:+.1f}", change > -1
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
