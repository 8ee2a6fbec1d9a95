"""Which device a model runs on, and in which precision. Only the functions that need torch import it."""

import os
import warnings
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from detection.base.errors import InputError

if TYPE_CHECKING:
    import torch

DEVICE_FILES = Path("/dev")


def gpu_is_present() -> bool:
    """Whether this process has been given an NVIDIA GPU, whether or not torch can use it."""
    named = os.environ.get("CUDA_VISIBLE_DEVICES")
    return named.strip() not in ("", "-1") if named is not None else any(DEVICE_FILES.glob("nvidia[0-9]*"))


@cache
def _gpu_problem() -> str:
    """A GPU that is too old for torch's kernels still counts as available, so one is run."""
    import torch

    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        try:
            torch.ones(1, device="cuda").add(1).item()
        except (RuntimeError, AssertionError) as error:
            return str(said[0].message if said else error).strip().splitlines()[0].split(". ")[0].rstrip(".")
    return ""


def usable_device(asked: str = "auto", setting: str = "runtime.device") -> "torch.device":
    """`auto` never falls back from a GPU that is there: a run planned for hours would take months."""
    import torch

    if asked == "cpu" or (asked == "auto" and not gpu_is_present() and not torch.cuda.is_available()):
        return torch.device("cpu")
    if not (problem := _gpu_problem()):
        return torch.device("cuda")
    if not (gpu_is_present() or torch.cuda.is_available()):
        raise InputError(f"{setting} is cuda, but this machine shows no GPU")
    release = torch.__version__.partition("+")[0]
    raise InputError(
        f"torch {torch.__version__} cannot use this machine's GPU ({problem}). The usual build, {release}+cu130, needs "
        f"driver 580 or later, and a GPU from Turing (sm_75) on. For an older driver or GPU, install "
        f"torch=={release}+cu126 and its torchvision from PyTorch's own index. To use the CPU, set {setting} to cpu"
    )


def precision_on(device: "torch.device", asked: str = "auto") -> str:
    """Emulated bf16 is far slower than fp32, so `auto` asks whether the hardware has it."""
    import torch

    if asked != "auto":
        return asked
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp32"
    capabilities = torch.cpu.get_capabilities()
    return "bf16" if capabilities.get("avx512_bf16") or capabilities.get("amx_bf16") else "fp32"


def dtype_of(precision: str) -> "torch.dtype":
    import torch

    return {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}[precision]
