"""Every speed and memory benchmark, each in a process of its own. It takes about 25 minutes on two cores."""

import argparse
import subprocess
import sys
from pathlib import Path

from flows.environment import prepare_environment

PARTS = ("sampling", "stable_diffusion", "evaluation", "loading", "scale", "orchestration")
READ_DATA = ("sampling", "loading")

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("data", type=Path, help="the folder that holds bccd/ and nuscenes_3samples/")
parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
args = parser.parse_args()
prepare_environment()  # Its allocator settings hold only in a new process, and serve the baselines too.
for part in args.only:
    print(f"\n# {part}", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{part}", *[args.data] * (part in READ_DATA)], check=True)
