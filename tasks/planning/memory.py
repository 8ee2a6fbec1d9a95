"""The GPU memory that fine-tuning Stable Diffusion needs, which is the most that any stage does.

It is calculated from the counts of weights, and from the activations that `python -m benchmarks.activations` counts.
"""

import math
from dataclasses import dataclass, fields, replace

from tasks.engine.runtime import CONTEXT_GB
from tasks.graph import Job
from tasks.params import Params
from tasks.planning.draft import Draft

GB = 2**30
WEIGHTS = 983e6
"""Of Stable Diffusion 1.5's U-Net and text encoder."""
VAE_WEIGHTS = 84e6
TOKEN_WIDTH = 768
ACTIVATIONS = {False: 4.6, True: 0.9}
"""GB for a million pixels in half precision, without gradient checkpointing and with it."""
ENCODING = 2.0
"""With exemplars, the VAE runs in every step, and takes this much for a million pixels."""
HEADROOM = 1.1
"""For the allocator's gaps."""
ASSUMED_GB = 40
LORA_RATE = 2e-4


@dataclass(frozen=True)
class Fit:
    tune: str
    checkpointing: bool
    device_batch: int


def finetuning_gb(params: Params, fit: Fit) -> float:
    generator = params.generator
    tokens = math.prod(generator.grid) * TOKEN_WIDTH
    tuned = tokens + WEIGHTS * (fit.tune == "all")
    copies = 3 + bool(params.finetune.ema) + (params.runtime.processes > 1)  # A gradient, and Adam's two moments.
    held = 4 * (WEIGHTS + VAE_WEIGHTS + tokens + copies * tuned) + 2 * WEIGHTS  # Autocast keeps a half-precision copy.
    each = max(ACTIVATIONS[fit.checkpointing], ENCODING * generator.has_exemplars)
    each *= math.prod(generator.frame) / 1e6 * (2 if params.runtime.precision == "fp32" else 1)
    return HEADROOM * (held / GB + each * min(fit.device_batch, params.finetune.batch)) + CONTEXT_GB


def fitted_to_memory(draft: Draft, gb: float) -> Draft:
    """Of what fits, tuning every weight comes first, and then speed. Keys that the user has set stay."""
    params = draft.params
    if not (params.generates and params.generator.base and not params.generator.released):
        return draft
    keys = ("finetune.tune", "runtime.gradient_checkpointing", "runtime.device_batch")
    speeds = [*((False, batch) for batch in (16, 8, 4, 2)), *((True, batch) for batch in (16, 8, 4, 2, 1))]
    yours = {field.name: draft[key] for field, key in zip(fields(Fit), keys, strict=True) if key in draft.yours}
    options = [replace(Fit(tune, *speed), **yours) for tune in ("all", "lora") for speed in speeds]
    fit = next((each for each in options if finetuning_gb(params, each) <= gb), options[-1])
    needed = finetuning_gb(params, fit)
    why = f"fine-tuning then needs about {needed:.0f} of {gb:.0f} GB" + ", which is too little" * (needed > gb)
    for key, value in zip(keys, (fit.tune, fit.checkpointing, fit.device_batch), strict=True):
        draft = draft.choose(key, value, why)
    if fit.tune == "lora" and "finetune.tune" not in draft.yours:
        draft = draft.choose("finetune.lr", LORA_RATE, "LoRA needs a higher rate")
    return draft


def no_room(job: Job, params: Params) -> str:
    """What to say when a stage runs out of memory even with one image at a time."""
    opening = f"{job.kind} does not fit in the GPU's free memory, even with one image at a time"
    if job.kind != "finetune" or not params.generator.base:
        return f"{opening}: free the GPU, or use a smaller size"
    least = {tune: finetuning_gb(params, Fit(tune, True, 1)) for tune in ("all", "lora")}
    return (
        f"{opening}. With runtime.gradient_checkpointing, Stable Diffusion 1.5 needs about {least['all']:.0f} GB for "
        f"finetune.tune: all, and {least['lora']:.0f} GB for lora. Set those, or let `geodiffusion plan` fit this GPU"
    )
