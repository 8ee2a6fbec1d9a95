"""Speeds for planning the `gpu` preset on a machine that has no GPU.

They are rough figures for one A100 in bf16. None of them was measured by this project.
"""

import math

from detection.detectors import DETECTORS
from tasks.params import Params
from tasks.planning.costs import Cost, Speed

# Seconds for a million pixels.
DETECTOR_TRAINING = 0.08
DETECTION = 0.05
FINETUNING = 0.4
UNET_PASS = 0.05
ENCODING = 0.1
START = Cost(seconds=30)


def assumed_speeds(params: Params, ingest: Cost, start: Cost = START) -> dict[str, Speed]:
    speeds = {"ingest": Speed(ingest)}
    processes = params.runtime.processes
    for name in (*DETECTORS, "judge"):
        if detector := getattr(params, name):
            step = detector.train.batch * math.prod(detector.crop_size or detector.size) / 1e6 * DETECTOR_TRAINING
            speeds[name] = Speed(start, step / processes, Cost(math.prod(detector.size) / 1e6 * DETECTION))
    for name in params.models:
        speeds[name] = speeds.get("faster_rcnn", Speed())
    if params.generator and params.finetune and params.sampler:
        pixels = math.prod(params.generator.frame) / 1e6
        passes = params.sampler.effective().work
        step = params.finetune.batch * pixels * FINETUNING / processes
        speeds["generator"] = Speed(start, step, Cost(passes * pixels * UNET_PASS))
        speeds["whole layouts"] = speeds["generator"]
        speeds["encode"] = Speed(start, image=Cost(pixels * ENCODING))
    return speeds
