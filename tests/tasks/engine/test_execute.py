"""Stages run in this process, with no DVC, so that they can be stopped at chosen moments."""

import csv
import io
import os
import resource
import shutil
import subprocess
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from commands import command, wait_for
from PIL import Image
from safetensors import SafetensorError
from safetensors.torch import load_file
from samples import square, write_coco

from detection.base.errors import InputError
from detection.base.files import read_json
from detection.data.images import decode
from detection.data.shards import Shards
from detection.detectors.interface import Detector
from flows.running.checks import check_precision
from flows.running.staleness import Planned
from flows.workspace.params_file import edited
from flows.workspace.presets import preset_text
from tasks.engine.execute import execute
from tasks.engine.scratch import clear_abandoned, clear_scratch, scratch_folder
from tasks.engine.stamps import write_stamps
from tasks.graph import Job
from tasks.inspection.artifact import Artifact
from tasks.inspection.dataset_card import export_with_card
from tasks.params import load_params
from tasks.training import sampling
from tasks.verdict.starts import Seen, digests

SPLIT = Job("split", budget=50, draw=0)
FINETUNE, SAMPLE = (Job(kind, None, "subset", 50, 0) for kind in ("finetune", "sample"))
SUBSET = [Job("ingest"), Job("encode"), SPLIT, FINETUNE, SAMPLE]
TRAIN = [Job("train", name, arm, 50, 0, 0) for name in ("faster_rcnn", "diffusiondet") for arm in ("real", "subset")]
RIVALS = [Job(arm, None, arm, 50, 0) for arm in ("paste", "repeat")]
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
    Path("params.yaml").write_text(preset_text("smoke"))
    change(data__path="../data", layouts__per_shard=2)
    return tmp_path / "data"


@pytest.mark.slow
def test_nothing_outside_the_budget_reaches_the_subset_arm(data):
    """Replace the pixels and boxes of every other image. What the arm makes must not change by a bit."""
    run(*SUBSET[:3])
    change(audit__by=["faster_rcnn"], layouts={"real_backgrounds": 0.5, "rearrange": 0.5, "placing": {"added": 1}})
    inside = [FINETUNE, SAMPLE, TRAIN[0], Job("audit", "faster_rcnn", "subset", 50, 0, 0), *TRAIN[1:], *RIVALS]
    before, full, judge = run(*inside), run(*FULL), run(Job("judge"))
    budget = read_json(SPLIT.output / "ids.json")
    assert {record.source_layout for record in Shards(SAMPLE.output, "train").records} <= set(budget)

    write_coco(data, "val", [square(f"val{i}", [99, i]) for i in range(4)])
    run(*SUBSET[:3])
    assert run(*FULL, Job("judge")) == full + judge  # Validation reaches no training at all.

    write_coco(
        data, "train", [square(f"train{i}", [16 if f"train/train{i}.png" in budget else 98, i]) for i in range(16)]
    )
    run(*SUBSET[:3])
    assert run(*inside) == before
    assert run(FULL[0]) != full[:1]  # The same check does see a generator that looks further.
    assert before[2] != before[4]  # And the synthetic images do reach the detector.


@pytest.mark.slow
def test_exemplars_and_the_aim_come_from_the_budget_alone_and_every_image_says_so(data, tmp_path):
    change(
        generator={"conditioning": "tokens+canvas+exemplars", "window": [32, 32], "grid": [16, 16]},
        layouts={"real_backgrounds": 0.7, "per_image": 2, "placing": {"added": 1}, "aim": True},
        faster_rcnn__train__steps=2,
    )
    inside = [TRAIN[0], replace(TRAIN[0], kind="aim", arm=None), FINETUNE, SAMPLE]
    before = run(*SUBSET[:3], *inside, RIVALS[0])[3:]
    budget = set(read_json(SPLIT.output / "ids.json"))
    assert {record.id for record in Shards(FINETUNE.output / "library", "train").records} == budget
    for job in (SAMPLE, RIVALS[0]):
        made = Shards(job.output, "train").records
        assert all(set(record.sources) <= budget and 0.5 < record.real_share <= 1 for record in made)
        assert max(len(record.sources) for record in made) > 1
    export_with_card([Artifact.at(SAMPLE.output)], tmp_path / "out", "coco")
    assert "pixels are copied from real images" in (tmp_path / "out/README.md").read_text()
    assert all(row["sources"] and row["real_share"] for row in csv.DictReader((tmp_path / "out/images.csv").open()))

    write_coco(data, "val", [square(f"val{i}", [99, i]) for i in range(4)])
    write_coco(
        data, "train", [square(f"train{i}", [16 if f"train/train{i}.png" in budget else 98, i]) for i in range(16)]
    )
    assert run(*SUBSET[:3], *inside, RIVALS[0])[3:] == before


@pytest.mark.slow
def test_a_warm_start_says_what_it_may_have_seen(data, released):
    run(*SUBSET[:3], FULL[0])
    shutil.copytree(FULL[0].output, "start")
    training, held_out = (digests(Shards(Job("ingest").output, split)) for split in ("train", "val"))
    change(generator__base="start", finetune__steps=1)
    run(Job("encode"), FINETUNE)
    seen = Seen.read(FINETUNE.output)
    assert "may have seen" in str(read_json(FINETUNE.output / "summary.json")["notes"])
    assert "8 training images beyond the budget" in seen.doubt("start", training) and not seen.leak("start", held_out)
    assert "may have seen" in seen.doubt("start", held_out) and "tuned on 16 of" in seen.leak("start", training)
    change(generator__base=str(released))
    run(Job("encode"), FINETUNE)
    assert "may have seen" in Seen.read(FINETUNE.output).doubt("theirs", training)


def test_a_generator_that_resumes_after_its_last_step_is_the_same(data, monkeypatch, capsys):
    change(runtime__checkpoint_seconds=0)
    unbroken = run(*SUBSET[:-1])[-1]
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("tasks.stages.finetune.write_losses", lambda *_: 1 / 0)
        run(FINETUNE)
    assert run(FINETUNE) == [unbroken] and "resuming after" in "".join(capsys.readouterr())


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


def test_an_evaluation_resumes_after_its_last_whole_part(data, monkeypatch):
    monkeypatch.setattr("tasks.training.detectors.IMAGES_IN_PART", 3)
    change(faster_rcnn__least_score=0.0)
    evaluation = replace(TRAIN[0], kind="evaluate")
    *_, unbroken = run(Job("ingest"), SPLIT, TRAIN[0], evaluation)
    detect, counts = Detector.detect, []

    def counted(self, records, pixels):
        counts.append(len(records))
        if len(counts) == 2:
            raise KeyboardInterrupt
        return detect(self, records, pixels)

    monkeypatch.setattr(Detector, "detect", counted)
    with pytest.raises(KeyboardInterrupt):
        run(evaluation)
    assert run(evaluation) == [unbroken] and counts == [3, 1, 1, 3, 1]  # The last two are the halfway weights.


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


def test_sampling_backs_off_when_memory_runs_out_and_makes_the_same_images(data, monkeypatch):
    def images():
        shards = Shards(SAMPLE.output, "train")
        return shards.records, np.array([decode(shards.image(at), (64, 48)) for at in range(len(shards))], int)

    change(layouts__per_shard=8)
    run(*SUBSET)
    (records, pixels), generate = images(), sampling.generate

    def cramped(generator, layouts, *more):
        if len(layouts) > 3:
            raise torch.OutOfMemoryError
        return generate(generator, layouts, *more)

    monkeypatch.setattr(sampling, "generate", cramped)
    run(SAMPLE)
    assert images()[0] == records and np.abs(images()[1] - pixels).max() <= 1


@pytest.mark.slow
def test_two_processes_train_and_sample_as_one_does_and_stop_together(data):
    def made():
        return read_json(SAMPLE.record)["digest"], load_file(TRAIN[2].output / "model.safetensors")

    recipe = {"optimizer": "sgd", "steps": 30, "batch": 3, "lr": 1e-5}
    change(runtime__device_batch=1, runtime__threads=1, runtime__checkpoint_seconds=0, diffusiondet__train=recipe)
    run(*SUBSET, TRAIN[2])
    shards, weights = made()
    change(runtime__processes=2)
    with subprocess.Popen(TRAIN[2].command.split()) as stage:
        wait_for(lambda: list(Path().glob(".geodiffusion/scratch/*/checkpoints/*.safetensors")), stage)
        processes = psutil.Process(stage.pid).children()
        listening = [
            each.laddr.ip for process in processes for each in process.net_connections() if each.status == "LISTEN"
        ]
        stage.terminate()
    assert stage.returncode == 143 and not psutil.wait_procs(processes, 10)[1] and set(listening) <= {"127.0.0.1"}
    assert "resuming after" in command(Path(), *TRAIN[2].command.split())
    run(SAMPLE)
    assert made()[0] == shards and read_json(SAMPLE.record)["processes"] == 2
    torch.testing.assert_close(made()[1], weights, atol=1e-5, rtol=0)


def test_a_full_disk_loses_nothing(data):
    *_, unbroken = run(*SUBSET[:3], TRAIN[0])
    change(runtime__checkpoint_seconds=0)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, limits[1]))
    try:
        with pytest.raises((OSError, SafetensorError), match="too large"):
            run(TRAIN[0])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert run(TRAIN[0]) == [unbroken]


def test_only_scratch_that_has_lain_a_week_is_abandoned(tmp_path):
    for name in ("old", "new"):
        with scratch_folder(tmp_path, SAMPLE, name) as folder:
            os.utime(folder, (1, 1) if name == "old" else None)
    clear_abandoned(tmp_path)
    assert [path.suffix for path in folder.parent.glob("*/")] == [".new"]


def test_a_loss_that_explodes_and_stays_finite_fails_the_stage(data):
    run(*SUBSET[:3])
    change(faster_rcnn__train={"lr": 0.3, "steps": 30})
    with pytest.raises(InputError, match="diverged: the loss rose from .* try a lower lr"):
        run(TRAIN[0])
    assert not TRAIN[0].output.exists()


def test_a_stage_does_not_read_a_damaged_input(data):
    run(*SUBSET[:3], TRAIN[0])
    with (TRAIN[0].output / "model.safetensors").open("r+b") as file:
        file.seek(-4000, os.SEEK_END)
        file.write(bytes(4000))
    with pytest.raises(InputError, match="faster_rcnn-50-0-0 is damaged"):
        run(replace(TRAIN[0], kind="evaluate"))


def test_an_export_is_the_mix_that_was_measured(data, tmp_path):
    def exported(name, *jobs, share=None):
        export_with_card([Artifact.at(job.output) for job in jobs], tmp_path / name, "yolo", share)
        rows = [row for row in csv.DictReader((tmp_path / name / "images.csv").open()) if row["split"] == "train"]
        assert len(rows) == len(list((tmp_path / name / "labels/train").iterdir()))
        return Counter(row["id"] for row in rows if row["synthetic"] == "False"), len(rows)

    change(paste__per_image=6, mix__share=0.6)
    run(*SUBSET[:3], RIVALS[0], replace(TRAIN[0], arm="paste"))
    change(mix__share=0.9)  # What was measured counts, and not what the file now says.
    real, total = exported("measured", SPLIT, RIVALS[0])
    assert (list(real.values()), total) == ([4] * 8, 80)
    assert exported("pooled", SPLIT, RIVALS[0], share="pooled")[1] == 56

    write_coco(data, "val", [square(f"train{i}", [16, i]) for i in range(12)])
    (data / "instances_val.json").write_text(
        (data / "instances_val.json").read_text().replace('"train', '"train/train')
    )
    run(*SUBSET[:3])
    with pytest.raises(InputError, match="that are now held out"):
        exported("leaky", SPLIT, RIVALS[0])


def test_compared_detectors_share_a_precision_whatever_the_machine_prefers(data, monkeypatch):
    real, repeat = (Job("train", "faster_rcnn", arm, 50, 0, 0) for arm in ("real", "repeat"))
    change(arms=["real", "repeat"], runtime__precision="auto", faster_rcnn__train__steps=1)

    def trained_in(job, has_bf16):
        monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": has_bf16})
        run(job)
        return read_json(job.record)["runtime"]["precision"]

    run(Job("ingest"), SPLIT, RIVALS[1])
    assert (trained_in(real, False), trained_in(repeat, True)) == ("fp32", "fp32")
    change(runtime__precision="bf16")
    plan = [
        Planned("train@real", real, frozenset(), None),
        Planned("train@repeat", repeat, frozenset(), "it has not run"),
    ]
    with pytest.raises(InputError, match="runtime.precision is bf16, but train@real was trained in fp32"):
        check_precision(load_params(Path()), plan)
    change(runtime__precision="auto", faster_rcnn__train__steps=2)
    assert trained_in(real, True) == "bf16"


def test_generated_images_take_their_sources_shape(data):
    change(generator__size=[48, 48], layouts__keep_aspect=True)
    run(*SUBSET)
    made = Shards(SAMPLE.output, "train")
    assert (
        {(record.width, record.height) for record in made.records}
        == {Image.open(io.BytesIO(made.image(0))).size}
        == {(55, 42)}
    )


@pytest.mark.slow
def test_a_competent_baseline_passes_the_trial_and_shows_its_rise(data):
    change(faster_rcnn__train={"steps": 80, "lr": 3e-3, "warmup": 10})
    trial, scores = replace(TRAIN[0], kind="trial", arm=None), replace(TRAIN[0], kind="evaluate")
    run(Job("ingest"), SPLIT, TRAIN[0], trial, scores)
    found, scored = (read_json(job.output / "summary.json") for job in (trial, scores))
    assert (found["problem"], found["real_images"]) == ("", 8) and found["mAP"] > found["blind"]
    assert 0 < np.mean([each["AP"] for each in scored["halfway"].values()]) < scored["mAP"]
