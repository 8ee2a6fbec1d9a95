"""The environment that the command and everything it starts run in."""

import io
import os
import sys
import sysconfig

NO_USAGE_REPORTS = {
    "DO_NOT_TRACK": "1",
    "DVC_NO_ANALYTICS": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "USE_HUB_KERNELS": "0",  # Nor is code ever downloaded.
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
}
DEFAULTS = {
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "HF_HUB_VERBOSITY": "error",
    "TRANSFORMERS_VERBOSITY": "error",
    "DIFFUSERS_VERBOSITY": "error",
    "TOKENIZERS_PARALLELISM": "false",
    # Without these, glibc returns every large tensor to the kernel, which then has to zero it again.
    "MALLOC_MMAP_THRESHOLD_": str(2**28),
    "MALLOC_TRIM_THRESHOLD_": str(2**34),
}
END_WITH_STDIN = "GEODIFFUSION_END_WITH_STDIN"
"""Set for a stage whose standard input is a pipe from the flow, and closes however the flow ends."""
OUTCOME = "GEODIFFUSION_OUTCOME"
"""The file in which a stage tells the flow how it ended."""


def prepare_environment() -> None:
    """Call this before Prefect, DVC or Hugging Face is imported."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    os.environ.update({**DEFAULTS, **os.environ, **NO_USAGE_REPORTS})
    # A scheduler's PATH lacks this environment, and stages start by the console script.
    folders = [sysconfig.get_path("scripts"), *os.environ.get("PATH", os.defpath).split(os.pathsep)]
    os.environ["PATH"] = os.pathsep.join(dict.fromkeys(folders))
