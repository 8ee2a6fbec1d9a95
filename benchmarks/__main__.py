"""Every speed goal, each in a process of its own, and then their table. It takes under an hour on two cores."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import TABLE
from flows.environment import prepare_environment

PARTS = ("released", "detector_speed", "race", "stable_diffusion", "sampling", "evaluation", "scale", "loading")
READ_DATA = ("released", "race", "sampling", "loading")

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("data", type=Path, help="the folder that holds bccd/, road_vehicles/ and nuscenes_3samples/")
parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
parser.add_argument("--yolo", metavar="PYTHON", help="of an environment with Ultralytics. Without it, there is no race")
args = parser.parse_args()
prepare_environment()  # Its allocator settings hold only in a new process, and serve the baselines too.
with tempfile.NamedTemporaryFile("r", encoding="utf-8") as table:
    os.environ[TABLE] = table.name
    for part in (part for part in args.only if part != "race" or args.yolo):
        print(f"\n# {part}", flush=True)
        words = [args.data.resolve()] * (part in READ_DATA) + [args.yolo] * (part == "race")
        subprocess.run([sys.executable, "-m", f"benchmarks.{part}", *words], check=True)
    print(f"\n| Work | Against | Target | Measured |\n|---|---|---|---|\n{table.read()}")
