import subprocess
import sys
from pathlib import Path

ABSENT = [
    "pydantic",
    "pyarrow",
    "torchvision",
    "prefect",
    "dvc",
    "peft",
    "timm",
    "ruamel",
    "hotcoco",
    "scipy",
    "sklearn",
]


def test_the_gpu_benchmark_runs_with_only_torch_and_hugging_faces_libraries():
    hide = f"import runpy, sys; sys.modules.update(dict.fromkeys({ABSENT}))"
    script = f"{hide}; runpy.run_module('benchmarks.stable_diffusion', run_name='__main__')"
    words = [sys.executable, "-c", script, "--tiny", "--size", "64", "64", "--repeats", "1"]
    done = subprocess.run(words, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.stdout.count('"ratio"') == 6, done.stderr
