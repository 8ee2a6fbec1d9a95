"""Anyone's images and anyone's trainer, with controls whose answers are known."""

import colorsys
import contextlib
import io
import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pytest
from commands import change, command, rows, run_here, stale, wait_for
from PIL import Image, ImageOps
from samples import write_coco

from detection.base.errors import InputError
from detection.base.files import read_json
from detection.data.images import encode_png
from detection.data.record import Box, Record
from detection.data.shards import Shards
from flows import api
from flows.cli import main
from flows.workspace.home import create
from flows.workspace.params_file import inline
from tasks.graph import Job

HUES = 24
COMMAND = {
    "kind": "command",
    "format": "yolo",
    "steps": 200,
    "train": [sys.executable, "trainer.py", "train", "{data}", "{model}", "{seed}", "{steps}"],
    "predict": [sys.executable, "trainer.py", "predict", "{model}", "{images}", "{out}"],
}
SOURCES = {
    "more": {"path": "../more", "classes": {"Even": "even"}},
    "swapped": {"path": "../more", "classes": {"Even": "odd", "odd": "even"}},
    "copy": {"path": "../copy"},
}
TRAIN = Job("train", "mine", "real", 25, 0, 0)
pytestmark = pytest.mark.slow


def patches(id, seed):
    """Classes alternate around the colour wheel, so a few images cannot teach them."""
    rng = np.random.default_rng(seed)
    grey = Image.fromarray(rng.integers(60, 200, (24, 32), dtype=np.uint8)).resize((128, 96))
    pixels, boxes = np.array(grey.convert("RGB")), []
    for left in (0, 64):
        x, y, hue = left + int(rng.integers(2, 30)), int(rng.integers(60)), int(rng.integers(HUES))
        pixels[y : y + 30, x : x + 30] = 255 * np.array(colorsys.hsv_to_rgb(hue / HUES, 1, 1))
        boxes.append(Box(hue % 2, (x, y, x + 30, y + 30)))
    return Record(id, 128, 96, tuple(boxes)), encode_png(Image.fromarray(pixels))


def mirrored(record, image):
    boxes = [
        replace(box, xyxy=(128 - box.xyxy[2], box.xyxy[1], 128 - box.xyxy[0], box.xyxy[3])) for box in record.boxes
    ]
    file = io.BytesIO()
    ImageOps.mirror(Image.open(io.BytesIO(image))).save(file, "JPEG", quality=85)
    return Record("unrelated", 128, 96, tuple(boxes)), file.getvalue()


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    root = tmp_path_factory.mktemp("outside")
    train, val, more = (
        [patches(f"{name}{i}", [n, i]) for i in range(n)] for name, n in (("t", 20), ("v", 60), ("m", 50))
    )
    for split, some in (("train", train), ("val", val)):
        write_coco(root / "data", split, some, ["even", "odd"])
    write_coco(root / "more", "train", [*more, val[0], mirrored(*val[1])], ["Even", "odd"])
    create(folder := root / "w", "smoke", root / "data", sources={"more": root / "more"})
    shutil.copyfile(Path(__file__).parents[1] / "colour_trainer.py", folder / "trainer.py")
    change(
        folder,
        "budgets=[25]",
        "seeds=[0, 1, 2]",
        f"models.mine={inline(COMMAND)}",
        "detectors=[mine]",
        f"sources.more={inline(SOURCES['more'])}",
    )
    run_here(folder, "split")
    budget = read_json(folder / TRAIN.split.output / "ids.json")
    write_coco(root / "copy", "train", [row for row in train if f"train/{row[0].id}.png" in budget], ["even", "odd"])
    change(folder, f"sources={inline(SOURCES)}", "arms=[real, more, swapped, copy]", "verdict.detector=mine")
    change(folder, "mix.share=0.5", "audit={by: [mine], action: report}")
    run_here(folder)
    return folder


@pytest.fixture
def copied(finished, tmp_path):
    shutil.copytree(finished.parent, tmp_path / "root", ignore=shutil.ignore_patterns("scratch"))
    return tmp_path / "root/w"


def test_more_real_images_help_and_swapped_classes_and_a_copy_of_the_budget_do_not(finished):
    report = api.load_report(finished, stale=True)
    verdicts = {row.arm: row.verdict for row in report.verdicts}
    assert verdicts["more"] == "helps" and "helps" not in (verdicts["swapped"], verdicts["copy"])
    assert [row.arm for row in report.ranking] == ["more", "copy", "swapped"]
    assert report.ranking[-1].standing == "behind"
    assert report.table("verdicts")["gain"].to_pylist() == [row.gain for row in report.verdicts]
    page = (finished / "artifacts/report/index.html").read_text()
    for said in ("learned from is unknown", "could not check", "Label audit", "Likeness", "more/train/m", "Ranking"):
        assert said in page
    assert not {"encode", "judge", "subset"} & {path.name for path in (finished / "artifacts").iterdir()}
    rates = [
        read_json(finished / replace(TRAIN, arm=arm).audit / "summary.json")["rates"] for arm in ("more", "swapped")
    ]
    assert rates[0]["not_asked_for"] < rates[1]["not_asked_for"]


def test_copies_of_held_out_images_are_left_out_and_a_source_is_never_exported_as_real(finished, tmp_path):
    summary = read_json(finished / "artifacts/more/images/summary.json")
    assert summary["left_out"] == ["train/unrelated.png", "train/v0.png"] and summary["images"] == 50
    assert read_json(finished / "artifacts/copy/data/25-0/shards/summary.json")["notes"] == {
        "images that repeat one of the budget's": 5
    }
    with contextlib.chdir(finished):
        assert not main(["export", "split", str(tmp_path / "out"), "--format=coco", "--add=add@more-25-0", "--stale"])
    images = read_json(tmp_path / "out/annotations/instances_train.json")["images"]
    assert all(image.get("synthetic", False) == image["file_name"].startswith("m") for image in images)
    assert np.mean([image.get("synthetic", False) for image in images]) == 0.5


def test_a_command_gets_no_held_out_image_and_every_arm_the_same_steps_seed_and_val(finished):
    real, more, copy = (
        read_json(finished / replace(TRAIN, arm=arm).output / "model/model.json") for arm in ("real", "more", "copy")
    )
    assert (real["seed"], real["steps"]) == (more["seed"], more["steps"]) and int(real["seed"]) < 2**32
    [val] = [name for name in real["given"] if "/val/" in name]
    assert val in more["given"] and not any(Path(name).name.startswith("v") for name in more["given"])
    assert len([name for name in copy["given"] if "/train/" in name]) == 8  # Its copy of the val image is left out.


def test_shares_are_chosen_on_other_images_than_are_reported(copied):
    change(copied, "arms=[real, more]", "audit.by=[]", "audit.action=ignore", "mix.share=[0.5, 0.02]")
    assert not [job for job in run_here(copied) if job.kind == "train" and job.arm != "more_at_2"]
    report = api.load_report(copied, stale=True)
    [advice] = report.shares
    assert (advice.share, advice.verdict) == (0.5, "helps") and advice.gain != report.verdicts[0].gain
    assert {row["share"] for row in rows(copied, "results.csv")} == {"n/a", "0.5", "0.02"}
    assert "Gain against share" in (copied / "artifacts/report/index.html").read_text()

    write_coco(copied.parent / "data", "test", [patches(f"x{i}", [7, i]) for i in range(30)], ["even", "odd"])
    change(copied, "data.path=../data", "evaluate.split=test", "seeds=[0]")
    run_here(copied)
    report = api.load_report(copied, stale=True)
    assert (report.shares[0].chosen_on, report.shares[0].gain) == ("val", report.verdicts[0].gain)


def test_compare_gives_the_reports_verdict_with_no_workspace(finished, tmp_path, capsys):
    truth, files = finished.parent / "data/instances_val.json", {}
    for arm, seed in ((arm, seed) for arm in ("real", "more") for seed in range(3)):
        model, out = finished / replace(TRAIN, arm=arm, seed=seed).output / "model", tmp_path / f"{arm}{seed}.json"
        subprocess.run(
            [sys.executable, finished / "trainer.py", "predict", model, truth.with_name("val"), out], check=True
        )
        files.setdefault(arm, []).append(str(out))
    assert not main(["compare", str(truth), "--baseline", *files["real"], "--candidate", *files["more"], "--json"])
    found, row = json.loads(capsys.readouterr().out), api.load_report(finished, stale=True).verdicts[0]
    assert found["verdict"] == "helps"
    assert [found[key] for key in ("gain", "low", "high")] == pytest.approx([row.gain, row.low, row.high], abs=1)
    assert api.compare(truth, files["more"], files["real"]).verdict == "hurts"
    assert api.compare(truth, files["real"][0], files["more"][0]).low is None
    for candidate, message in ((files["more"][:2], "one of each"), (files["more"][:1] * 3, "given twice")):
        with pytest.raises(InputError, match=message):
            api.compare(truth, files["real"], candidate)


def test_under_dvc_an_edited_script_or_source_makes_just_its_stages_stale(copied):
    change(copied, "arms=[real, more]", "seeds=[0]", "audit={by: [], action: ignore}", "mix.share=[0.5, 0.25]")
    assert "the source more" in command(copied, "geodiffusion", "run").lower()
    assert stale(copied) == set() and api.load_report(copied).results
    shutil.rmtree(copied.parent / "more")  # As in a fresh clone.
    assert stale(copied) == set()
    change(copied, "models.mine.first_class=0")
    assert {name.split("@")[0] for name in stale(copied) if "@mine" in name} == {"evaluate", "evaluate_more_at_25"}
    with (copied / "trainer.py").open("a") as script:
        script.write("# Edited.\n")
    assert {"train@mine-real-25-0-0", "train_more_at_25@mine-25-0-0"} <= stale(copied)
    assert "source@more" not in stale(copied)
    with pytest.raises(InputError, match="stale"):
        api.load_report(copied)


@pytest.mark.parametrize(
    "key, program, message",
    [
        ("train", "raise ValueError('no GPU')", "train .*failed with status 1, after 'ValueError: no GPU'. Its log is"),
        ("train", "pass", "left nothing in"),
        ("train", "import sys; open(sys.argv[2] + '/.weights', 'w')", "only hidden files"),
        ("predict", "pass", "wrote no file"),
        ("predict", "import sys; open(sys.argv[-1], 'w').write('[{}]')", "predict .*cannot be scored.*Its log is"),
    ],
)
def test_a_failure_names_the_command_and_its_log(key, program, message, copied):
    change(copied, f"models.mine.{key}={inline([sys.executable, '-c', program, *COMMAND[key][3:]])}")
    with pytest.raises(InputError, match=message) as raised:
        run_here(copied, "evaluate@mine-real-25-0-0")
    assert program in Path(str(raised.value).split("Its log is ")[1]).read_text().replace("'\"'\"'", "'")


def test_killing_the_stage_ends_the_command_and_its_children(copied):
    program = "import subprocess as s; open('child', 'w').write(str((p := s.Popen(['sleep', '99'])).pid)); p.wait()"
    change(copied, f"models.mine.train={inline([sys.executable, '-c', program, '{data}', '{model}'])}")
    run_here(copied, "split")
    with subprocess.Popen(TRAIN.command.split(), cwd=copied) as stage:
        child = psutil.Process(
            int(wait_for(lambda: (copied / "child").exists() and (copied / "child").read_text(), stage))
        )
        stage.kill()
    with contextlib.suppress(psutil.TimeoutExpired):
        child.wait(3)
    assert not child.is_running() or child.status() == psutil.STATUS_ZOMBIE


@pytest.mark.parametrize(
    "classes, outcome",
    [
        ("{}", r"sources.more: .*no class named 'Even'.*classes: \{Even: even\}"),
        ("{Even: eve}", "maps to 'eve'"),
        ("{Even: even, Od: odd}", "maps 'Od'"),
        ("{Even: null, odd: null}", "no box to train on"),
        ("{Even: null}", None),
    ],
)
def test_an_unmatched_class_is_refused_until_it_is_mapped_or_dropped(classes, outcome, copied):
    change(copied, "sources.more.classes={}", f"sources.more.classes={classes}")
    with pytest.raises(InputError, match=outcome) if outcome else contextlib.nullcontext():
        run_here(copied, "source@more")
    if not outcome:
        source = Shards(copied / "artifacts/more/images", "train")
        assert {box.label for record in source.records for box in record.boxes} == {1}
        assert read_json(copied / "artifacts/more/images/summary.json")["dropped"][
            "boxes of 'Even', which classes drops"
        ]
