"""The `gpu` preset's own stages on a GPU, at full size with random weights: images a second, and memory.

The data is a few 1600×900 nuScenes frames, many times over.
"""

import argparse
import gc
import time
from collections import defaultdict
from pathlib import Path
from unittest.mock import patch

import torch

from benchmarks.blanks import write_base, write_resnet50
from benchmarks.measure import show
from benchmarks.stages import FINETUNE, SPLIT, change, run, workspace
from detection.base.files import read_json, write_json
from flows.running.estimate import measure
from tasks.engine.progress import Progress, timed
from tasks.graph import Job
from tasks.planning.costs import cost
from tasks.planning.preview import preview

COPIES = {"train": 8, "val": 4}
DETECTOR = "{backbone: {weights: resnet50.safetensors}, train: {steps: 40, epochs: null, lr: 1.0e-5}}"
SETTINGS = [
    "data={path: ../data, score_duplicates: true}",
    "generator.base=base",
    "finetune={steps: 9, epochs: null}",
    "layouts={per_image: 1, enough: null}",
    "detectors=[faster_rcnn, diffusiondet]",
    f"faster_rcnn={DETECTOR}",
    f"diffusiondet={DETECTOR}",
]
JOBS = [
    Job("encode"),
    FINETUNE,
    Job("sample", None, "subset", 100, 0),
    *(
        Job(kind, name, "subset", 100, 0, 0)
        for name in ("faster_rcnn", "diffusiondet")
        for kind in ("train", "evaluate")
    ),
]


def _write_frames(frames: Path, out: Path) -> None:
    coco = read_json(frames / "boxes2d.coco.json")
    for split, copies in COPIES.items():
        (out / split).mkdir(parents=True)
        images, boxes = list[dict[str, object]](), list[dict[str, object]]()
        for image in coco["images"] * copies:
            id = len(images) + 1
            (out / split / f"{split}{id}.jpg").write_bytes((frames / image["file_name"]).read_bytes())
            images.append(image | {"id": id, "file_name": f"{split}{id}.jpg"})
            boxes += [box | {"image_id": id} for box in coco["annotations"] if box["image_id"] == image["id"]]
        numbered = [box | {"id": id} for id, box in enumerate(boxes, 1)]
        write_json(out / f"instances_{split}.json", coco | {"images": images, "annotations": numbered})


def _measure(job: Job) -> None:
    """The rate is that of the last two thirds of the stage's progress, so it leaves out loading and compiling."""
    marks = defaultdict[Progress, list[tuple[float, int]]](list)
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    with patch.object(Progress, "__call__", lambda self, done, *_: marks[self].append((time.perf_counter(), done))):
        seconds, summary = timed(lambda: run(job))
    longest = max(marks.values(), key=len)
    (began, first), (ended, last) = longest[len(longest) // 3], longest[-1]
    rate = (last - first) * summary.get("batch", 1) / (ended - began)
    show(job.slug, images_per_second=rate, seconds=seconds, peak_gb=torch.cuda.max_memory_allocated() / 1e9)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=lambda name: Path(name).resolve())
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--memory-gb", type=float, help="let torch use only this much, as on a smaller GPU")
    parser.add_argument("--estimate", action="store_true", help="also quote each stage, as `status --estimate` does")
    args = parser.parse_args()
    if args.memory_gb:
        torch.cuda.set_per_process_memory_fraction(args.memory_gb * 1e9 / torch.cuda.mem_get_info()[1])
    with workspace(preset="gpu"):
        _write_frames(args.data / "nuscenes_3samples", Path("../data"))
        with torch.device("cuda"):
            write_base(args.data / "sd15_config", Path("base"))
        write_resnet50(Path("resnet50.safetensors"))
        params = change(*SETTINGS, *args.set)
        run(Job("ingest"), SPLIT)
        for job in JOBS:
            _measure(job)
        if args.estimate:
            data = preview(params, Path.cwd(), Path("trial"), True, lambda _: 100)
            speeds = measure(JOBS, params, data, Path.cwd())
            show("estimated seconds", **{job.slug: cost(job, params, data.sizes, speeds).seconds for job in JOBS})


if __name__ == "__main__":
    main()
