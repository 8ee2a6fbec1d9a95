"""Stages run in this process, with no DVC, so that they can be stopped at chosen moments."""

import csv
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from samples import square, write_coco

from detection.data.errors import InputError
from detection.data.files import read_json
from detection.data.shards import Shards
from flows.edits import edited
from flows.workspace import PRESETS
from tasks import sampling
from tasks.execute import execute
from tasks.jobs import Job
from tasks.params import load_params
from tasks.scratch import clear_scratch
from tasks.stamp import write_stamps

SPLIT = Job("split", budget=50, draw=0)
FINETUNE, SAMPLE = (Job(kind, None, "subset", 50, 0) for kind in ("finetune", "sample"))
SUBSET = [Job("ingest"), Job("encode"), SPLIT, FINETUNE, SAMPLE]
TRAIN = [Job("train", name, arm, 50, 0, 0) for name in ("faster_rcnn", "diffusiondet") for arm in ("real", "subset")]
FULL = [Job("finetune", None, "full", None, 0), Job("sample", None, "full", 50, 0)]


def change(**changes):
    text, _ = edited(Path("params.yaml"), [(key.replace("__", "."), value) for key, value in changes.items()])
    Path("params.yaml").write_text(text)


def run(*jobs):
    write_stamps(load_params(Path()), Path.cwd())
    for job in jobs:
        execute(job, Path.cwd())
        clear_scratch(Path.cwd(), job)
    return [read_json(job.output / "summary.json")["digest"] for job in jobs]


@pytest.fixture
def data(tmp_path, monkeypatch):
    for split, count in (("train", 16), ("val", 4)):
        write_coco(tmp_path / "data", split, [square(f"{split}{i}", [count, i]) for i in range(count)])
    (tmp_path / "workspace").mkdir()
    monkeypatch.chdir(tmp_path / "workspace")
    shutil.copy(PRESETS / "smoke.yaml", "params.yaml")
    change(data__path="../data", layouts__per_shard=2)
    return tmp_path / "data"


def test_nothing_outside_the_budget_reaches_the_subset_arm(data):
    """Replace the pixels and boxes of every other image. What the arm makes must not change by a bit."""
    run(*SUBSET[:3])
    before, full, judge = run(FINETUNE, SAMPLE, *TRAIN), run(*FULL), run(Job("judge"))
    budget = read_json(SPLIT.output / "ids.json")
    assert {record.source_layout for record in Shards(SAMPLE.output, "train").records} == set(budget)

    write_coco(data, "val", [square(f"val{i}", [99, i]) for i in range(4)])
    run(*SUBSET[:3])
    assert run(*FULL, Job("judge")) == full + judge  # Validation reaches no training at all.

    write_coco(
        data, "train", [square(f"train{i}", [16 if f"train/train{i}.png" in budget else 98, i]) for i in range(16)]
    )
    run(*SUBSET[:3])
    assert run(FINETUNE, SAMPLE, *TRAIN) == before
    assert run(FULL[0]) != full[:1]  # The same check does see a generator that looks further.
    assert before[2] != before[3]  # And the synthetic images do reach the detector.


def test_sampling_resumes_after_its_last_whole_shard_unless_settings_changed(data, monkeypatch):
    *_, unbroken = run(*SUBSET)
    generate, calls, stop_at = sampling.generate, [], [3]

    def counted(*args):
        calls.append(1)
        if len(calls) in stop_at:
            raise KeyboardInterrupt
        return generate(*args)

    monkeypatch.setattr(sampling, "generate", counted)
    with pytest.raises(KeyboardInterrupt):
        run(SAMPLE)
    assert run(SAMPLE) == [unbroken] and len(calls) == 5

    calls.clear()
    with pytest.raises(KeyboardInterrupt):
        run(SAMPLE)
    change(sampler__steps=3)
    assert run(SAMPLE) != [unbroken] and len(calls) == 3 + 4


def test_settings_edited_during_a_stage_publish_nothing(data, monkeypatch):
    run(*SUBSET[:-1])
    generate = sampling.generate
    monkeypatch.setattr(sampling, "generate", lambda *args: change(sampler__steps=5) or generate(*args))
    with pytest.raises(InputError, match="params.yaml changed"):
        run(SAMPLE)
    assert not SAMPLE.output.exists()


def test_a_result_that_dvc_never_recorded_is_not_computed_again(data, monkeypatch):
    run(*SUBSET[:-1])
    execute(SAMPLE, Path.cwd())
    shutil.rmtree(SAMPLE.output)  # As DVC does before it runs a stage.
    monkeypatch.delattr(sampling, "generate")
    execute(SAMPLE, Path.cwd())
    assert len(Shards(SAMPLE.output, "train")) == 8


def test_at_100_percent_subset_and_full_share_their_work(data):
    twin = replace(FINETUNE, budget=100)
    *_, first, second = run(*SUBSET[:2], replace(SPLIT, budget=100), twin, FULL[0])
    assert first == second and read_json(FULL[0].record)["same_as"] == twin.slug
    change(finetune__steps=3)
    assert run(FULL[0]) != [first] and "same_as" not in read_json(FULL[0].record)


def test_the_papers_preset_runs_to_the_report_when_scaled_down(stable_diffusion, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(PRESETS / "nuimages.yaml", "params.yaml")
    backbone = {"name": "resnet18", "weights": "timm/resnet18.a1_in1k", "width": 16}
    small = {"size": [64, 40], "backbone": backbone, "proposals": 16, "train": {"epochs": 1, "batch": 3}}
    change(data__drawn_images=16, budgets=[50], arms=["real", "full"], runtime={"device": "cpu", "workers": 0})
    change(generator={"base": str(stable_diffusion), "size": [64, 40], "grid": [32, 20]}, sampler__steps=2)
    change(finetune={"epochs": 1, "batch": 4}, faster_rcnn=small, diffusiondet=small, judge=small)
    trainings = [replace(job, arm="full") if job.arm == "subset" else job for job in TRAIN]
    run(*SUBSET[:3], *FULL, Job("judge"), replace(FULL[0], kind="fidelity"), *trainings)
    run(*(replace(job, kind="evaluate") for job in trainings))
    run(Job("report_arm", arm="real"), Job("report_arm", arm="full"), Job("report"))

    results = list(csv.DictReader(Path("artifacts/report/results.csv").read_text().splitlines()))
    assert [(row["arm"], row["steps"], row["batch"]) for row in results[1:3]] == [
        ("real", "2", "3"),
        ("full", "2", "6"),
    ]
    page = Path("artifacts/report/index.html").read_text()
    assert all(text in page for text in ("scenes are drawn", "generator saw all the data", "paper’s rule applies"))
