"""Whole commands against the same commands of release 0.1.0, which is taken from git's history."""

import argparse
import compileall
import csv
import io
import itertools
import os
import resource
import subprocess
import tarfile
import tempfile
from pathlib import Path
from statistics import fmean, median

import numpy as np
from PIL import ExifTags, Image

from benchmarks.measure import goal, show, speed_goal
from detection.base.files import write_json
from flows.environment import prepare_environment
from tasks.engine.progress import timed

RELEASE = "cd08ef3"
CHECKOUT = Path(__file__).parents[1]
PACKAGES = ("flows", "tasks", "geodiffusion", "detection")
SIDES = ("released", "now")


class Bench:
    def __init__(self, root: Path) -> None:
        self.root = root
        archive = subprocess.check_output(["git", "archive", RELEASE], cwd=CHECKOUT)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(root / "code", filter="data")
        for code, package in itertools.product((root / "code", CHECKOUT), PACKAGES):
            compileall.compile_dir(code / package, quiet=1)  # As pip does when it installs them.

    def call(self, side: str, *words: str | Path, folder: str = ".") -> float:
        """The command's seconds."""
        environment = os.environ | {"PYTHONPATH": str(self.root / "code" if side == "released" else CHECKOUT)}
        options = {"cwd": self.root / folder, "env": environment, "check": True, "stdout": subprocess.DEVNULL}
        return timed(lambda: subprocess.run(["geodiffusion", *words], **options))[0]  # type: ignore[call-overload]

    def experiment(self, preset: str, *data: str | Path) -> tuple[list[float], list[float]]:
        """Each side's seconds and mean mAP, with the settings that the release writes."""
        seconds = []
        scores = []
        for side in SIDES:
            folder = f"{preset}-{side}"
            self.call("released", "init", folder, "--preset", preset, *data)
            if side == "now":
                self.call(side, "upgrade", folder=folder)
            seconds.append(self.call(side, "run", folder=folder))
            with (self.root / folder / "artifacts/report/results.csv").open() as file:
                scores.append(fmean(float(row["mAP"]) for row in csv.DictReader(file)))
        show(f"run, {preset}", seconds=seconds, mAP=scores)
        return seconds, scores

    def on_one_image(self) -> None:
        made = self.root / "smoke-released/artifacts"
        write_json(self.root / "layout.json", {"bbox": [["car", 0.3, 0.4, 0.6, 0.8]]})
        commands = {
            "generate": (made / "subset/generator/50-0", "layout.json"),
            "detect": (made / "real/detector/faster_rcnn-50-0-0", "generate-now-0/images"),
        }
        for name, given in commands.items():
            rounds = [[self.call(side, name, *given, f"{name}-{side}-{at}") for side in SIDES] for at in range(3)]
            before, now = map(median, zip(*rounds, strict=True))
            speed_goal(f"`{name}` on one image", f"0.1.0: {before:.1f} s", 2, before / now)

    def phone_photos(self, photos: Path) -> None:
        """Seven photos of 12 million pixels that lie on their sides. Noise stands in for a sensor's."""
        (folder := self.root / "phone").mkdir()
        (folder / "classes.txt").write_text("thing")
        (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
        rng = np.random.default_rng(0)
        for at, path in enumerate(sorted(photos.rglob("*.jpg"))[::50][:7]):
            pixels = np.array(Image.open(path).convert("RGB").resize((4032, 3024))) + rng.normal(0, 4, (3024, 4032, 1))
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / f"photo{at}.jpg", quality=92, exif=exif)
            (folder / f"photo{at}.txt").write_text("0 0.5 0.5 0.2 0.2")
        used = []
        for side in SIDES:
            start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            self.call(side, "ingest", folder, f"phone-{side}")
            used.append(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start)
        stored, source = (
            sum(path.stat().st_size for path in each.iterdir()) for each in (self.root / "phone-now", folder)
        )
        found = f"{used[0] / used[1]:.1f}×, at {stored / source:.2f}× the size"
        is_met = used[0] >= 5 * used[1] and stored <= 1.2 * source
        goal(
            "`ingest` of seven rotated phone photos",
            f"0.1.0: {used[0]:.0f} CPU-seconds",
            "5×, at 1.2× the size",
            found,
            is_met,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--quick", action="store_true", help="leave out the experiment on BCCD")
    args = parser.parse_args()
    prepare_environment()
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(Path(scratch))
        (before, now), _ = bench.experiment("smoke")
        speed_goal("`run` of `smoke`", f"0.1.0: {before:.0f} s", 2, before / now)
        bench.on_one_image()
        bench.phone_photos(args.data / "bccd")
        if not args.quick:
            (before, now), (old, new) = bench.experiment("cpu", "--data", args.data.resolve() / "bccd")
            also = f", with mean mAP {new - old:+.1f}"
            speed_goal(
                "The released `cpu` settings on BCCD", f"0.1.0: {before:.0f} s", 2, before / now, also, new > old - 1
            )
