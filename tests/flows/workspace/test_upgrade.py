"""Workspaces, shards and checkpoints that earlier releases made with their own code, taken from git."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from commands import change, command, digests, stale
from samples import square, write_coco

from detection.base.files import read_json
from detection.checkpoint import load_detector
from detection.data.shards import Shards
from flows.cli import main
from flows.workspace import upgrade
from geodiffusion.drawing import draw
from tasks.params import load_params

CHECKOUT = Path(__file__).parents[3]
RELEASES = ("89031e4", "cd08ef3")
SETTINGS = [
    "data.path=../data",
    "detectors=[faster_rcnn]",
    "arms=[subset,paste]",
    "fidelity.moved=false",
    "layouts.placing.favour={red: 5}",
]
TRAINED = ("finetune", "sample", "judge", "train", "paste")
MINE = "  # My own stage.\n  count:\n    cmd: ls > n.txt\n    deps: [artifacts/ingest]\n    outs: [n.txt]\n"
pytestmark = pytest.mark.slow


def apart_from_paste(names):
    """That arm has a new version."""
    return [name for name in names if "paste" not in name]


@pytest.fixture(scope="module")
def made_by(tmp_path_factory):
    """Each dataset has no val split, so the release made one. The two releases run side by side."""
    roots, runs = {}, []
    for commit in RELEASES:
        archive = subprocess.run(["git", "archive", commit], cwd=CHECKOUT, capture_output=True)
        if archive.returncode:
            pytest.skip(f"this checkout has no commit {commit}")
        code, roots[commit] = tmp_path_factory.mktemp("code"), (root := tmp_path_factory.mktemp(commit))
        subprocess.run(["tar", "-x"], input=archive.stdout, cwd=code, check=True)
        write_coco(root / "data", "train", [square(f"photo{at}x", at) for at in range(16)])
        script = 'geodiffusion init w --preset smoke && cd w && geodiffusion run "$@"'
        words = ["sh", "-c", script, "sh", *(f"--set={each}" for each in SETTINGS)]
        runs.append(subprocess.Popen(words, cwd=root, env={**os.environ, "PYTHONPATH": str(code)}))
    assert [run.wait(600) for run in runs] == [0, 0]
    return roots


@pytest.fixture
def old(made_by, tmp_path, monkeypatch):
    def copy(commit):
        shutil.copytree(made_by[commit], tmp_path / "copy")
        monkeypatch.chdir(tmp_path / "copy/w")
        return Path.cwd()

    return copy


def files(workspace):
    paths = [*workspace.glob("*.*"), *(workspace / "artifacts").rglob("*")]
    return {path: path.read_bytes() for path in paths if path.is_file()}


def interrupt(*_):
    raise KeyboardInterrupt


def kinds(names):
    return {name.split("@")[0] for name in names}


@pytest.mark.parametrize("commit", RELEASES)
def test_what_a_release_stored_opens(commit, old, tmp_path):
    artifacts = old(commit) / "artifacts"
    origins = {
        name: {r.origin for r in Shards(artifacts / name, "train").records}
        for name in ("ingest", "subset/data/50-0/shards", "paste/data/50-0")
    }
    assert list(origins.values()) == [{"real"}, {"generated"}, {"pasted"}]
    assert draw(artifacts / "subset/generator/50-0", {"bbox": [["red", 0.1, 0.1, 0.6, 0.6]]})[0].image.size == (64, 48)
    assert load_detector(artifacts / "subset/detector/faster_rcnn-50-0-0").class_names == ["red", "blue"]
    assert main(["export", "split@50-0", str(tmp_path / "out"), "--format", "coco", "--add", "sample@50-0"]) == 0


@pytest.mark.parametrize("commit", RELEASES)
def test_an_upgrade_says_what_will_rerun_and_keeps_the_rest(commit, old, capsys):
    workspace = old(commit)
    (graph := workspace / "dvc.yaml").write_text(graph.read_text().replace("\nmetrics:", f"\n{MINE}\nmetrics:"))
    before, made, val = files(workspace), digests(workspace), Shards(workspace / "artifacts/ingest", "val").records
    assert main(["run", "--set", "seeds=[1]"]) == 2 and "geodiffusion upgrade" in capsys.readouterr().err
    assert main(["upgrade", "--dry-run"]) == 0 and files(workspace) == before
    said = capsys.readouterr().out
    assert "makes evaluate differently" in said and "layouts.placing.favour has no effect" in said

    assert main(["upgrade"]) == 0 and MINE in graph.read_text()
    after = files(workspace)
    assert {path.name for path in before if after[path] != before[path]} == {"params.yaml", "dvc.yaml", "dvc.lock"}
    reruns = {"ingest", "split", "oracle", "fidelity", "evaluate", "report_arm", "report"}
    assert kinds(apart_from_paste(stale(workspace))) == reruns and "makes paste differently" in said
    assert load_params(workspace).layouts.placing.favour == {}
    assert list(read_json(workspace / "held_out.json")["val"]["images"]) == [record.id for record in val]
    if commit == RELEASES[-1]:
        ran = [
            line.split()[1] for line in command(workspace, "geodiffusion", "run").splitlines() if " done in " in line
        ]
        assert kinds(apart_from_paste(ran)) == reruns
        assert all(
            digests(workspace)[name] == made[name] for name in apart_from_paste(made) if name.startswith(TRAINED)
        )
        assert stale(workspace) == set() and main(["upgrade"]) == 0 and "up to date" in capsys.readouterr().out


def test_keep_holds_on_to_a_stage_whose_data_this_release_would_change(old, monkeypatch, capsys):
    workspace = old(RELEASES[-1])
    monkeypatch.setattr(
        "detection.data.leaks.names.originals", lambda ids: [f"pair {at // 2}" for at in range(len(ids))]
    )
    assert main(["upgrade", "--dry-run"]) == 0 and "the training images will change" in capsys.readouterr().out
    assert main(["upgrade", "--keep", "finetune"]) == 0
    assert set(read_json(workspace / "upgrades.json")[0]["kept"]) == {"ingest", "split@50-0", "encode", "finetune@50-0"}
    assert kinds(apart_from_paste(stale(workspace))) == {"oracle", "fidelity", "evaluate", "report_arm", "report"}


def test_a_stage_whose_settings_changed_is_not_accepted_and_an_interrupted_upgrade_is_undone(old, monkeypatch, capsys):
    workspace = old(RELEASES[-1])
    change(workspace, "layouts.placing.favour={}", "finetune.steps=9")
    assert main(["upgrade", "--keep", "finetune"]) == 2 and "finetune.steps changed" in capsys.readouterr().err
    with monkeypatch.context() as patch:
        patch.setattr(upgrade, "write_stamps", interrupt)
        assert main(["upgrade"]) == 130
    assert main(["status"]) == 2 and "was interrupted" in capsys.readouterr().err
    assert main(["upgrade"]) == 0
    assert {"finetune", "sample"} <= kinds(stale(workspace)) and not {"judge", "encode"} & kinds(stale(workspace))
