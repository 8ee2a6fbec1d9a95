"""The GPU's path, as far as a machine with none can follow it."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from commands import change, command, run_here, small_workspace, stale
from early_rank import outlast_the_other
from learning import start
from safetensors.torch import load_file
from samples import smoke

from detection.base import devices
from detection.base.errors import InputError
from flows.running import gpus, rehearsing
from flows.running.staleness import make_plan
from flows.workspace.dvc_adapter import CLAIMS, drop_dead_claims
from geodiffusion.checkpoint import load_generator
from tasks.engine.runtime import Runtime
from tasks.engine.scratch import scratch_folder
from tasks.graph import Job
from tasks.params import load_params
from tasks.training.distributed import launch

TESTS = Path(__file__).parent


@pytest.mark.slow
def test_every_stage_runs_offline_on_a_fake_device_which_catches_planted_mistakes(tmp_path):
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "empty"), "USE_HUB_KERNELS": "1"}
    environment = os.environ | offline | {"PYTHONPATH": f"{TESTS.parent}:{TESTS}"}
    command(tmp_path, sys.executable, "-P", TESTS / "every_stage.py", tmp_path, env=environment)


def test_a_gpu_that_torch_cannot_use_stops_the_run_and_names_the_torch_to_install(tmp_path, monkeypatch):
    assert devices.usable_device().type == "cpu"
    (tmp_path / "nvidia0").touch()
    monkeypatch.setattr(devices, "DEVICE_FILES", tmp_path)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    if torch.cuda.is_available():
        pytest.skip("torch can use this machine's GPU")
    with pytest.raises(InputError, match=r"cannot use this machine's GPU.*torch==\S+\+cu126"):
        devices.usable_device()
    assert devices.usable_device("cpu").type == "cpu"
    monkeypatch.setenv("PATH", "")  # With no nvidia-smi, torch is asked.
    monkeypatch.setattr(gpus, "describe_gpus", lambda: gpus.Cards(2, "", 16))
    assert gpus.usable_gpus(Runtime()) == ["0", "1"] and gpus.usable_gpus(Runtime(device="cpu")) == []


def test_the_fork_server_sees_no_gpu(monkeypatch):
    import psutil

    from flows.running.fork_server import fork_server

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    before = set(psutil.Process().children())
    with fork_server({}, []):
        [server] = set(psutil.Process().children()) - before
        while not (environment := server.environ()):
            pass
        assert environment["CUDA_VISIBLE_DEVICES"] == ""


def test_a_process_that_finishes_early_waits_for_no_other_and_ends_none(tmp_path):
    assert launch(2, False, outlast_the_other, tmp_path / "second.json") is True


def as_pickles(folder, extra=None):
    """As diffusers 0.4.1 wrote them."""
    for path in folder.glob("*/*.safetensors"):
        name = "pytorch_model.bin" if path.name == "model.safetensors" else f"{path.stem}.bin"
        weights = {key: value.clone() for key, value in load_file(path).items()}
        if path.parent.name == "vae":
            for new, old in (("to_q", "query"), ("to_k", "key"), ("to_v", "value"), ("to_out.0", "proj_attn")):
                weights = {key.replace(new, old): value for key, value in weights.items()}
        torch.save(weights | (extra or {}), path.with_name(name))
        path.unlink()
    return folder


def test_the_authors_bin_files_are_read_as_weights_and_one_with_code_is_refused(released, tmp_path):
    class Code:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    expected = load_generator(released).state_dict()
    found = load_generator(as_pickles(shutil.copytree(released, tmp_path / "bin"))).state_dict()
    assert all(torch.equal(found[key], value) for key, value in expected.items())
    with pytest.raises(InputError, match="pytorch_model.bin is damaged, or holds more than weights"):
        load_generator(as_pickles(shutil.copytree(released, tmp_path / "code"), {"more": Code()}))
    assert not (tmp_path / "ran").exists()


def test_no_model_would_fetch_kernels(stable_diffusion, tmp_path, monkeypatch):
    monkeypatch.setenv("USE_HUB_KERNELS", "1")
    config = shutil.copytree(stable_diffusion, tmp_path / "base") / "text_encoder/config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"attn_implementation": "eager"}))
    model = start(smoke(generator__base=str(tmp_path / "base"))).text_encoder
    assert not model.use_kernels and model.config._attn_implementation == "sdpa"


def test_running_out_of_memory_in_the_optimiser_says_what_would_fit(stable_diffusion, tmp_path, monkeypatch):
    def full(*_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    folder = small_workspace(tmp_path, f"generator.base={stable_diffusion}", "arms=[subset]")
    monkeypatch.setattr("tasks.training.loop._update", full)
    with pytest.raises(InputError, match=r"finetune does not fit.* \d+ GB for lora"):
        run_here(folder, "finetune")


def test_a_stage_that_runs_on_another_host_keeps_its_claims(tmp_path):
    folder = small_workspace(tmp_path)
    with subprocess.Popen(["true"]) as gone:  # Here, its id is no process's.
        pass
    claims = json.dumps({"write": {"artifacts/ingest": {"pid": gone.pid, "cmd": "dvc repro"}}})
    (folder / CLAIMS).write_text(claims)
    with scratch_folder(folder, Job("ingest"), "key"):
        assert "ingest" in stale(folder)
        drop_dead_claims(folder)
        assert (folder / CLAIMS).read_text() == claims
    drop_dead_claims(folder)
    assert not (folder / CLAIMS).exists()


@pytest.mark.slow
def test_a_long_run_is_rehearsed_so_that_a_fault_in_its_last_stages_shows_first(tmp_path):
    folder = small_workspace(tmp_path, "detectors=[faster_rcnn]", "runtime.jobs=1")
    assert not rehearsing.may_be_long(folder, load_params(folder), make_plan(folder, "report"), [])
    (folder / "features").mkdir()
    (folder / "features/config.json").write_text("{}")
    change(folder, "finetune.steps=10000000", "fidelity.dinov2=features")
    said = command(folder, "geodiffusion", "run", status=2)
    assert "finetune passed" in said and "the rehearsal failed at oracle" in said and "Traceback" not in said
    assert "ingest" not in stale(folder) and not (folder / "artifacts/subset").exists()
