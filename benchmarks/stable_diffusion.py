"""Sampling and fine-tuning at Stable Diffusion 1.5's architecture, with random weights, against stock diffusers.

It uses a GPU if there is one.
"""

import argparse
import gc
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from statistics import median
from typing import Any

import numpy as np
import torch

from benchmarks.blanks import CLIP_WORDS, SCHEDULE, blank_parts
from benchmarks.measure import show, speed_goal
from benchmarks.stock import Stock, stock_loss
from detection.base.devices import precision_on, usable_device
from detection.data.record import Box, Record
from geodiffusion.codec import Codec
from geodiffusion.compiling import uncompiled
from geodiffusion.location import Grid
from geodiffusion.model import Generator, TrainingExample
from geodiffusion.sampler import generate
from geodiffusion.settings import GeneratorSettings, Sampler, SmallModel
from geodiffusion.small import small_tokenizer
from tasks.engine.progress import timed

GRID = Grid(400, 228)


def blank_generator(size: tuple[int, int]) -> Generator:
    tokenizer = small_tokenizer(SmallModel(prompt_tokens=77), ["car"])
    tokenizer.add_tokens(GRID.tokens)
    parts = blank_parts(CLIP_WORDS + len(GRID))
    settings = GeneratorSettings.model_construct(base="random weights", size=size, grid=(400, 228))
    return Generator(
        settings, ["car"], tokenizer=tokenizer, schedule_config=SCHEDULE, codec=Codec(parts.pop("vae")), **parts
    )


def cars(generator: Generator) -> Record:
    layout = Record("a", *generator.settings.size, (Box(0, (8, 8, 40, 40)),) * 9, view="front")
    return generator.prompter.fit(layout, np.random.default_rng(0))


class Bench:
    """Every side uses the one copy of the weights, in its own layout."""

    def __init__(self, args: argparse.Namespace) -> None:
        self.args, self.device = args, "cuda" if torch.cuda.is_available() else "cpu"
        self.dtype = torch.bfloat16 if args.precision == "bf16" else torch.float32
        with torch.device(self.device):
            self.generator = blank_generator(args.size)
        self.generator.codec.to(self.dtype)
        layout = cars(self.generator)
        self.layouts = [replace(layout, seed=seed) for seed in range(args.batch)]
        self.sides = ("stock", "ours", "compiled") if args.compile else ("stock", "ours")

    def seconds(self, side: str, work: Callable[[], Any]) -> float:
        with uncompiled(when=side != "compiled"):
            return timed(lambda: (work(), torch.cuda.synchronize() if self.device == "cuda" else None))[0]

    def rate(self, side: str, work: Callable[[], Any], images: int, runs: int) -> float:
        """Images a second, by the median of `runs`, after one that warms up and compiles."""
        return images / median([self.seconds(side, work) for _ in range(runs + 1)][1:])

    def finetuning(self) -> None:
        generator, args = self.generator.train(), self.args
        pixels = torch.randint(256, (args.batch, *args.size[::-1], 3), dtype=torch.uint8, device=self.device)
        stored = generator.codec.encode(pixels)[0].float().cpu().numpy()
        tuned = [parameter for parameter in generator.parameters() if parameter.requires_grad]
        examples = [
            TrainingExample(*pair, np.ones_like(stored[0, 0])) for pair in zip(self.layouts, stored, strict=True)
        ]

        def step(side: str, optimizer: torch.optim.Optimizer) -> None:
            latents = generator.codec.encode(pixels)[0].float() if side == "stock" else None
            with torch.autocast(self.device, self.dtype, enabled=args.precision != "fp32"):
                loss = generator(examples) if latents is None else stock_loss(generator, self.layouts, latents)
            loss.backward()
            torch.nn.utils.clip_grad_norm_(tuned, 1.0)
            optimizer.step()
            optimizer.zero_grad()

        rates = {}
        for side in self.sides:
            if side != "stock":
                generator.for_training(self.device, compiled=side == "compiled")
            take_step = partial(step, side, torch.optim.AdamW(tuned, 4e-5, fused=side != "stock" or None))
            rates[side] = self.rate(side, take_step, args.batch, args.repeats)
            show(f"fine-tuning step, {side}", images_per_second=rates[side], ratio=rates[side] / rates["stock"])
            del take_step
            gc.collect()
        wanted = 2 if self.device == "cuda" else 1.5
        for side in self.sides[1:]:
            work = f"A fine-tuning step at a batch of {args.batch}{', compiled' * (side == 'compiled')}"
            speed_goal(work, "The authors' step", wanted, rates[side] / rates["stock"])

    def sampling(self) -> None:
        """The stock pipeline gets weights of the same precision, which is faster for it than autocast."""
        args, runs = self.args, min(self.args.repeats, 2) if self.device == "cuda" else 1
        generator = self.generator.eval().for_sampling(self.device, self.dtype)
        generator.to(memory_format=torch.contiguous_format)
        pipeline, prompts = Stock(generator), [self.layouts[0].prompt] * args.batch

        def stock(images: int, steps: int) -> float:
            work = partial(pipeline, prompts[:images], args.size, steps, guidance_scale=5.0, output_type="np")
            return self.rate("stock", work, images, runs)

        equal = stock(args.batch, args.steps)
        show("sampling, stock", images_per_second=equal)
        samplers = {
            f"reuse {every}": (Sampler(name="plms", steps=args.steps, reuse=every), equal) for every in (1, 2, 3)
        }
        if self.device == "cuda":  # A CPU would take an hour.
            show("the authors' sampling", images_per_second=(authors := stock(1, 100)))
            samplers["dpm 20, against the authors'"] = (Sampler(name="dpm", steps=20), authors)
            samplers["dpm 10 with reuse 2, against the authors'"] = (Sampler(name="dpm", steps=10, reuse=2), authors)
        for side in self.sides[1:]:
            generator.for_sampling(self.device, self.dtype, compiled=side == "compiled")
            for name, (sampler, baseline) in samplers.items():
                rate = self.rate(side, partial(generate, generator, self.layouts, sampler), args.batch, runs)
                show(f"sampling, {side}, {name}", images_per_second=rate, ratio=rate / baseline)
                if baseline == equal and sampler.reuse != 2:
                    work = f"Sampling at Stable Diffusion's size, `reuse: {sampler.reuse}`" + ", compiled" * (
                        side == "compiled"
                    )
                    speed_goal(work, "Stock diffusers", 2, rate / equal)


if __name__ == "__main__":
    gpu, parser = torch.cuda.is_available(), argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, nargs=2, default=(800, 456) if gpu else (256, 144))
    parser.add_argument("--batch", type=int, default=8 if gpu else 4)
    parser.add_argument("--steps", type=int, default=20 if gpu else 11, help="of the comparison at an equal sampler")
    parser.add_argument("--repeats", type=int, default=7 if gpu else 2)
    parser.add_argument("--precision", choices=("fp32", "bf16"), default=precision_on(usable_device()))
    parser.add_argument("--compile", action=argparse.BooleanOptionalAction, default=gpu)
    parser.add_argument("--only", choices=("finetuning", "sampling"))
    bench = Bench(args := parser.parse_args())
    device = torch.cuda.get_device_name() if gpu else "cpu"
    show("set-up", device=device, torch=torch.__version__, threads=torch.get_num_threads(), **vars(args))
    for part in [args.only] if args.only else ["finetuning", "sampling"]:
        getattr(bench, part)()
