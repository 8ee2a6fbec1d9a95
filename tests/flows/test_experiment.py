"""The smoke preset through the real command, Prefect and DVC."""

import csv
import json
import shutil
import sqlite3
import subprocess
import time
from pathlib import Path

import pytest
from dvc.repo import Repo
from samples import square, write_coco

from detection.data.files import read_json
from flows.edits import edited, parse_setting
from flows.plan import make_plan
from tasks.jobs import Job

HOSTILE = ["<script>alert(1)</script>", "=SUM(1)"]


def command(folder, *words, status=0):
    done = subprocess.run(words, cwd=folder, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def change(folder, *settings):
    (folder / "params.yaml").write_text(edited(folder / "params.yaml", list(map(parse_setting, settings)))[0])


def stale(folder):
    return {stage.name for stage in make_plan(folder, "report") if stage.stale}


def rows(folder, name):
    return list(csv.DictReader((folder / "artifacts/report" / name).read_text().splitlines()))


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    root = tmp_path_factory.mktemp("é xperiment")
    for split, count in (("train", 12), ("val", 4)):
        write_coco(
            root / "data", split, [square(f"{split}{i}", [count, i]) for i in range(count)], [*HOSTILE, "absent"]
        )
    command(root, "geodiffusion", "init", "w", "--preset", "smoke", "--data", "data")
    output = command(root / "w", "geodiffusion", "run", "--set", "data.path=../data")
    return root / "w", output


@pytest.fixture
def workspace(finished, tmp_path, monkeypatch):
    """A copy of the finished experiment and its data."""
    shutil.copytree(finished[0].parent, tmp_path / "copy")
    monkeypatch.chdir(tmp_path / "copy/w")
    return Path.cwd()


def test_the_report(finished):
    folder, output = finished
    assert [(r["detector"], r["arm"], r["budget"], r["synthetic_images"]) for r in rows(folder, "results.csv")] == [
        (detector, arm, "50", count)
        for arm, count in (("real", "0"), ("subset", "6"))
        for detector in ("faster_rcnn", "diffusiondet")
    ]
    assert [(row["budget"], row["images"]) for row in rows(folder, "fidelity.csv")] == [("50", "4")]
    classes = {row["class"]: row["AP"] for row in rows(folder, "classes.csv")}
    assert classes["absent"] == "n/a" and "'=SUM(1)" in classes
    page = (folder / "artifacts/report/index.html").read_text()
    assert "<script" not in page and "&lt;script&gt;" in page
    assert page.count("data:image/jpeg") == 8 and page.count("data:image/svg") == 2 and "http" not in page
    assert "scenes are drawn" not in page and "index.html" in output
    assert not any(path.is_dir() for path in (folder / ".geodiffusion/scratch").iterdir())


def test_prefect_recorded_every_stage_and_ran_some_side_by_side(finished):
    with sqlite3.connect(finished[0] / ".geodiffusion/prefect/prefect.db") as database:
        spans = sorted(database.execute("select start_time, end_time from task_run where state_type = 'COMPLETED'"))
    assert len(spans) == 19
    assert any(later[0] < earlier[1] for earlier, later in zip(spans, spans[1:], strict=False))


def test_dvc_shows_the_metrics_and_the_plot(finished):
    assert "faster_rcnn.subset.50.mAP" in command(finished[0], "dvc", "metrics", "show")
    [plot] = json.loads(command(finished[0], "dvc", "plots", "show", "--json"))["data"]["artifacts/report/curves.csv"]
    assert len(plot["content"]["data"]["values"]) == 4


def test_a_second_run_computes_nothing(finished):
    assert "Nothing to do" in command(finished[0], "geodiffusion", "run")
    status = json.loads(command(finished[0] / "artifacts", "geodiffusion", "status", "--json"))
    assert status["stale"] == [] and len(status["cached"]) == 19


def test_a_new_budget_makes_only_its_own_stages_and_the_report_stale(workspace):
    change(workspace, "budgets=[25,50]")
    names = stale(workspace)
    assert {name for name in names if "25-0" not in name} == {"report_arm@real", "report_arm@subset", "report"}
    assert len(names) == 12 + 3


def test_a_detectors_setting_reaches_only_that_detector(workspace):
    change(workspace, "faster_rcnn.train.lr=0.002", "runtime.jobs=1", "runtime.device_batch=3")
    assert {name for name in stale(workspace) if not name.startswith("report")} == {
        f"{kind}@faster_rcnn-{arm}-50-0-0" for kind in ("train", "evaluate") for arm in ("real", "subset")
    }


def test_edited_data_makes_everything_stale(workspace):
    labels = workspace.parent / "data/instances_train.json"
    labels.write_text(labels.read_text().replace('"category_id": 0', '"category_id": 1', 1))
    assert len(stale(workspace)) == 19


def test_only_listed_arms_are_built(workspace):
    change(workspace, "arms=[real]")
    kinds = {stage.job.kind for stage in make_plan(workspace, "report")}
    assert kinds == {"stamp", "ingest", "split", "train", "evaluate", "report_arm", "report"}
    assert stale(workspace) == {"report"}


def test_jobs_read_and_write_what_dvc_watches(workspace):
    change(workspace, "budgets=[10,100]", "arms=[real,subset,full]", "draws=[0,3]", "seeds=[7]")
    jobs = {stage.name: stage.job for stage in make_plan(workspace, "report") if stage.name != "stamp"}
    with Repo() as repo:
        stages = {stage.addressing: stage for stage in repo.index.stages}
    assert stages.keys() - jobs.keys() == {"stamp"}
    for name, job in jobs.items():
        params, deps = [key for dep in stages[name].params for key in dep.params], stages[name].deps
        assert sorted(params) == sorted(job.settings)
        assert {Path(dep.def_path) for dep in deps} - {Path("params.yaml")} == {*job.inputs.values(), *job.stamps}
        assert {Path(out.def_path) for out in stages[name].outs} == {job.output, job.record}
        assert job.twin is None or (job.twin in jobs.values() and job.twin.twin == job)
        assert job.kind not in ("finetune", "sample", "train") or "judge" not in job.inputs


def test_plain_dvc_makes_the_same_artifacts_from_nothing(workspace):
    def digests():
        return {path.name: read_json(path)["digest"] for path in Path("artifacts/records").iterdir()}

    before = digests()
    for folder in ("artifacts", ".dvc/cache"):
        shutil.rmtree(folder)
    assert command(workspace, "dvc", "repro", "report").count("> geodiffusion stage") == 19
    assert digests() == before
    assert stale(workspace) == set()


def test_a_missing_test_split_is_refused_before_any_work(workspace):
    output = command(workspace, "geodiffusion", "run", "--set", "evaluate.split=test", status=2)
    assert output == "error: params.yaml: evaluate.split is test, but the dataset has no labelled test split\n"


def test_a_failed_stage_is_named_and_the_others_finish(workspace):
    (workspace / "bad.safetensors").write_text("not weights")
    change(workspace, "arms=[real]", "faster_rcnn.backbone.weights=bad.safetensors", "diffusiondet.train.steps=2")
    output = command(workspace, "geodiffusion", "run", "train", status=1)
    assert "error: train@faster_rcnn-real-50-0-0 failed: backbone.weights: " in output and "Traceback" not in output
    assert "train@diffusiondet-real-50-0-0" not in stale(workspace)


def test_training_ends_with_a_killed_run_and_resumes_in_the_next(workspace):
    name = "train@faster_rcnn-real-50-0-0"
    change(workspace, "faster_rcnn.train.steps=120", "runtime.checkpoint_seconds=0.3")
    with subprocess.Popen(["geodiffusion", "run", name], stdout=subprocess.DEVNULL) as run:
        try:
            while not (saved := list(workspace.glob(".geodiffusion/scratch/*/checkpoint.safetensors"))):
                assert run.poll() is None
                time.sleep(0.05)
        finally:
            run.kill()
    output = command(workspace, "geodiffusion", "run", name)
    assert "resuming after" in output  # A stage that had outlived the kill would have finished the work.
    assert read_json(Job("train", "faster_rcnn", "real", 50, 0, 0).output / "summary.json")["steps"] == 120
    assert not saved[0].exists()
