import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from samples import smoke

from detection.base.documents import load_yaml, parse_yaml
from detection.base.errors import InputError
from flows.cli import PRESETS as PRESET_NAMES
from flows.cli import main
from flows.workspace.dvc_file import DvcFile, Shape
from flows.workspace.params_file import edited, parse_setting
from flows.workspace.presets import preset_text
from flows.workspace.rendered import rendered_files
from flows.workspace.schema import keys_of
from tasks.engine.digests import differences
from tasks.graph import VERSIONS
from tasks.params import TAKEN, Params, load_params, parse_params

CHECKOUT = Path(__file__).parents[3]


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    (tmp_path / ".dvc").mkdir()
    (tmp_path / "params.yaml").write_text(preset_text("smoke"))
    (tmp_path / "dvc.yaml").write_text(DvcFile().rendered(Shape.of(load_params(tmp_path))))
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    "setting, message",
    [
        ("budgets=[0,50]", "budgets: should be greater than or equal to 1, not 0"),
        ("budgets=[0.1]", "budgets: should be a valid integer, not 0.1"),
        ("budgets=[50,50]", "budgets: list at least one, and each only once"),
        ("seeds=3", "seeds must be a list in square brackets, not 3"),
        ("arms=[real,sub]", "paste, repeat, not 'sub'"),
        ("finetune.stepz=5", "unknown key finetune.stepz (did you mean steps?)"),
        ("rule.x=5", "unknown key rule.x"),
        ("finetune.epochs=5", "finetune: give one of steps and epochs"),
        ("data.path=/no/such/folder", "data.path: /no/such/folder does not exist"),
        ("data.path=..", "holds the workspace"),
        ("generator.base=./missing", "generator.base: './missing' is neither"),
        ("generator.size=[66,48]", "size must be a multiple of 4"),
        ("finetune.tune=lora", "lora needs a generator.base"),
        ("generator.released=a/b", "list the arm full in place of subset"),
        ("layouts.restage.night=0.5", "needs generator.weather"),
        ("verdict.budget=0", "verdict.budget"),
        ("faster_rcnn.start=gone", "faster_rcnn.start: 'gone' does not exist"),
        ("layouts.placing.favour={cat: 100}", "layouts.placing: favour has no effect while added is 0"),
        ("layouts.redraw=0.9", "redraw has no effect while real_backgrounds is 0"),
        ("sampler={guidance: 1, guided: 0.5}", "guided has no effect"),
        ("finetune.lora_rank=4", "lora_rank has no effect"),
        ("audit.action=drop", "audit: action has no effect"),
        ("data.group=(", "not a regular expression"),
        ("budgets", "write KEY=VALUE"),
        ("budgets=[1", "not valid YAML"),
    ],
)
def test_a_bad_setting_gets_one_line_and_changes_nothing(workspace, capsys, setting, message):
    assert main(["run", "--set", "draws=[1]", "--set", setting]) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert message in line
    assert (workspace / "params.yaml").read_text() == preset_text("smoke")


@pytest.mark.parametrize(
    "old, new, message",
    [("rule:", "rules:", "unknown key rules"), ("draws:", "seeds:", "duplicate key"), ("  flip", "\tflip", ", line ")],
)
def test_a_bad_file_gets_one_line(workspace, capsys, old, new, message):
    (workspace / "params.yaml").write_text((workspace / "params.yaml").read_text().replace(old, new))
    assert main(["run"]) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert "params.yaml" in line and message in line


def test_set_changes_only_its_own_lines(workspace):
    text, params = edited(
        workspace / "params.yaml", list(map(parse_setting, ["finetune.lr=1e-4", "sampler={steps: 9}"]))
    )
    assert (params.finetune.lr, params.sampler.steps, params.sampler.name) == (0.0001, 9, "ddim")
    assert len(set(text.splitlines()) - set(preset_text("smoke").splitlines())) == 2


def as_dvc_leaves_it(path):
    """`dvc exp run -S` writes the whole file again, and leaves comments in odd places."""
    from dvc.utils.hydra import apply_overrides

    apply_overrides(path, ["sampler.steps=8"])


def in_block_style(path):
    with path.open("r+") as file:
        data = yaml.safe_load(file.read().replace("e-", "e-0"))
        file.seek(0), file.truncate(), yaml.safe_dump(data, file, default_flow_style=False)


def with_an_alias(path):
    text = path.read_text().replace("\nfaster_rcnn:\n", "\nfaster_rcnn: &shared\n")
    path.write_text(text[: text.index("\njudge:")] + "\njudge: *shared" + text[text.index("\nruntime:") :])


def as_json(path):
    path.write_text(json.dumps(load_yaml(path), indent=1))


def with_windows_line_ends(path):
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))


@pytest.mark.parametrize("rewrite", [as_dvc_leaves_it, in_block_style, with_an_alias, as_json, with_windows_line_ends])
def test_set_works_on_any_valid_yaml(rewrite, workspace):
    rewrite(path := workspace / "params.yaml")
    before = load_params(workspace)
    settings = ["seeds=[0,1,2]", "faster_rcnn.train.steps=5", "paste.placing.favour={'a: b': 2}", "data.path=x #y"]
    text, params = edited(path, list(map(parse_setting, settings)))
    changed = {key for key, _, _ in differences(before.model_dump(), params.model_dump())}
    assert changed == {"seeds", "faster_rcnn.train.steps", "data.path", "paste.placing.favour"}
    assert params.paste.placing.favour == {"a: b": 2}
    assert text.count("#") >= path.read_text().count("#") or rewrite is with_an_alias


@pytest.mark.parametrize("name", PRESET_NAMES)
def test_a_new_workspace_states_and_explains_every_setting(name):
    text = preset_text(name)
    raw = parse_yaml(text, name)
    assert raw == parse_params(raw).model_dump(mode="json") and list(raw)[:3] == ["budgets", "arms", "detectors"]
    assert all(line.partition("  # ")[2] for line in text.splitlines() if line.startswith(" "))


def test_every_key_has_a_meaning():
    def keys(section):
        return [inner for key in keys_of(section) for inner in [key, *(keys(key.section) if key.section else [])]]

    assert len(keys(Params)) > 200 and [key.name for key in keys(Params) if not key.meaning] == []


def test_the_checkouts_rendered_files_are_current():
    """`make rendered` writes them again."""

    def tracked(name):
        return subprocess.run(["git", "show", f":{name}"], cwd=CHECKOUT, capture_output=True, text=True).stdout

    assert {name: tracked(name) for name in rendered_files()} == rendered_files()


def test_sections_that_an_experiment_does_not_use_are_optional():
    whole = parse_yaml(preset_text("smoke"), "smoke") | {"arms": ["real"], "detectors": ["faster_rcnn"]}
    needed = ["budgets", "arms", "detectors", "seeds", "draws", "rule", "data", "verdict", "augment", "faster_rcnn"]
    least = {key: whole[key] for key in needed} | {"evaluate": {"split": "val"}}
    assert parse_params(least).generator is None
    with pytest.raises(InputError, match="paste is missing, and the arm paste needs it"):
        parse_params(least | {"arms": ["real", "paste"]})


def test_init_leaves_other_folders_alone(workspace, capsys):
    assert main(["init", "."]) == main(["init", "new", "--data", "missing"]) == main(["ingest", ".", "."]) == 2
    assert len(capsys.readouterr().err.splitlines()) == 3 and not (workspace / "new").exists()


@pytest.mark.slow
def test_the_libraries_import_without_the_orchestrators():
    modules = "geodiffusion.checkpoint, detection.checkpoint, detection.data.formats.detect"
    heavy = {"prefect", "dvc", "nuimages", "nuscenes", "mmdet"}
    check = f"import sys, {modules}; sys.exit(bool({heavy} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"sources": {"real": {"path": "a"}}}, "the name real is taken"),
        ({"sources": {"../up": {"path": "a"}}}, "must start with a letter"),
        ({"sources": {"a": {"pth": "a"}}}, "unknown key sources.a.pth .did you mean path"),
        ({"sources": {"a": {"path": "a"}, "A": {"path": "a"}}}, "the name a twice"),
        ({"variants": {"bold": {}}}, "start with subset_"),
        ({"variants": {"subset_a": {"mix": {"share": 0.5}}}}, "and not mix"),
        ({"variants": {"subset_a": {"sampler": {"steps": 0}}}}, "variants.subset_a.sampler.steps"),
        ({"models": {"a": {"kind": "yolo"}}}, "models.a.kind: should be transformers or command"),
        ({"models": {"a": {"kind": "command", "format": "yolo", "train": "x {data}", "predict": ["x"]}}}, "no shell"),
        (
            {"models": {"a": {"kind": "command", "format": "voc", "train": ["x", {"data": None}], "predict": ["x"]}}},
            "in quotes",
        ),
        (
            {
                "models": {
                    "a": {"kind": "command", "format": "voc", "train": ["{data}{model}{images}"], "predict": ["x"]}
                }
            },
            "cannot be given .images",
        ),
        ({"mix__share": [0.5, 0.501]}, "same percent"),
    ],
)
def test_a_bad_source_variant_or_model_is_named(changes, message):
    with pytest.raises(InputError, match=message):
        smoke(**changes)


def test_no_source_or_model_can_take_a_stages_name():
    assert VERSIONS.keys() <= set(TAKEN)
