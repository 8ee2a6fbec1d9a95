"""Whole experiments in this process: the papers' presets scaled down, and data that must be found to hurt."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
from commands import change, rows, run_here
from samples import square, write_coco

from detection.base.errors import InputError
from detection.base.files import read_json, write_json
from detection.data.shards import Shards, shard_path, write_shard
from flows.messages import closing_words
from flows.workspace.home import create
from geodiffusion.sampler import generate
from tasks.engine.digests import folder_digest
from tasks.engine.execute import execute
from tasks.engine.scratch import clear_scratch
from tasks.engine.stamps import write_stamps
from tasks.graph import Job, jobs
from tasks.params import load_params

pytestmark = pytest.mark.slow
BACKBONE = "{name: resnet18, weights: timm/resnet18.a1_in1k, stages: 2, width: 16}"
SMALL = f"{{size: [64, 40], backbone: {BACKBONE}, proposals: 16, train: {{epochs: 1, batch: 3}}}}"
SCALED_DOWN = [
    *(f"{section}={SMALL}" for section in ("faster_rcnn", "diffusiondet")),
    f"judge={SMALL.replace('batch: 3', 'batch: 12')}",
    *(f"{section}={{rois: 16, head_width: 16}}" for section in ("faster_rcnn", "judge")),
    "diffusiondet={stages: 1, feedforward_width: 16, dynamic_width: 4}",
    "evaluate.diffusiondet.boxes=16",
    "budgets=[25]",
    "arms=[real, full]",
    "finetune={epochs: 1, batch: 12}",
    "generator={size: [64, 48], grid: [8, 8]}",
    "sampler.steps=2",
    "check.features=null",
    "fidelity={images: 4, inception: null, dinov2: null}",
    "runtime={device: cpu, precision: fp32, workers: 0, device_batch: 12}",
]


def run(preset, data, folder, monkeypatch, *settings, after=lambda job: None):
    create(folder, preset, data)
    monkeypatch.chdir(folder)
    change(folder, *settings)
    write_stamps(params := load_params(folder), folder)
    for job in list(jobs(params).values())[1:]:
        execute(job, folder)
        after(job)
    return Path("artifacts/report/index.html").read_text()


def test_the_planned_recipe_for_stable_diffusion_on_small_data(stable_diffusion, tmp_path, monkeypatch):
    for split, count in (("train", 16), ("val", 4)):
        write_coco(tmp_path / "data", split, [square(f"{split}{at}", [count, at]) for at in range(count)])
    recipe = [
        f"generator={{base: {stable_diffusion}, conditioning: tokens+canvas+exemplars}}",
        "finetune={object_crops: 0.5, batch: 2}",
        "layouts={real_backgrounds: 1.0, aim: true, per_image: 2, words: [in fog]}",
        "sampler.variation=0.3",
        "audit.by=[diffusiondet]",
        "detectors=[diffusiondet]",
        "diffusiondet={keep_aspect: true, crop_size: [32, 32]}",
        "arms=[real, subset]",
        "seeds=[0]",
    ]
    page = run("gpu", tmp_path / "data", tmp_path / "w", monkeypatch, *SCALED_DOWN, *recipe)
    made = Shards(Path("artifacts/subset/data/25-0/shards"), "train").records
    assert made and all(record.prompt.endswith("in fog") and 0.5 < record.real_share < 1 for record in made)
    assert "pixels are copied from real images" in page and "Label audit" in page


def test_nuimages_with_a_released_generator(released, tmp_path, monkeypatch):
    from detection.data.streets.tables import render_nuimages

    render_nuimages(tmp_path / "data", 32)
    settings = [*SCALED_DOWN, f"generator.released={released}"]
    page = run("nuimages", tmp_path / "data", tmp_path / "w", monkeypatch, *settings)
    assert [(row["arm"], row["steps"], row["batch"]) for row in rows(Path(), "results.csv")[1:3]] == [
        ("real", "2", "3"),
        ("full", "2", "6"),
    ]
    assert all(text in page for text in ("generator saw all the data", "paper’s rule applies", "(paper: 33.3)"))
    assert read_json(Path("artifacts/full/data/25-0/shards/summary.json"))["sampler"]["steps"] == 3
    assert read_json(Path("artifacts/real/detector/faster_rcnn-25-0-0/detector.json"))["mmdet"]["type"] == "FasterRCNN"


def test_nuscenes_on_real_frames(real_data, stable_diffusion, tmp_path, monkeypatch):
    settings = [
        *SCALED_DOWN,
        f"generator.base={stable_diffusion}",
        "detectors=[faster_rcnn]",
        "budgets=[100]",
    ]
    page = run("nuscenes", real_data / "nuscenes_3samples", tmp_path / "w", monkeypatch, *settings)
    made = Shards(Path("artifacts/full/data/100-0/shards"), "train").records
    assert all(record.prompt.startswith("A sunny daytime image of") for record in made)
    assert any(box.corners_3d for record in made for box in record.boxes) and "back left" in page
    change(Path(), "layouts.restage.night=0.5")
    with pytest.raises(InputError, match="the generator saw no night image"):
        execute(Job("sample", None, "full", 100, 0), Path.cwd())


def test_coco_on_real_images(real_data, stable_diffusion, tmp_path, monkeypatch):
    run(
        "coco", real_data / "coco_tiny", tmp_path / "w", monkeypatch, *SCALED_DOWN, f"generator.base={stable_diffusion}"
    )
    assert len(rows(Path(), "classes.csv")) == 4 * 80
    scores = read_json(Path("artifacts/full/fidelity/0/summary.json"))
    assert scores["images"] == 4 and scores["dropped"]["layouts with too few or too many boxes"] > 20


def test_lvis_in_its_v1_form(stable_diffusion, tmp_path, monkeypatch):
    for split, count in (("train", 16), ("val", 4)):
        path = write_coco(
            tmp_path / "data", split, [square(f"{split}{i}", [count, i]) for i in range(count)], ["red", "blue", "owl"]
        )
        data = json.loads(path.read_text())
        for image in data["images"]:
            image.update(
                coco_url=f"http://localhost/{split}/{image.pop('file_name')}",
                neg_category_ids=[2],
                not_exhaustive_category_ids=[],
            )
        for category, frequency in zip(data["categories"], "frc", strict=True):
            category["frequency"] = frequency
        path.unlink()
        path.with_name(f"lvis_v1_{split}.json").write_text(json.dumps(data))
    page = run(
        "lvis", tmp_path / "data", tmp_path / "w", monkeypatch, *SCALED_DOWN, f"generator.base={stable_diffusion}"
    )
    result = rows(Path(), "results.csv")[0]
    assert (
        (result["protocol"], result["AP_common"]) == ("lvis", "n/a")
        and float(result["AP_rare"]) >= 0
        and "LVIS mAP" in page
    )


def test_synthetic_images_with_shuffled_labels_hurt(tmp_path, monkeypatch):
    def shuffle_labels(job):
        if job.kind == "sample":
            shards = Shards(job.output, "train")
            others = [*shards.records[1:], shards.records[0]]
            wrong = [
                (replace(r, boxes=o.boxes), shards.image(at))
                for at, (r, o) in enumerate(zip(shards.records, others, strict=True))
            ]
            write_shard(shard_path(job.output, "train", 0), shards.header, wrong)
            for path in (job.output / "summary.json", job.record):  # Or the edit would count as damage.
                write_json(path, read_json(path) | {"digest": folder_digest(job.output), "summary_digest": None})

    for split, count in (("train", 32), ("val", 24)):
        write_coco(tmp_path / "data", split, [square(f"{split}{i}", [count, i]) for i in range(count)])
    settings = [
        "detectors=[faster_rcnn]",
        "seeds=[0,1,2]",
        "budgets=[100]",
        "finetune.steps=80",
        "mix.share=0.9",
        "fidelity.images=2",
    ]
    page = run(
        "smoke",
        tmp_path / "data",
        tmp_path / "w",
        monkeypatch,
        *settings,
        "faster_rcnn.train={steps: 80, lr: 3.0e-3, warmup: 10}",
        after=shuffle_labels,
    )
    [verdict] = rows(Path(), "verdicts.csv")
    assert verdict["verdict"] == "hurts" and float(verdict["high"]) < 0
    assert "<h1>Synthetic data hurts Faster R-CNN" in page


def test_an_mmdet_config_is_reported_as_what_it_is(dataset, tmp_path, monkeypatch):
    for split, count in (("train", 4), ("val", 2)):
        write_coco(dataset, split, [square(f"{split}{i}", [count, i]) for i in range(count)])
    model = "faster_rcnn={mmdet: retinanet/retinanet_r18_fpn_1x_coco.py, train: {steps: 1, batch: 1}}"
    page = run("smoke", dataset, tmp_path / "w", monkeypatch, model, "arms=[real,repeat]", "detectors=[faster_rcnn]")
    assert "helps RetinaNet" in page and "Faster R-CNN" not in page
    assert "faster_rcnn" not in closing_words(read_json(Path("artifacts/report/summary.json")))


def test_variants_share_a_generator_and_auto_takes_a_shortcut_only_if_fidelity_holds(tmp_path, monkeypatch):
    for split, count in (("train", 32), ("val", 4)):
        write_coco(tmp_path / "data", split, [square(f"{split}{i}", [count, i]) for i in range(count)])
    create(folder := tmp_path / "w", "smoke", tmp_path / "data")
    settings = ["detectors=[faster_rcnn]", "budgets=[100]", "generator.scratch.widths=[32, 32]", "finetune.steps=150"]
    settings += ["faster_rcnn.train={steps: 80, lr: 3.0e-3, warmup: 10}", "arms=[real, subset, subset_auto]"]
    change(folder, *settings, "variants.subset_auto.sampler={steps: 10, fast: auto}")
    monkeypatch.setattr("tasks.stages.shortcuts.ALLOWED_LOSS", {"fidelity": 10, "small": 20})
    run_here(folder, "sample_subset_auto@100-0")
    monkeypatch.chdir(folder)
    shortcuts, sample = (
        Job("shortcuts", "faster_rcnn", "subset_auto", 100, 0, 0),
        Job("sample", None, "subset_auto", 100, 0),
    )
    assert read_json(sample.generator.record)["same_as"] == "finetune-subset-100-0"
    choice = read_json(shortcuts.output / "summary.json")
    assert choice["tried"][0]["fidelity"] > 10 and choice["chosen"]["speed_up"] >= 1.5
    assert read_json(sample.output / "summary.json")["sampler"] == choice["chosen"]["sampler"]
    assert read_json(replace(sample, arm="subset").output / "summary.json")["sampler"]["steps"] == 2

    def ruined(generator, layouts, sampler, backgrounds):
        return [image * (sampler.work > 15) for image in generate(generator, layouts, sampler, backgrounds)]

    monkeypatch.setattr("tasks.training.sampling.generate", ruined)
    clear_scratch(folder, shortcuts)
    execute(shortcuts, folder)
    choice = read_json(shortcuts.output / "summary.json")
    assert choice["chosen"]["speed_up"] == 1 and len(choice["tried"]) > 2
