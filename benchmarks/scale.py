"""Time and memory at ten times the data: nuImages-size tables, and each command that walks over images."""

import json
import os
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.measure import measured, show
from benchmarks.stages import change, run, workspace
from detection.base.files import write_json
from detection.data.streets.tables import render_nuimages, token_of
from tasks.graph import Job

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


def _write_photos(root: Path, count: int) -> None:
    """Noise, at about the 200 kB of a nuImages frame. Links stand in for copies."""
    for split, images in (("train", count), ("val", count // 10)):
        (root / split).mkdir(parents=True)
        pixels = np.random.default_rng(len(split)).integers(256, size=(480, 640, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(root / split / "0.jpg", quality=80)
        for at in range(images):
            if at:
                os.link(root / split / "0.jpg", root / split / f"{at}.jpg")
            (root / split / f"{at}.txt").write_text("0 0.5 0.5 0.2 0.2\n" * 8)
    (root / "classes.txt").write_text("thing")


def _commands(root: Path, count: int) -> dict[str, tuple[float, float]]:
    _write_photos(root / "photos", count)
    found = {
        "ingest": measured(["geodiffusion", "ingest", root / "photos", root / "shards"]),
        "inspect": measured(["geodiffusion", "inspect", root / "shards", "--html", root / "page.html"]),
        "export": measured(["geodiffusion", "export", root / "shards", root / "out", "--format", "coco"]),
    }
    with workspace(f"data.path={root / 'photos'}", preset="smoke"):
        change("faster_rcnn.train={steps: null, epochs: 1}")
        run(Job("ingest"), Job("encode"), Job("split", budget=100, draw=0), Job("finetune", None, "subset", 100, 0))
        job = ["--budget=100", "--draw=0"]
        found["sample"] = measured(["geodiffusion", "stage", "sample", "--arm=subset", *job])
        found["one epoch"] = measured(
            ["geodiffusion", "stage", "train", "--detector=faster_rcnn", "--arm=real", "--seed=0", *job]
        )
    return found


def _compare(name: str, small: tuple[float, float], large: tuple[float, float]) -> None:
    show(name, time_ratio=large[0] / small[0], seconds=large[0], peak_gb_at_a_tenth=small[1], peak_gb=large[1])


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        small, large = (_commands(Path(scratch, str(count)), count) for count in (500, 5000))
        show("5,000 images", gb=sum(path.stat().st_size for path in Path(scratch, "5000/shards").iterdir()) / 1e9)
        for name in small:
            _compare(name, small[name], large[name])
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
