"""Time and memory at ten times the data: nuImages-size tables, and every stage."""

import contextlib
import importlib
import json
import os
import sys
import tempfile
import time
import traceback
from pathlib import Path

from benchmarks.blanks import write_photos
from benchmarks.measure import goal, measured, show
from benchmarks.stages import workspace
from detection.base.files import write_json
from detection.data.streets.tables import render_nuimages, token_of
from tasks.engine.digests import module_of
from tasks.engine.execute import execute
from tasks.engine.stamps import write_stamps
from tasks.graph import Job, jobs

IMAGES = 4000
KEY_FRAMES, BOXES, SWEEPS = 67_000, 550_000, 12


def _write_tables(root: Path, frames: int) -> None:
    """Drawn tables, grown by copying their first rows. The images are small, so that the tables are what is timed."""
    render_nuimages(root, 8)
    tables = {
        name: json.loads((root / f"v1.0-train/{name}.json").read_text())[0]
        for name in ("sample", "sample_data", "object_ann")
    }
    frame, mask = tables["sample_data"], {"size": [900, 1600], "counts": "x" * 400}
    car = {**tables["object_ann"], "category_token": token_of("vehicle.car"), "mask": mask}
    rows: dict[str, list[dict[str, object]]] = {name: [] for name in tables}
    for at in range(frames):
        name = frame["filename"].replace(".jpg", f"{at}.jpg")
        (root / name).write_bytes((root / frame["filename"]).read_bytes())
        rows["sample"].append(
            {**tables["sample"], "token": token_of("sample", at), "key_camera_token": token_of(at, 0)}
        )
        for sweep in range(1 + SWEEPS):
            rows["sample_data"].append(
                {**frame, "token": token_of(at, sweep), "filename": name, "is_key_frame": not sweep}
            )
    for at in range(frames * BOXES // KEY_FRAMES):
        rows["object_ann"].append({**car, "token": token_of("box", at), "sample_data_token": token_of(at % frames, 0)})
    for name, grown in rows.items():
        write_json(root / f"v1.0-train/{name}.json", grown, indent=None)


def _in_a_fork(job: Job) -> tuple[float, float]:
    """A stage's seconds and peak memory, without the imports, which would flatter the ratio."""
    began = time.perf_counter()
    if not (child := os.fork()):
        status = 1
        try:
            with contextlib.redirect_stdout(sys.stderr):
                execute(job, Path.cwd())
            status = 0
        except Exception:
            traceback.print_exc()
        finally:
            os._exit(status)
    _, status, used = os.wait4(child, 0)
    assert not status, f"{job.slug} failed"
    return time.perf_counter() - began, used.ru_maxrss * 1024 / 1e9


def _every_stage(count: int) -> dict[str, tuple[float, float]]:
    """Trainings last one epoch, and every count follows the dataset's."""
    epoch = "{steps: null, epochs: 1, batch: 16, lr: 1.0e-4}"
    settings = [
        *(f"{recipe}={epoch}" for recipe in ("finetune", "faster_rcnn.train", "judge.train")),
        "data.path=../data",
        "sources.other={path: ../other}",
        "arms=[real, subset, paste, other]",
        "detectors=[faster_rcnn]",
        "audit.by=[faster_rcnn]",
        "fidelity={images: null, moved: false}",
    ]
    with workspace(*settings, preset="smoke") as params:
        write_photos(Path("../data"), {"train": count, "val": count // 10}, (640, 360))
        write_photos(Path("../other"), {"train": count}, (640, 360), seed=1)
        write_stamps(params, Path.cwd())
        found = {}
        for job in list(jobs(params).values())[1:]:
            importlib.import_module(module_of(job.kind))
            found[job.slug] = _in_a_fork(job)
        found["inspect --html"] = measured(["geodiffusion", "inspect", Job("ingest").output, "--html", "page.html"])
        found["export"] = measured(["geodiffusion", "export", Job("ingest").output, "out", "--format", "coco"])
    return found


def _compare(name: str, small: tuple[float, float], large: tuple[float, float]) -> None:
    show(name, time_ratio=large[0] / small[0], seconds=large[0], peak_gb_at_a_tenth=small[1], peak_gb=large[1])


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        small, large = map(_every_stage, (IMAGES // 10, IMAGES))
        for name in small:
            _compare(name, small[name], large[name])
        slowest = max(small, key=lambda name: large[name][0] / small[name][0])
        ratio, more = large[slowest][0] / small[slowest][0], max(large[name][1] - small[name][1] for name in small)
        found = f"At most {ratio:.1f}× (`{slowest.split('-')[0]}`), and {more:.2f} GB more"
        goal(
            "Ten times the images, in every stage",
            f"{IMAGES // 10} images",
            "11× the time, flat memory",
            found,
            ratio <= 11 and more < 0.3,
        )
        tables = []
        for frames in (KEY_FRAMES // 10, KEY_FRAMES):
            root = Path(scratch, f"tables-{frames}")
            _write_tables(root, frames)
            tables.append(measured(["geodiffusion", "ingest", root, Path(scratch, f"shards-{frames}")]))
        _compare("nuImages-size tables", *tables)
        _compare(
            "inspect --html on them",
            *(
                measured(["geodiffusion", "inspect", f"shards-{n}", "--html", "page.html"], Path(scratch))
                for n in (KEY_FRAMES // 10, KEY_FRAMES)
            ),
        )


if __name__ == "__main__":
    main()
