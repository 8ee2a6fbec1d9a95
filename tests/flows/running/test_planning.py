import json
import re

import pytest
from commands import change, command, stale
from samples import square, write_coco

from detection.base.files import read_json
from detection.data.budgets import budget_ids
from detection.data.record import Box
from flows.cli import main
from flows.running.run import _checked_params
from flows.workspace.home import create
from tasks.params import load_params
from tasks.planning import preview


def write_data(folder, edit=lambda record: record):
    for split, count in (("train", 80), ("val", 8)):
        rows = [square(f"{split}{at}", [count, at]) for at in range(count)]
        write_coco(folder, split, [(edit(record), image) for record, image in rows])
    return folder


def plan(capsys, *words):
    capsys.readouterr()
    assert main(["plan", "--json", *words]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """The gpu preset on a machine with no GPU, so that nothing is timed."""
    assert main(["init", str(tmp_path / "w"), "--preset", "gpu", "--data", str(write_data(tmp_path / "data"))]) == 0
    monkeypatch.chdir(tmp_path / "w")
    return tmp_path / "w"


def test_the_gpu_preset_is_planned_on_a_laptop_and_committed(workspace, capsys):
    text = (workspace / "params.yaml").read_text()
    assert not command(workspace, "git", "status", "--porcelain") and re.search(r"anchor: \d+ +# Planned: \d+%", text)
    made = plan(capsys)
    assert made["assumed"] and 6 < made["hours"] <= 12 and made["steps"].keys() < stale(workspace)
    assert made["steps"]["finetune@25-0"] >= 3000 and made["steps"]["train@rtdetr-real-25-0-0"] >= 1500
    assert (workspace / "params.yaml").read_text() == text
    assert main(["plan", "--hours", "0.1"]) == 0
    assert re.search(r"assumed.*\n0.1 hours are too few.* needs \d", capsys.readouterr().out)


def test_what_was_edited_or_set_is_left_alone_and_the_rest_follows(workspace, capsys):
    before = load_params(workspace)
    change(workspace, "faster_rcnn.size=[96,72]")
    _checked_params(workspace, [f"draws={list(before.draws)}", "finetune.steps=8"])
    made, after = plan(capsys, "--hours", "100"), load_params(workspace)
    assert (after.faster_rcnn.size, after.draws) == ((96, 72), before.draws) and len(after.seeds) == 1
    assert after.faster_rcnn.anchor != before.faster_rcnn.anchor
    assert made["steps"]["finetune@25-0"] == made["steps"]["finetune@100-0"] == 8
    assert made["yours"] == ["draws", "faster_rcnn.size", "finetune.steps"]
    assert not re.search(
        r"(size: \[96, 72\]|steps: 8) +# Planned: the (median|floor)", (workspace / "params.yaml").read_text()
    )


@pytest.mark.parametrize("whole_up_to", [preview.WHOLE_UP_TO, (10, 1e9)])
def test_no_label_outside_the_smallest_budget_is_read(whole_up_to, workspace, tmp_path, capsys, monkeypatch):
    def with_specks(ids):
        specks = [Box(0, (at, 1, at + 2, 3)) for at in range(120)]
        write_data(tmp_path / "data", lambda record: record.with_boxes(specks) if record.id in ids else record)
        return plan(capsys)["settings"]

    monkeypatch.setattr(preview, "WHOLE_UP_TO", whole_up_to)
    budget = {id[6:-4] for id in budget_ids([f"train/train{at}.png" for at in range(80)], 25, 0)}
    others = {f"{split}{at}" for split in ("train", "val") for at in range(80)} - budget
    assert with_specks(set()) == with_specks(others) != with_specks(budget)


def test_only_the_cpu_and_gpu_presets_are_planned(tmp_path, monkeypatch, capsys):
    assert main(["init", str(tmp_path / "w"), "--preset", "smoke", "--hours", "2"]) == 2
    create(tmp_path / "w", "smoke", None)
    monkeypatch.chdir(tmp_path / "w")
    assert main(["plan"]) == 2 and "the smoke preset" in capsys.readouterr().err
    for hours in ("0", "nan", "1,5", "inf"):
        with pytest.raises(SystemExit):
            main(["plan", "--hours", hours])


def test_data_that_needs_a_setting_is_planned_once_it_has_it(tmp_path, capsys):
    (write_data(tmp_path / "data") / "train/train3.png").write_bytes(b"broken")
    assert main(["init", str(tmp_path / "w"), "--preset", "gpu", "--data", str(tmp_path / "data")]) == 0
    assert re.search("Not planned yet: .*train3.png", capsys.readouterr().out)
    assert _checked_params(tmp_path / "w", ["data.skip_broken=true"]).faster_rcnn.size == (128, 96)


@pytest.mark.slow
def test_a_planned_run_stops_before_the_generator_if_the_detector_cannot_learn(tmp_path):
    said = command(tmp_path, "geodiffusion", "init", "w", "--data", write_data(tmp_path / "data"))
    assert "timed here" in said and read_json(tmp_path / "w/plan.json")["promised_hours"] > 0
    small = [
        "faster_rcnn.train={steps: 2, lr: 1.0e-9}",
        "draws=[0]",
        "seeds=[0]",
        "budgets=[25]",
        "detectors=[faster_rcnn]",
    ]
    said = command(tmp_path / "w", "geodiffusion", "run", *(f"--set={each}" for each in small), status=1)
    assert (
        re.search("with all 80 real images, faster_rcnn scores .*--set trial=false", said) and "Traceback" not in said
    )
    assert not list((tmp_path / "w/artifacts/records").glob("finetune*"))
    assert "stopped before" in command(tmp_path / "w", "geodiffusion", "run", status=2)
    change(tmp_path / "w", "trial=false")
    assert "finetune@25-0" in stale(tmp_path / "w") and "trial" not in stale(tmp_path / "w")
