"""Sampling and fine-tuning at Stable Diffusion 1.5's architecture, with random weights, against stock diffusers.

It needs only torch, diffusers, transformers and Accelerate, and uses a GPU if there is one.
"""

import argparse
import gc
from collections.abc import Callable
from dataclasses import replace
from statistics import median
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from diffusers import AutoencoderKL, PNDMScheduler, StableDiffusionPipeline, UNet2DConditionModel
from torch.utils.flop_counter import FlopCounterMode
from transformers import CLIPTextConfig, CLIPTextModel

from benchmarks.measure import show, timed
from detection.data.record import Box, Record
from geodiffusion.codec import Codec
from geodiffusion.location import Grid
from geodiffusion.model import Generator, Lesson
from geodiffusion.sampler import generate
from geodiffusion.small import small_tokenizer

SCHEDULE = {"beta_start": 0.00085, "beta_end": 0.012, "beta_schedule": "scaled_linear", "steps_offset": 1}
SCHEDULE |= {"skip_prk_steps": True, "clip_sample": False}
CLIP_WORDS, GRID = 49_408, Grid(400, 228)
TINY_UNET: dict[str, Any] = {"block_out_channels": [32], "layers_per_block": 1}
TINY_UNET |= {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"]}


def _generator(size: tuple[int, int], tiny: bool) -> Generator:
    short: Any = SimpleNamespace(prompt_tokens=77)
    tokenizer, width = small_tokenizer(short, ["car"]), 24 if tiny else 768
    tokenizer.add_tokens(GRID.tokens)
    text: dict[str, Any] = {"hidden_size": width, "intermediate_size": 4 * width, "num_attention_heads": 12}
    vae: dict[str, Any] = {"down_block_types": ["DownEncoderBlock2D"] * 4, "up_block_types": ["UpDecoderBlock2D"] * 4}
    settings: Any = SimpleNamespace(
        size=size, grid=(400, 228), conditioning="tokens", views=True, weather=False, boxes="2d"
    )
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
    def __init__(self, args: argparse.Namespace) -> None:
        self.args, self.device = args, "cuda" if torch.cuda.is_available() else "cpu"
        self.generator = _generator(args.size, args.tiny).to(self.device)
        cars = Record("a", *args.size, (Box(0, (8, 8, 40, 40)),) * 9, view="front")
        layout = self.generator.prompter.fit(cars, np.random.default_rng(0))
        self.layouts = [replace(layout, seed=seed) for seed in range(args.batch)]

    def seconds(self, work: Callable[[], Any]) -> float:
        seconds, _ = timed(lambda: (work(), torch.cuda.synchronize() if self.device == "cuda" else None))
        return seconds

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device, torch.bfloat16, enabled=self.args.precision == "bf16")

    def ours(self, name: str, steps: int) -> None:
        sampler: Any = SimpleNamespace(name=name, steps=steps, guidance=5.0, guided=1.0, fast=False)
        with self.autocast():
            generate(self.generator, self.layouts, sampler)

    def stock(self, steps: int, count: int) -> None:
        ours = self.generator
        parts = (ours.codec.vae, ours.text_encoder, ours.tokenizer, ours.unet, PNDMScheduler.from_config(SCHEDULE))
        pipeline = StableDiffusionPipeline(*parts, None, None, requires_safety_checker=False)
        pipeline.set_progress_bar_config(disable=True)
        with self.autocast():
            pipeline(
                [self.layouts[0].prompt] * count, *self.args.size[::-1], steps, guidance_scale=5.0, output_type="np"
            )

    def lay_out(self, ours: bool) -> None:
        self.generator.to(memory_format=torch.contiguous_format)
        if ours:
            self.generator.placed_on(self.device)

    def sampling(self) -> None:
        args, times = self.args, {True: list[float](), False: list[float]()}
        work = {True: lambda: self.ours("plms", args.steps), False: lambda: self.stock(args.steps, args.batch)}
        for ours in (False, True) * (args.repeats + 1):
            self.lay_out(ours)
            times[ours].append(self.seconds(work[ours]))
        stock, ours_seconds = median(times[False][1:]), median(times[True][1:])
        show(
            "equal sampler", steps=args.steps, stock_seconds=stock, our_seconds=ours_seconds, ratio=stock / ours_seconds
        )
        if self.device == "cuda" or args.tiny:
            fast = self.seconds(lambda: self.ours("dpm", 20)) / args.batch
            with FlopCounterMode(display=False) as flops:
                self.ours("dpm", 20)
            self.lay_out(False)
            baseline, rate = (
                self.seconds(lambda: self.stock(100, 1)),
                flops.get_total_flops() / args.batch / fast / 1e12,
            )
            show(
                "fast sampler", images_per_second=1 / fast, ratio=baseline / fast, share_of_peak=rate / args.peak_tflops
            )

    def finetuning(self) -> None:
        generator, seconds = self.generator.train(), {}
        pixels = torch.randint(256, (self.args.batch, *self.args.size[::-1], 3), dtype=torch.uint8, device=self.device)
        stored, tuned = generator.codec.encode(pixels)[0].cpu(), [p for p in generator.parameters() if p.requires_grad]

        def step(optimizer: torch.optim.Optimizer, ours: bool) -> None:
            with self.autocast():
                latents = stored if ours else generator.codec.encode(pixels)[0].float()
                weights = torch.ones(latents.shape[2:])
                loss = generator([Lesson(*pair, weights) for pair in zip(self.layouts, latents, strict=True)])
            loss.backward()
            torch.nn.utils.clip_grad_norm_(tuned, 1.0)
            optimizer.step()
            optimizer.zero_grad()

        for ours in (False, True):
            self.lay_out(ours)
            optimizer = torch.optim.AdamW(tuned, 4e-5, fused=ours or None)
            times = [self.seconds(lambda: step(optimizer, ours)) for _ in range(self.args.repeats + 1)]  # noqa: B023
            seconds[ours] = median(times[1:])
            if ours:
                with FlopCounterMode(display=False) as flops:
                    step(optimizer, ours) if self.device == "cuda" or self.args.tiny else None
            optimizer.state.clear()
            gc.collect()
        rate, share = (
            self.args.batch / seconds[True],
            flops.get_total_flops() / seconds[True] / 1e12 / self.args.peak_tflops,
        )
        about = {"stock_seconds": seconds[False], "our_seconds": seconds[True], "images_per_second": rate}
        show(
            "fine-tuning step",
            **about,
            ratio=seconds[False] / seconds[True],
            **({"share_of_peak": share} if share else {}),
        )


if __name__ == "__main__":
    gpu, parser = torch.cuda.is_available(), argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, nargs=2, default=(800, 456) if gpu else (320, 320))
    parser.add_argument("--batch", type=int, default=8 if gpu else 1)
    parser.add_argument("--steps", type=int, default=20 if gpu else 2, help="of the comparison at an equal sampler")
    parser.add_argument("--repeats", type=int, default=5 if gpu else 2)
    parser.add_argument("--precision", choices=("fp32", "bf16"), default="bf16" if gpu else "fp32")
    parser.add_argument("--peak-tflops", type=float, default=989.0, help="the device's (default: an H100 SXM in bf16)")
    parser.add_argument("--tiny", action="store_true", help="a narrow model, to try the script itself")
    bench = Bench(parser.parse_args())
    show("set-up", device=bench.device, threads=torch.get_num_threads(), **vars(bench.args))
    bench.sampling()
    bench.finetuning()
