"""A command on one image spends its time importing, and then tearing down. This cuts both, in its own process alone."""

import importlib
import sys
from types import ModuleType
from typing import Any

from tasks.engine.garbage import collect_seldom

UNUSED_BY_GENERATE = ("peft", "scipy", "sklearn", "pandas", "accelerate", "torchvision", "kernels", "timm")
"""diffusers and transformers import these wherever they are installed, and work without them."""
USED_BY_GENERATE = (
    "diffusers.models.unets.unet_2d_condition",
    "diffusers.models.autoencoders",
    "diffusers.schedulers.scheduling_dpmsolver_multistep",
    "transformers.models.clip.modeling_clip",
)
_is_own_process = False


def own_process() -> None:
    """Call it if nothing else will run in this process."""
    global _is_own_process
    _is_own_process = True
    collect_seldom()


def import_diffusers() -> None:
    """As if the packages that `generate` does not use were not installed, which the libraries then remember."""
    if not _is_own_process:
        return
    hidden = [name for name in UNUSED_BY_GENERATE if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    for name in USED_BY_GENERATE:
        importlib.import_module(name)
    for name in hidden:
        del sys.modules[name]


def import_torchvision() -> None:
    """It imports all of torch's compiler for one function, which only a GPU calls. That is put off until the call."""
    name = "torch._dynamo.utils"
    importlib.import_module("torch")
    if name in sys.modules or not _is_own_process:
        return

    def is_compile_supported(*given: Any) -> Any:
        return importlib.import_module(name).is_compile_supported(*given)

    sys.modules[name] = stand_in = ModuleType(name)
    vars(stand_in).update(is_compile_supported=is_compile_supported)
    try:
        importlib.import_module("torchvision")
    except ImportError:  # A release that wants more of the compiler is imported as usual, later.
        pass
    finally:
        del sys.modules[name]
