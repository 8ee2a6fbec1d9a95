"""The smoke preset through the real command, Prefect and DVC."""

import hashlib
import json
import os
import shutil
import signal
import sqlite3
import subprocess
import time
from pathlib import Path

import pytest
from commands import change, command, digests, rows, small_workspace, stale, wait_for

from detection.base.files import read_json
from detection.base.hub import model_file
from flows.cli import main
from flows.running.staleness import make_plan
from tasks.engine.stamps import kept_stages
from tasks.graph import VERSIONS, Job, jobs
from tasks.params import load_params

pytestmark = pytest.mark.slow
HOSTILE = ["<script>alert(1)</script>", "=SUM(1)"]
WATCH_THE_NETWORK = """
import os, sys

def watch(event, args):
    if event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.connect", "socket.sendto", "socket.bind"):
        place = args[0] if event.startswith("socket.get") else args[1][0] if isinstance(args[1], tuple) else "unix"
        with open(os.environ["PLACES"], "a") as file:
            print(place, file=file)
        if place not in ("127.0.0.1", "::1", "localhost", "unix"):
            raise OSError("not loopback")

sys.addaudithook(watch)
"""


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    root, watcher = tmp_path_factory.mktemp("é xperiment"), tmp_path_factory.mktemp("watcher")
    features = "fidelity={dinov2: facebook/dinov2-small, dinov2_side: 28}"
    folder = small_workspace(root, features, "runtime.retries=1", names=[*HOSTILE, "absent"])
    for model in ("facebook/dinov2-small", "timm/resnet18.a1_in1k"):
        for name in ("config.json", "model.safetensors"):
            model_file(model, name)
    (watcher / "sitecustomize.py").write_text(WATCH_THE_NETWORK)
    (folder / "tasks.py").write_text("raise SystemExit('a file of the user shadowed the package')")
    environment = {**os.environ, "PYTHONPATH": str(watcher), "PLACES": str(root / "places.txt")}
    return folder, command(folder, "geodiffusion", "run", env=environment)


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
    assert {(row["verdict"], row["low"]) for row in rows(folder, "verdicts.csv")} == {("no verdict", "n/a")}
    assert "<h1>No verdict on whether synthetic data helps" in page and "No verdict on whether" in output
    [distance] = rows(folder, "quality.csv")
    assert (distance["metric"], distance["weights"], distance["images"]) == (
        "DINOv2 distance",
        "facebook/dinov2-small",
        "4",
    )
    assert not any(path.is_dir() for path in (folder / ".geodiffusion/scratch").iterdir())


def test_prefect_recorded_every_stage_and_ran_some_side_by_side(finished):
    with sqlite3.connect(finished[0] / ".geodiffusion/prefect/prefect.db") as database:
        spans = sorted(database.execute("select start_time, end_time from task_run where state_type = 'COMPLETED'"))
        published, logs = (
            database.execute(f"select count(*) from {table}").fetchone()[0] for table in ("artifact", "log")
        )
    assert len(spans) == 20 and published == 19 and logs > 20 * 3
    assert any(later[0] < earlier[1] for earlier, later in zip(spans, spans[1:], strict=False))


def test_dvc_shows_the_metrics_and_the_plot(finished):
    assert "faster_rcnn.subset.50.mAP" in command(finished[0], "dvc", "metrics", "show")
    plots = json.loads(command(finished[0], "dvc", "plots", "show", "--json"))["data"]
    assert len(plots["artifacts/report/curves.csv"][0]["content"]["data"]["values"]) == 4
    assert {"losses/finetune-subset-50-0.csv", "previews/finetune-subset-50-0.png"} <= {name[17:] for name in plots}


def test_a_run_with_cached_weights_stays_on_loopback(finished):
    places = set((finished[0].parent / "places.txt").read_text().split())
    assert "127.0.0.1" in places and places <= {"127.0.0.1", "::1", "localhost", "unix"}


def test_a_second_run_computes_nothing(finished):
    assert "Nothing to do" in command(finished[0], "geodiffusion", "run")
    status = json.loads(command(finished[0] / "artifacts", "geodiffusion", "status", "--json"))
    assert status["stale"] == [] and len(status["cached"]) == 20


def test_a_new_budget_makes_only_its_own_stages_and_the_report_stale(workspace):
    change(workspace, "budgets=[25,50]")
    names = stale(workspace)
    assert {name for name in names if "25-0" not in name} == {"report_arm@real", "report_arm@subset", "report"}
    assert len(names) == 12 + 3


def test_a_detectors_setting_reaches_only_that_detector(workspace):
    change(workspace, "faster_rcnn.train.lr=0.002", "runtime.jobs=1", "runtime.device_batch=3")
    assert {name for name in stale(workspace) if not name.startswith(("report", "stamp"))} == {
        f"{kind}@faster_rcnn-{arm}-50-0-0" for kind in ("train", "evaluate") for arm in ("real", "subset")
    }


def test_the_mix_and_the_audit_leave_real_detectors_and_generators_alone(workspace):
    change(workspace, "mix.share=0.25", "audit.by=[faster_rcnn]")
    names = {name for name in stale(workspace) if not name.startswith("report")}
    runs = {
        f"{kind}@{name}-subset-50-0-0" for kind in ("train", "evaluate") for name in ("faster_rcnn", "diffusiondet")
    }
    assert names == {"stamp", "audit@faster_rcnn-subset-50-0", *runs}


def test_status_says_why(workspace):
    change(workspace, "sampler.steps=3", "budgets=[25,50]")
    shutil.rmtree("artifacts/judge")
    reasons = {stage.name: stage.why for stage in make_plan(workspace, "report")}
    assert [reasons[name] for name in ("sample@50-0", "train@faster_rcnn-subset-50-0-0", "split@25-0", "judge")] == [
        "sampler.steps changed",
        "it follows sample@50-0",
        "it has not run",
        "artifacts/judge is missing or was edited",
    ]


def test_a_held_out_label_retrains_nothing_and_skipped_stages_are_not_said_to_have_run(workspace):
    labels = workspace.parent / "data/instances_val.json"
    labels.write_text(labels.read_text().replace('"category_id": 0', '"category_id": 1', 1))
    output = command(workspace, "geodiffusion", "run")
    done = {line.split()[1].split("@")[0] for line in output.splitlines() if " done in " in line}
    assert (
        done == {"stamp", "ingest", "evaluate", "oracle", "fidelity", "report_arm", "report"}
        and output.count(" skipped") == 9
    )


def test_source_text_is_a_key_only_on_request(workspace, monkeypatch):
    monkeypatch.setattr("tasks.engine.stamps.code_digest", lambda kind: "edited")
    assert stale(workspace) == set()
    change(workspace, "watch_source=true")
    assert len(stale(workspace)) == 20


def test_a_new_version_asks_for_an_upgrade_which_can_keep_what_it_would_redo(workspace, monkeypatch, capsys):
    monkeypatch.setitem(VERSIONS, "finetune", 9)
    assert main(["run"]) == 2 and "makes finetune differently" in capsys.readouterr().err
    assert main(["upgrade", "--dry-run"]) == 0
    said = capsys.readouterr().out
    assert "version 1 to 9" in said and "it follows finetune" in said and not Path("upgrades.json").exists()
    assert main(["upgrade", "--keep", "finetune"]) == 0
    assert stale(workspace) == {"report"} and kept_stages(workspace) == ["finetune@50-0"]


def test_an_edited_copy_of_the_graph_cannot_call_a_changed_stage_cached(workspace, capsys):
    graph = workspace / "dvc.yaml"
    mine = "  # My own.\n  count:\n    cmd: ls artifacts/report > n.txt   # Quick.\n    outs: [n.txt]\n"
    graph.write_text(graph.read_text().replace("      - sampler\n", "").replace("\nmetrics:", f"\n{mine}\nmetrics:"))
    change(workspace, "sampler.steps=3", "arms=[real,subset,paste]")
    assert main(["status"]) == 2 and "geodiffusion upgrade" in capsys.readouterr().err
    assert main(["upgrade"]) == 0 and mine in graph.read_text()
    assert {"sample@50-0", "paste@50-0"} <= stale(workspace) and "finetune@50-0" not in stale(workspace)


def test_edited_data_makes_everything_stale(workspace):
    labels = workspace.parent / "data/instances_train.json"
    labels.write_text(labels.read_text().replace('"category_id": 0', '"category_id": 1', 1))
    assert len(stale(workspace)) == 20


def test_only_listed_arms_are_built(workspace):
    change(workspace, "arms=[real]")
    kinds = {stage.job.kind for stage in make_plan(workspace, "report")}
    assert kinds == {"stamp", "ingest", "split", "train", "evaluate", "report_arm", "report"}
    assert stale(workspace) == {"report"}


def test_dvc_sees_the_jobs_of_the_graph(workspace):
    arms = "arms=[real,subset,full,paste,repeat]"
    change(workspace, "budgets=[10,100]", arms, "draws=[0,3]", "seeds=[7]", "audit.by=[diffusiondet]")
    planned = {stage.name: stage for stage in make_plan(workspace, "report")}
    graph = jobs(load_params(workspace))
    assert {name: stage.job for name, stage in planned.items()} == graph
    for at, (name, job) in enumerate(graph.items()):
        makers = {job.upstream(read) for read in job.stage.reads} - {None}
        assert makers <= {planned[before].job for before in planned[name].after} <= {*list(graph.values())[:at]}
        assert job.twin is None or (job.twin in graph.values() and job.twin.twin == job)
        assert job.kind not in ("finetune", "sample", "audit", "train") or "judge" not in planned[name].after


def test_dvc_experiments_and_a_remote_work_as_their_users_expect(workspace, monkeypatch):
    for name in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{name}_NAME", "test")
        monkeypatch.setenv(f"GIT_{name}_EMAIL", "test@localhost")
    (workspace / "tasks.py").unlink()
    command(workspace, "dvc", "remote", "add", "--default", "store", str(workspace.parent / "store"))
    command(workspace, "git", "add", ".")
    command(workspace, "git", "commit", "--no-gpg-sign", "-m", "Run")
    command(workspace, "dvc", "push")
    command(workspace.parent, "git", "clone", "w", "clone")
    command(clone := workspace.parent / "clone", "dvc", "pull")
    command(clone, "dvc", "checkout")
    (workspace.parent / "data").rename(workspace.parent / "gone")
    assert "Nothing to do" in command(clone, "geodiffusion", "run") and digests(clone) == digests(workspace)
    change(clone, "faster_rcnn.train.steps=3", "arms=[real]", "detectors=[faster_rcnn]")
    assert "is not on this machine" in command(clone, "geodiffusion", "status") + command(
        clone, "geodiffusion", "run", "train"
    )
    assert "data.path" in command(clone, "geodiffusion", "run", "--set", "data.seed=1", status=2)
    (workspace.parent / "gone").rename(workspace.parent / "data")

    output = command(workspace, "dvc", "exp", "run", "report", "--name", "fewer", "-S", "arms=[real]")
    assert output.count("> geodiffusion stage") == 2 and len(rows(workspace, "results.csv")) == 2
    assert "faster_rcnn.subset.50.mAP" in command(workspace, "dvc", "metrics", "diff")
    assert "fewer" in command(workspace, "dvc", "exp", "show", "--csv")


def test_plain_dvc_makes_the_same_artifacts(workspace):
    before, name = digests(workspace), "train@faster_rcnn-subset-50-0-0"
    shutil.rmtree(Job("train", "faster_rcnn", "subset", 50, 0, 0).output)
    assert name in command(workspace, "dvc", "repro", "--force", "--single-item", name)
    assert digests(workspace) == before and stale(workspace) == set()
    assert command(workspace, "dvc", "repro").count("> geodiffusion stage") == 1  # The stamp, and no unlisted arm.


def test_a_torn_lock_file_is_set_aside_and_nothing_is_computed_again(workspace):
    change(workspace, "arms=[real]")
    (workspace / "dvc.lock").write_text((workspace / "dvc.lock").read_text()[:200] + "\n  fin")
    (workspace / ".dvc/tmp/rwlock").write_text('{"read": ')
    output = command(workspace, "geodiffusion", "run", "split")
    assert "dvc.lock was torn" in output and "split@50-0 skipped" in output
    assert "is cached - skipping run" in (workspace / ".geodiffusion/logs/split@50-0.log").read_text()


def test_a_missing_test_split_is_refused_before_any_work(workspace):
    output = command(workspace, "geodiffusion", "run", "--set", "evaluate.split=test", status=2)
    assert output == "error: params.yaml: evaluate.split is test, but the dataset has no labelled test split\n"


def test_bad_input_fails_at_once_a_passing_fault_is_retried_and_the_others_finish(workspace):
    (workspace / "bad.safetensors").write_text("not weights")
    change(workspace, "arms=[real]", "faster_rcnn.backbone.weights=bad.safetensors", "diffusiondet.train.steps=2")
    out = "artifacts/real/flaky"
    flaky = f"  flaky:\n    cmd: test -e tried && touch {out} || ! touch tried\n    outs: [{out}]\n"
    (workspace / "dvc.yaml").write_text((workspace / "dvc.yaml").read_text().replace("stages:\n", f"stages:\n{flaky}"))
    log = workspace / ".geodiffusion/logs/train@faster_rcnn-real-50-0-0.log"
    log.unlink()
    output = command(workspace, "geodiffusion", "run", status=1)
    assert "error: train@faster_rcnn-real-50-0-0 failed: backbone.weights: " in output and "Traceback" not in output
    assert str(log) in output and log.read_text().count("> geodiffusion stage") == 1
    assert not {"evaluate@diffusiondet-real-50-0-0", "flaky"} & stale(workspace)


def test_sigterm_checkpoints_first_and_the_next_run_resumes(workspace):
    name = "train@faster_rcnn-real-50-0-0"
    change(workspace, "faster_rcnn.train.steps=9000", "runtime.checkpoint_seconds=1")

    def saved():
        return sorted(
            int(path.name[:9]) for path in workspace.glob(".geodiffusion/scratch/*/checkpoints/*.safetensors")
        )

    with subprocess.Popen(["geodiffusion", "run", name], stdout=subprocess.DEVNULL) as run:
        try:
            wait_for(saved, run)
        finally:
            run.kill()
    change(workspace, "runtime.checkpoint_seconds=9000")
    with subprocess.Popen(
        ["geodiffusion", "run", name], stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as run:
        try:
            start = next(int(line.split()[3].split("/")[0]) for line in run.stdout if "resuming after" in line)
            time.sleep(0.5)
        finally:
            os.killpg(run.pid, signal.SIGTERM)
    assert run.returncode == 130 and 0 < start < saved()[-1] < 9000  # No stage outlived the kill, and this one saved.


def test_the_estimate_quotes_the_stale_stages(workspace, capsys):
    change(workspace, "faster_rcnn.train.steps=800000")
    assert main(["status", "--json", "--estimate"]) == 0
    quoted = json.loads(capsys.readouterr().out)["estimate"]
    assert (
        quoted["stage_hours"].keys() == {"stamp", "train", "evaluate", "report_arm", "report"}
        and quoted["disk_gb"] > 0.005
    )
    assert quoted["hours"] == pytest.approx(quoted["stage_hours"]["train"] / 2, rel=0.05)  # Two run side by side.


@pytest.mark.parametrize(
    "name, expected",
    [
        ("ingest", {"kind": "shards", "images": 16, "boxes": 32}),
        ("sample", {"kind": "shards", "synthetic_images": 6}),
        ("artifacts/subset/generator/50-0", {"kind": "generator", "steps": 8}),
        ("train@diffusiondet-real-50-0-0", {"kind": "detector", "real_images": 6}),
        ("evaluate@faster_rcnn-real-50-0-0", {"kind": "scores", "split": "val"}),
        ("fidelity@50-0", {"kind": "fidelity", "images": 4}),
    ],
)
def test_inspect_takes_any_stage_or_artifact(name, expected, finished, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(finished[0])
    assert main(["inspect", name, "--json", "--html", str(tmp_path / "page.html")]) == 0
    about, page = json.loads(capsys.readouterr().out), (tmp_path / "page.html").read_text()
    assert expected.items() <= about.items() and "settings" in about["made_by"]
    assert "data:image/" in page and "<script>alert" not in page and "http" not in page
    assert ("Seed " in page, "miss:" in page) == (
        name.startswith(("sample", "fid")),
        name.startswith(("train", "eval")),
    )
    assert main(["inspect", name]) == 0 and "made_by:" in capsys.readouterr().out


def test_detect_and_evaluate_reproduce_a_stages_score_and_export_has_its_card(finished, tmp_path, monkeypatch, capsys):
    def printed(*words):
        assert main(list(map(str, words))) == 0
        return capsys.readouterr().out

    monkeypatch.chdir(finished[0])
    for name in ("faster_rcnn", "diffusiondet"):
        scores, found = Path(f"artifacts/real/scores/{name}-50-0-0"), tmp_path / name
        printed("detect", f"artifacts/real/detector/{name}-50-0-0", "../data/val", found)
        assert len(list((found / "overlays").iterdir())) == 4
        expected = read_json(scores / "summary.json")
        for truth, results in (
            ("../data/instances_val.json", found / "detections.json"),
            ("artifacts/ingest", found),
            ("artifacts/ingest", scores),
        ):
            given = json.loads(printed("evaluate", truth, results, "--json"))
            assert (given["mAP"], given["AR100"]) == pytest.approx((expected["mAP"], expected["AR100"]), rel=1e-3)
            assert given["AR100"] > 0 and "stale" not in given
    printed("detect", "artifacts/real/detector/faster_rcnn-50-0-0", "../data/train", tmp_path / "other")
    assert main(["evaluate", "artifacts/ingest", str(tmp_path / "other")]) == 2
    assert "4 of the 4 that are scored were not among them" in capsys.readouterr().err
    assert "16 images" in printed(
        "export", "split@50-0", tmp_path / "mixed", "--format", "coco", "--add", "sample@50-0"
    )
    card = (tmp_path / "mixed/README.md").read_text()
    assert "| train | 12 | 6 |" in card and '"finetune"' in card and str(finished[0].parent) not in card


def test_settings_saved_during_a_run_stop_it(workspace):
    change(workspace, "detectors=[faster_rcnn]", "faster_rcnn.train.steps=9", "runtime.jobs=1")
    with subprocess.Popen(["geodiffusion", "run"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as run:
        next(line for line in run.stdout if "train@faster_rcnn-real-50-0-0 done" in line)
        change(workspace, "faster_rcnn.train.steps=30")
        output = run.stdout.read()
    assert run.returncode == 1 and "params.yaml changed during the run (faster_rcnn.train.steps)" in output
    assert "report done" not in output and "helps" not in output


def test_what_dvc_restores_is_verified_and_what_is_damaged_is_made_again(workspace):
    before, detector = digests(workspace), Job("train", "faster_rcnn", "real", 50, 0, 0).output
    weights = (detector / "model.safetensors").read_bytes()
    md5 = hashlib.md5(weights).hexdigest()
    (cached := workspace / ".dvc/cache/files/md5" / md5[:2] / md5[2:]).chmod(0o644)
    cached.write_bytes(weights[: len(weights) // 2].ljust(len(weights), b"\0"))
    cached.chmod(0o444)
    shutil.rmtree(detector)
    assert "damaged, so it is made again" in command(workspace, "geodiffusion", "run")
    assert digests(workspace) == before and stale(workspace) == set()
    assert (detector / "model.safetensors").read_bytes() == cached.read_bytes() == weights


def test_a_stale_stage_is_said_to_be_and_is_not_exported(workspace, capsys):
    change(workspace, "sampler.steps=3")
    assert main(["export", "split@50-0", "out", "--format", "coco", "--add", "artifacts/subset/data/50-0"]) == 2
    assert "sample@50-0 is stale" in capsys.readouterr().err and not Path("out").exists()
    scores = "artifacts/subset/scores/faster_rcnn-50-0-0"
    for words in (["inspect", "sample@50-0"], ["evaluate", "artifacts/ingest", scores]):
        assert main(words) == 0 and " is stale" in capsys.readouterr().out
    assert main(["inspect", "split@50-0"]) == 0 and "stale" not in capsys.readouterr().out.replace(str(workspace), "")
    assert main(["export", "sample@50-0", "out", "--format", "yolo", "--stale"]) == 0
    assert "val: images/val" in Path("out/data.yaml").read_text() and len(list(Path("out/images/val").iterdir())) == 4


def test_a_full_disk_gets_one_line(workspace):
    change(workspace, "faster_rcnn.train.steps=9")
    for words in ("run", "export ingest out --format coco", "ingest ../data shards"):
        [line] = command(workspace, "sh", "-c", f"ulimit -f 16; geodiffusion {words}", status=2).splitlines()
        assert line.startswith("error: the disk of") and "is full" in line


def test_a_generator_that_draws_noise_is_stopped_and_then_reported_as_failed(tmp_path, monkeypatch, capsys):
    settings = ["check={features: facebook/dinov2-small, objects: 16}", "finetune.lr=1.0e-9", "budgets=[100]"]
    folder = small_workspace(tmp_path, *settings, "detectors=[faster_rcnn]", "layouts={placing: {added: 1}, aim: true}")
    said = command(folder, "geodiffusion", "run", status=1)
    assert (
        "failed its check after 5 of 8 steps" in said and "--set check.stop=false" in said and "Traceback" not in said
    )
    assert (folder / ".geodiffusion/logs/finetune-subset-100-0-halfway.jpg").exists()
    said = command(folder, "geodiffusion", "run", "--set", "check.stop=false")
    assert [(row["verdict"], row["reason"][:20]) for row in rows(folder, "verdicts.csv")] == [
        ("no verdict", "the generator failed")
    ]
    page = (folder / "artifacts/report/index.html").read_text()
    assert "<h2>The generator failed" in page and "failed its check" in page and "exemplars" in said
    change(folder, "check.stop=true")
    assert not stale(folder)
    shutil.rmtree(folder / "artifacts/subset/data")
    monkeypatch.chdir(folder)
    assert main(["run", "sample"]) == 2 and "check@100-0: the generator failed" in capsys.readouterr().err
