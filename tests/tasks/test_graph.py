"""Declared versions, and how little it takes to add an arm or a detector."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from outputs import RECORDED, changed_parts, current, forgotten_versions, sketch

from detection.base.files import read_json
from tasks.engine.execute import execute
from tasks.graph import VERSIONS, Job

CHECKOUT = Path(__file__).parents[2]
pytestmark = pytest.mark.slow

ARM = '''
from detection.data.settings import Count, Settings
from tasks.arms.base import Arm


class NegativeSettings(Settings):
    """The budget's images with their colours inverted."""

    images: Count = 3
    """How many."""


class Negative(Arm):
    name, version, title, settings, adds_images = "negative", 1, "negatives", NegativeSettings, True

    def make(self, context):
        from dataclasses import replace

        from PIL import Image

        from detection.data.images import decode, encode_png
        from detection.data.shards import shard_path, write_shard

        real, rows = context.real(), []
        for record, image in list(zip(real.records, real.images()))[: context.params.negative.images]:
            pixels = 255 - decode(image, (record.width, record.height))
            made = replace(record, origin="pasted", source_layout=record.id)
            rows.append((made, encode_png(Image.fromarray(pixels))))
        write_shard(shard_path(context.out, "train", 0), real.header, rows)
        return {"images": len(rows)}


ARMS = [Negative()]
'''
DETECTOR = '''
from detection.data.settings import Recipe
from detection.detectors.kind import Backbone, DetectorKind, DetectorSettings


class OneBoxSettings(DetectorSettings):
    """It finds one box in every image."""

    size: tuple[int, int] = (64, 48)
    backbone: Backbone = Backbone(name="resnet18", weights="timm/resnet18.a1_in1k", stages=2, width=4)
    train: Recipe = Recipe(steps=2, batch=2, lr=0.01)


class Kind(DetectorKind):
    name, title, version, settings = "one_box", "One box", 1, OneBoxSettings

    def build(self, settings, class_names, blueprint):
        import torch

        from detection.detectors.backbone import Pyramid
        from detection.detectors.interface import Detector

        class OneBox(Detector):
            kind = "one_box"
            body = property(lambda self: self.pyramid.body)

            def boxes(self, images):
                return self.pyramid(images)["0"].mean((2, 3)) + torch.tensor([8, 8, 40, 40])

            def loss(self, images, targets):
                return sum((box - boxes).abs().sum() for box, (boxes, _) in zip(self.boxes(images), targets)) / 100

            def predict(self, images, seeds):
                return [(box[None], torch.ones(1), torch.zeros(1).long()) for box in self.boxes(images)]

        detector = OneBox(settings, class_names)
        detector.pyramid = Pyramid(settings.backbone)
        return detector


KIND = Kind()
'''
RUN_IT = """
from pathlib import Path
from flows.running.staleness import make_plan
from flows.workspace.home import create, enter
from flows.workspace.params_file import edited
from tasks.engine.execute import execute
from tasks.engine.stamps import write_stamps

create(Path("w"), "smoke", None)
text, params = edited(Path("w/params.yaml"), [("arms", ["real", "negative"]), ("detectors", ["one_box"])])
((workspace := enter(Path("w").resolve())) / "params.yaml").write_text(text)
write_stamps(params, workspace)
for stage in make_plan(workspace, "report")[1:]:
    execute(stage.job, workspace)
"""


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    root = tmp_path_factory.mktemp("outputs")
    return root, current(root)


def test_no_output_changes_under_an_unchanged_version(made):
    recorded, found = read_json(RECORDED), made[1]
    assert forgotten_versions(recorded, found) == []
    versions = [{name: each["versions"] for name, each in side.items()} for side in (recorded, found)]
    assert versions[0] == versions[1], "Versions or stages have changed: record their outputs with `make outputs`."
    assert {name for each in found.values() for name in each["versions"]} == VERSIONS.keys() - {"stamp"}


@pytest.mark.parametrize(
    "target, change, job",
    [
        ("detection.data.budgets.budget_ids", lambda ids, *_: sorted(ids), Job("split", budget=50, draw=0)),
        ("detection.data.paste.SIZE_JITTER", 0.16, Job("paste", None, "paste", 50, 0)),
        ("geodiffusion.small.SNR_DIVISOR", 8, Job("finetune", None, "subset", 50, 0)),
        ("tasks.training.loop.lr_factor", lambda *_: 0.9, Job("train", "diffusiondet", "real", 50, 0, 0)),
        ("detection.data.views.MIN_VISIBLE", 0.9, Job("train", "faster_rcnn", "repeat", 50, 0, 0)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_planted_change_is_caught(target, change, job, made, tmp_path, monkeypatch):
    shutil.copytree(made[0], tmp_path / "copy", ignore=shutil.ignore_patterns("scratch", "stable diffusion"))
    monkeypatch.chdir(tmp_path / "copy/small")
    before = sketch(job)
    monkeypatch.setattr(target, change)
    execute(job, Path.cwd())
    assert changed_parts(before, sketch(job))


def test_an_arm_and_a_detector_each_take_one_file_and_one_line(tmp_path):
    for name in ("flows", "tasks", "geodiffusion", "detection"):
        shutil.copytree(CHECKOUT / name, tmp_path / name)
    for package, name, source in (("tasks/arms", "negative", ARM), ("detection/detectors", "one_box", DETECTOR)):
        (tmp_path / package / f"{name}.py").write_text(source)
        listing = tmp_path / package / "__init__.py"
        listing.write_text(listing.read_text().replace("MODULES = (", f'MODULES = ("{name}", '))
    subprocess.run(
        [sys.executable, "-c", RUN_IT], cwd=tmp_path, env={**os.environ, "PYTHONPATH": str(tmp_path)}, check=True
    )
    assert "whether negatives helps One box" in (tmp_path / "w/artifacts/report/index.html").read_text()
    assert "  images: 3 " in (tmp_path / "w/params.yaml").read_text()
    assert read_json(tmp_path / "w/artifacts/negative/detector/one_box-50-0-0/summary.json")["synthetic_images"] == 3
