"""Sketches of what every stage makes, recorded with the declared versions that made it.

`make outputs` records them again. It refuses if an output has changed and no version above it has.

A sketch keeps whole numbers and text exactly. Of floats it keeps a few sums, which are compared with a tolerance,
because CPUs round differently.
"""

import contextlib
import csv
import hashlib
import json
import shutil
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file
from samples import square, write_coco
from tiny_base import write_detector, write_stable_diffusion

from detection.base.files import read_json
from detection.data.images import decode
from detection.data.shards import Shards, splits_in
from detection.evaluation.detections import read_detections
from flows.workspace.params_file import parse_setting, with_changes
from flows.workspace.presets import preset_text
from tasks.arms import ARMS
from tasks.engine.execute import execute
from tasks.engine.stamps import write_stamps
from tasks.graph import GATHERS, VERSIONS, jobs
from tasks.params import load_params

RECORDED = Path(__file__).with_name("outputs.json")
TRAIN = '[python, ../trainer.py, train, "{data}", "{model}", "{seed}", "{steps}"]'
PREDICT = '[python, ../trainer.py, predict, "{model}", "{images}", "{out}"]'
SHARED = [
    "data.path=../data",
    "finetune.steps=3",
    "fidelity={images: 2, moved: false}",
    *(f"{name}.train.steps=2" for name in ("faster_rcnn", "diffusiondet", "judge")),
    "mix.share=0.5",
    # With few proposals and all of them in the loss, a tie that rounding breaks another way changes next to nothing.
    *(f"{name}={{proposals: 8, rois: 256}}" for name in ("faster_rcnn", "judge")),
]
EXPERIMENTS = {
    "small": [
        f"arms=[{', '.join(ARMS)}]",
        "layouts={real_backgrounds: 0.5, rearrange: 0.5, placing: {added: 1}, keep_aspect: true}",
        "faster_rcnn={size: [96, 96], keep_aspect: true, crop_size: [64, 48], tile_size: [64, 96], shared_boxes: true}",
        "faster_rcnn.backbone.lr_factor=0.5",
        "trial=true",
    ],
    "exemplars": [
        "generator={conditioning: tokens+canvas+exemplars, window: [32, 32], grid: [16, 16]}",
        "layouts={real_backgrounds: 0.7, placing: {added: 1}, aim: true, images_of: {red: 1}}",
        "check={features: facebook/dinov2-small, objects: 16, stop: false}",
        "detectors=[faster_rcnn]",
    ],
    "outside": [
        "sources.more={path: ../more}",
        "arms=[more]",
        "data.path=../tested",
        "mix.share=[0.5, 0.25]",
        "evaluate.split=test",
        "models.detr={kind: transformers, model: ../detr}",
        f"models.mine={{kind: command, format: yolo, train: {TRAIN}, predict: {PREDICT}}}",
        "detectors=[detr, mine]",
    ],
    "stable diffusion": [
        "generator={base: ../base, conditioning: tokens}",
        "finetune.optimizer=adamw",
        "sampler={name: plms, fast: auto}",
        "faster_rcnn.mmdet=faster_rcnn",
        "detectors=[faster_rcnn]",
        "rule=paper",
        "audit={by: [faster_rcnn], seen: 1.0, sure: 1.0}",
    ],
}
SCORING = ("evaluate", "choose", "fidelity", "quality", "trial", "check")
ROUNDED = ("digest", "generator", "problem", "generator_seconds", "generator_hours", "caveats", "sentence")
"""Values that follow from exact bytes, or from the clock."""


class Sketch:
    def __init__(self, slack):
        self._slack = slack
        self._exact = hashlib.sha256()
        self.floats = {}

    def exact(self, value):
        self._exact.update(repr(value).encode())

    def about(self, name, values, tolerance):
        """Their mean, and their mean against a fixed wave, which shows a change of order."""
        values = np.ravel(values).astype(float)
        means = [values.mean(), (values * np.cos(np.arange(len(values)))).mean()] if len(values) else [0, 0]
        self.floats[name] = [*(float(f"{mean:.7g}") for mean in means), tolerance * self._slack]

    def data(self, name, value, tolerance):
        floats = []

        def walk(node):
            if isinstance(node, dict):
                return {key: walk(inner) for key, inner in sorted(node.items()) if key not in ROUNDED}
            if isinstance(node, list | tuple):
                return list(map(walk, node))
            return floats.append(node) if isinstance(node, float) else node

        self.exact(walk(value))
        if floats:
            self.about(name, floats, tolerance)

    def as_data(self):
        return {"exact": self._exact.hexdigest()[:16], "floats": self.floats}


def sketch(job):
    # A generated pixel may round to the next grey level, which shows in all that is made from it.
    made, folder = Sketch(slack=20 if "finetune" in lineage(job) and job.kind != "finetune" else 1), job.output
    for path in sorted(path for path in folder.rglob("*") if path.is_file()):
        made.exact(name := path.relative_to(folder).as_posix())
        if job.kind in GATHERS:  # Their numbers are the other stages', so only their form is their own.
            made.exact(path.read_text().partition("\n")[0] if path.suffix == ".csv" else None)
        elif path.name == "loss.csv":
            made.about(name, [float(row["loss"]) for row in csv.DictReader(path.open())], 2e-4)
        elif path.suffix == ".safetensors":
            tensors = dict(sorted(load_file(path).items()))
            made.exact({key: value.shape for key, value in tensors.items()})
            made.about(name, [np.abs(value.astype(float)).mean() for value in tensors.values()], 2e-5)
        elif path.name.startswith("detections"):
            found = read_detections(path)
            made.about(name, [each.scores[:3].mean() for each in found], 2e-3)
            made.about(f"{name} boxes", [each.xyxy[:20].mean(0) for each in found], 1.0)
        elif path.name in ("summary.json", "ids.json", "detector.json", "generator.json", "doubts.json"):
            made.data(name, read_json(path), 0.05 if job.kind in SCORING else 1e-6)
        elif splits := splits_in(path):
            shards = Shards(path, splits[0])
            made.data(name, [asdict(record) for record in shards.records], 1e-6)
            made.about(f"{name} pixels", [decode(image, (8, 6)) for image in shards.images()], 0.01)
    return made.as_data()


def lineage(job):
    """The versions of the job, and of all that it was made from."""
    makers = filter(None, map(job.upstream, job.stage.reads))
    return {name: version for maker in makers for name, version in lineage(maker).items()} | job.versions(
        load_params(Path())
    )


def current(root):
    for split, count in (("train", 8), ("val", 3)):
        write_coco(root / "data", split, [square(f"{split}{at}", [count, at]) for at in range(count)])
    shutil.copytree(root / "data", root / "tested")
    write_coco(root / "tested", "test", [square(f"test{at}", [2, at]) for at in range(2)])
    write_coco(root / "more", "train", [square(f"more{at}", [4, at]) for at in range(4)])
    write_detector("detr", root / "detr")
    shutil.copyfile(Path(__file__).with_name("colour_trainer.py"), root / "trainer.py")
    (root / "base").mkdir()
    write_stable_diffusion(root / "base")
    found = {}
    for experiment, settings in EXPERIMENTS.items():
        (folder := root / experiment).mkdir()
        (folder / "params.yaml").write_text(
            with_changes(preset_text("smoke"), list(map(parse_setting, SHARED + settings)))
        )
        with contextlib.chdir(folder):
            write_stamps(params := load_params(folder), folder)
            for name, job in list(jobs(params).items())[1:]:
                execute(job, folder)
                audited = {"audit": VERSIONS["audit"]} if params.audit.by and job.kind in ("train", "evaluate") else {}
                audited |= {"aim": VERSIONS["aim"]} if params.layouts.aim and "sample" in lineage(job) else {}
                found[f"{experiment}: {name}"] = {"versions": lineage(job) | audited, **sketch(job)}
    return found


def changed_parts(then, now):
    parts = ["its files, labels or counts"] * (then["exact"] != now["exact"])
    for name, (*means, tolerance) in now["floats"].items():
        before = then["floats"].get(name, [np.inf] * 3)[:2]
        parts += [name] * (not np.allclose(means, before, rtol=0, atol=tolerance))
    return parts


def forgotten_versions(recorded, found):
    return [
        f"{name} changed in {', '.join(parts)}, but none of {', '.join(now['versions'])} has a new version"
        for name, now in found.items()
        if name in recorded and recorded[name]["versions"] == now["versions"]
        if (parts := changed_parts(recorded[name], now))
    ]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sketches = current(Path(scratch))
    if problems := forgotten_versions(read_json(RECORDED) if RECORDED.exists() else {}, sketches):
        sys.exit("\n".join(problems))
    RECORDED.write_text("{\n" + ",\n".join(f"{json.dumps(k)}: {json.dumps(v)}" for k, v in sketches.items()) + "\n}\n")
