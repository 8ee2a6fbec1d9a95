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
from diffusers import AutoencoderKL, UNet2DConditionModel
from torch.utils.flop_counter import FlopCounterMode
from transformers import CLIPTextConfig, CLIPTextModel

from benchmarks.measure import show
from benchmarks.stock import Stock, stock_loss
from detection.data.record import Box, Record
from geodiffusion.codec import Codec
from geodiffusion.compiling import uncompiled
from geodiffusion.location import Grid
from geodiffusion.model import Generator, TrainingExample
from geodiffusion.sampler import generate
from geodiffusion.settings import GeneratorSettings, Sampler, SmallModel
from geodiffusion.small import small_tokenizer
from tasks.engine.progress import timed

SCHEDULE = {"beta_start": 0.00085, "beta_end": 0.012, "beta_schedule": "scaled_linear", "steps_offset": 1}
SCHEDULE |= {"skip_prk_steps": True, "clip_sample": False}
CLIP_WORDS, GRID = 49_408, Grid(400, 228)
TINY_UNET: dict[str, Any] = {"block_out_channels": [32], "layers_per_block": 1}
TINY_UNET |= {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"]}


def _generator(size: tuple[int, int], tiny: bool) -> Generator:
    tokenizer, width = small_tokenizer(SmallModel(prompt_tokens=77), ["car"]), 24 if tiny else 768
    tokenizer.add_tokens(GRID.tokens)
    text: dict[str, Any] = {"hidden_size": width, "intermediate_size": 4 * width, "num_attention_heads": 12}
    vae: dict[str, Any] = {"down_block_types": ["DownEncoderBlock2D"] * 4, "up_block_types": ["UpDecoderBlock2D"] * 4}
    settings = GeneratorSettings.model_construct(base="random weights", size=size, grid=(400, 228))
    return Generator(
        settings,
        ["car"],
        tokenizer=tokenizer,
        text_encoder=CLIPTextModel(CLIPTextConfig(vocab_size=CLIP_WORDS + len(GRID), **text)),
        unet=UNet2DConditionModel(64, cross_attention_dim=width, **(TINY_UNET if tiny else {})),
        schedule_config=SCHEDULE,
        codec=Codec(
            AutoencoderKL(block_out_channels=[32] * 4 if tiny else [128, 256, 512, 512], layers_per_block=2, **vae)
        ),
    )


class Bench:
    """Every side uses the one copy of the weights, in its own layout."""

    def __init__(self, args: argparse.Namespace) -> None:
        self.args, self.device = args, "cuda" if torch.cuda.is_available() else "cpu"
        self.dtype = torch.bfloat16 if args.precision == "bf16" else torch.float32
        with torch.device(self.device):
            self.generator = _generator(args.size, args.tiny)
        self.generator.codec.to(self.dtype)
        cars = Record("a", *args.size, (Box(0, (8, 8, 40, 40)),) * 9, view="front")
        layout = self.generator.prompter.fit(cars, np.random.default_rng(0))
        self.layouts = [replace(layout, seed=seed) for seed in range(args.batch)]
        self.sides = ("stock", "ours", "compiled") if args.compile else ("stock", "ours")
        self.counts_flops = self.device == "cuda" or args.tiny

    def seconds(self, side: str, work: Callable[[], Any]) -> float:
        with uncompiled(when=side != "compiled"):
            return timed(lambda: (work(), torch.cuda.synchronize() if self.device == "cuda" else None))[0]

    def compare(
        self, name: str, work: Callable[[str], Any], prepare: Callable[[str], Any], stock_images: int, runs: int
    ) -> None:
        """Medians of `runs`, after one that warms up and compiles. Our sides do a whole batch."""
        rates = {}
        for side in self.sides:
            if side == "stock":
                self.generator.to(memory_format=torch.contiguous_format)
            prepare(side)
            first, *times = (self.seconds(side, partial(work, side)) for _ in range(runs + 1))
            rates[side] = (stock_images if side == "stock" else self.args.batch) / median(times)
            about = {"images_per_second": rates[side], "ratio": rates[side] / rates["stock"]}
            about |= {"seconds": median(times), "spread": max(times) - min(times), "first_seconds": first}
            if self.counts_flops and side == self.sides[-1]:
                with FlopCounterMode(display=False) as flops, uncompiled():
                    work(side)
                about["share_of_peak"] = flops.get_total_flops() / median(times) / 1e12 / self.args.peak_tflops
            show(f"{name}, {side}", **about)

    def finetuning(self) -> None:
        generator, args, optimizer = self.generator.train(), self.args, list[torch.optim.Optimizer]()
        pixels = torch.randint(256, (args.batch, *args.size[::-1], 3), dtype=torch.uint8, device=self.device)
        stored = generator.codec.encode(pixels)[0].float().cpu().numpy()
        tuned = [parameter for parameter in generator.parameters() if parameter.requires_grad]
        examples = [
            TrainingExample(*pair, np.ones_like(stored[0, 0])) for pair in zip(self.layouts, stored, strict=True)
        ]

        def prepare(side: str) -> None:
            if side != "stock":
                generator.for_training(self.device, compiled=side == "compiled")
            optimizer[:] = [torch.optim.AdamW(tuned, 4e-5, fused=side != "stock" or None)]
            gc.collect()

        def step(side: str) -> None:
            latents = generator.codec.encode(pixels)[0].float() if side == "stock" else None
            with torch.autocast(self.device, self.dtype, enabled=args.precision != "fp32"):
                loss = generator(examples) if latents is None else stock_loss(generator, self.layouts, latents)
            loss.backward()
            torch.nn.utils.clip_grad_norm_(tuned, 1.0)
            optimizer[0].step()
            optimizer[0].zero_grad()

        self.compare("fine-tuning step", step, prepare, args.batch, args.repeats)

    def sampling(self, name: str, ours: tuple[str, int], stock_steps: int, stock_images: int) -> None:
        """The stock pipeline gets weights of the same precision, which is faster for it than autocast."""
        generator = self.generator.eval().for_sampling(self.device, self.dtype)
        stock, prompts = Stock(generator), [self.layouts[0].prompt] * stock_images
        sampler = Sampler(name=ours[0], steps=ours[1])

        def prepare(side: str) -> None:
            if side != "stock":
                generator.for_sampling(self.device, self.dtype, compiled=side == "compiled")

        def sample(side: str) -> Any:
            if side != "stock":
                return generate(generator, self.layouts, sampler)
            return stock(prompts, self.args.size, stock_steps, guidance_scale=5.0, output_type="np")

        self.compare(name, sample, prepare, stock_images, min(self.args.repeats, 3))


if __name__ == "__main__":
    gpu, parser = torch.cuda.is_available(), argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, nargs=2, default=(800, 456) if gpu else (320, 320))
    parser.add_argument("--batch", type=int, default=8 if gpu else 1)
    parser.add_argument("--steps", type=int, default=20 if gpu else 2, help="of the comparison at an equal sampler")
    parser.add_argument("--repeats", type=int, default=9 if gpu else 5)
    parser.add_argument("--precision", choices=("fp32", "bf16"), default="bf16" if gpu else "fp32")
    parser.add_argument("--compile", action=argparse.BooleanOptionalAction, default=gpu)
    parser.add_argument("--peak-tflops", type=float, default=989.0, help="the device's (default: an H100 SXM in bf16)")
    parser.add_argument("--tiny", action="store_true", help="a narrow model, to try the script itself")
    bench = Bench(args := parser.parse_args())
    device = torch.cuda.get_device_name() if gpu else "cpu"
    show("set-up", device=device, torch=torch.__version__, threads=torch.get_num_threads(), **vars(args))
    bench.finetuning()
    bench.sampling("equal sampler", ("plms", args.steps), args.steps, args.batch)
    if bench.counts_flops:  # A CPU would take an hour.
        bench.sampling("fast sampler", ("dpm", 20), 100, 1)
