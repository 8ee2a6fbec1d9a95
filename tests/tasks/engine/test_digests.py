import os
import shutil

import pytest

from tasks.engine import digests
from tasks.engine.digests import INSTALLED, code_digest, files_under, remembered_digest
from tasks.graph import STAGES


@pytest.mark.parametrize(
    "file, addition, reruns",
    [
        ("geodiffusion/canvas.py", '# A comment.\n"""A docstring."""', set()),
        ("geodiffusion/canvas.py", "X = 1", {"finetune", "check", "shortcuts", "sample", "fidelity"}),
        ("detection/evaluation/mistakes.py", "X = 1", {"audit"}),
        ("detection/data/formats/voc.py", "X = 1", {"ingest", "source"}),
        ("tasks/report/page.html", "<p>", {"report"}),
    ],
)
def test_an_edit_changes_the_source_digest_of_only_the_stages_it_can_reach(file, addition, reruns, tmp_path):
    for package in ("tasks", "geodiffusion", "detection"):
        shutil.copytree(INSTALLED / package, tmp_path / package)
    (tmp_path / file).write_text(f"{(tmp_path / file).read_text()}\n{addition}\n")
    assert {kind for kind in STAGES if code_digest(kind, tmp_path) != code_digest(kind)} == reruns


def test_raw_data_is_known_by_content_and_read_only_when_it_changes(tmp_path, monkeypatch):
    file = tmp_path / "labels.txt"

    def digest():
        return remembered_digest(tmp_path, [file], tmp_path / "memory.json")

    file.write_text("0 0.5")
    os.utime(file, (1, 1))
    before = digest()
    file.touch()
    assert digest() == before
    with monkeypatch.context() as patch:
        patch.delattr(digests, "file_digest")
        assert digest() == before
    stat = file.stat()
    while file.stat().st_ctime_ns == stat.st_ctime_ns:  # The kernel's clock moves in ticks.
        file.write_text("1 0.5")
    os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert digest() != before


def test_a_models_files_include_linked_folders_and_nothing_hidden(tmp_path):
    for name in ("model/.git/index", "model/vae/weights", "elsewhere/weights"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch()
    (tmp_path / "model/unet").symlink_to(tmp_path / "elsewhere")
    assert files_under(tmp_path / "model") == [tmp_path / f"model/{part}/weights" for part in ("unet", "vae")]
