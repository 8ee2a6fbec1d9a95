"""The contract with DVC's internals, on a small pipeline that is not ours."""

import hashlib
import json
import os
from pathlib import Path

import pytest
from commands import command

from flows.workspace import dvc_adapter
from flows.workspace.dvc_adapter import Changes, open_pipeline, set_aside_torn_lock

GRAPH = """
stages:
  copy:
    matrix: {name: [a]}
    cmd: mkdir out && cp in.txt out/${item.name}
    params: [size]
    deps: [in.txt]
    outs: [out]
  count:
    cmd: wc -c out/a > n.txt
    deps: [out/a]
    outs: [n.txt]
"""
NONE = Changes(False, [], [], [])


def test_the_pipeline_is_read_compared_accepted_and_purged(tmp_path):
    command(tmp_path, "git", "init")
    dvc_adapter.init(tmp_path)
    for name, text in {"dvc.yaml": GRAPH, "params.yaml": "size: 1", "in.txt": "one"}.items():
        (tmp_path / name).write_text(text)
    with open_pipeline(tmp_path) as pipeline:
        copy, count = pipeline.stages.values()
    assert (copy.name, copy.inputs, copy.outputs, copy.has_run) == ("copy@a", (Path("in.txt"),), (Path("out"),), False)
    assert count.after == {"copy@a"} and not count.always_runs

    command(tmp_path, "dvc", "repro")
    (
        (tmp_path / "in.txt").write_text("three"),
        (tmp_path / "params.yaml").write_text("size: 2"),
        (tmp_path / "n.txt").unlink(),
    )
    with open_pipeline(tmp_path) as pipeline:
        assert pipeline.changes("copy@a") == Changes(False, ["size"], [Path("in.txt")], [])
        assert pipeline.changes("count").outputs == [Path("n.txt")]
        assert [pipeline.was_made_from("copy@a", Path("in.txt"), text) for text in ("one", "three")] == [True, False]
        pipeline.accept(["copy@a"])
    md5 = hashlib.md5(b"one").hexdigest()
    (cached := tmp_path / ".dvc/cache/files/md5" / md5[:2] / md5[2:]).chmod(0o644)
    with open_pipeline(tmp_path) as pipeline:
        assert pipeline.changes("copy@a") == NONE and (tmp_path / "out/a").read_text() == "one"
        pipeline.purge_damaged("copy@a")
        assert cached.exists()
        cached.write_text("two")
        pipeline.purge_damaged("copy@a")
    assert not cached.exists()

    assert not dvc_adapter.set_aside_torn_lock(tmp_path, tmp_path / "torn")
    (tmp_path / "dvc.lock").write_text((tmp_path / "dvc.lock").read_text()[:60] + "\n  fin")
    assert dvc_adapter.set_aside_torn_lock(tmp_path, tmp_path / "torn") and not (tmp_path / "dvc.lock").exists()


@pytest.mark.parametrize("written, kept", [(1, False), (None, True)])
def test_claims_are_dropped_only_if_their_process_id_was_reused(written, kept, tmp_path):
    (claims := tmp_path / dvc_adapter.CLAIMS).parent.mkdir(parents=True)
    claims.write_text(json.dumps({"write": {"artifacts/ingest": {"pid": os.getpid(), "cmd": "dvc repro"}}}))
    os.utime(claims, written and (written, written))
    dvc_adapter.drop_dead_claims(tmp_path)
    assert claims.exists() == kept


@pytest.mark.parametrize(("text", "is_torn"), [("", True), ("sch", True), ("schema: '2.0'\nstages: {}\n", False)])
def test_a_lock_file_that_a_kill_cut_at_its_start_is_set_aside(text, is_torn, tmp_path):
    (tmp_path / "dvc.lock").write_text(text)
    assert set_aside_torn_lock(tmp_path, tmp_path / "aside") == is_torn == (tmp_path / "aside").exists()
