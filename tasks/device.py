"""Where a stage's models run."""

import torch

from detection.data.errors import InputError
from tasks.runtime import Runtime


def device_for(runtime: Runtime) -> torch.device:
    if runtime.device == "cpu":
        return torch.device("cpu")
    if runtime.device == "cuda" and not torch.cuda.is_available():
        raise InputError("runtime.device is cuda, but torch finds no CUDA device")
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def autocast(runtime: Runtime) -> torch.autocast:
    dtype = torch.float16 if runtime.precision == "fp16" else torch.bfloat16
    return torch.autocast(device_for(runtime).type, dtype, enabled=runtime.precision != "fp32")
