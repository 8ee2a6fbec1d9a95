"""Every speed and memory benchmark, each in a process of its own. It takes about half an hour on two cores."""

import argparse
import subprocess
import sys
from pathlib import Path

from flows.environment import prepare_environment

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("data", type=Path, help="the folder that holds bccd/ and nuscenes_3samples/")
data = parser.parse_args().data
prepare_environment()
for words in (
    ["sampling", data],
    ["stable_diffusion"],
    ["evaluation"],
    ["loading", data],
    ["scale"],
    ["orchestration"],
):
    print(f"\n# {words[0]}", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{words[0]}", *words[1:]], check=True)
