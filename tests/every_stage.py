"""Every stage that touches a device, with every detector and conditioning: tiny, offline, and with random weights.

As a program, it runs them on the fake CUDA device, and then again with planted mistakes, each of which must fail.
"""

import contextlib
import sys
from pathlib import Path
from unittest.mock import patch

from samples import square, write_coco
from tiny_base import write_backbone, write_detector, write_features, write_stable_diffusion

from detection.base.files import read_json
from flows.workspace.params_file import parse_setting, with_changes
from flows.workspace.presets import preset_text
from tasks.engine.execute import execute
from tasks.engine.garbage import collect_seldom
from tasks.engine.scratch import clear_scratch
from tasks.engine.stamps import write_stamps
from tasks.graph import STAGES, Job, jobs
from tasks.params import load_params

SMALL = "{backbone: {weights: ../backbone.safetensors}, train: {steps: 1, batch: 2}}"
SHARED = [
    "data.path=../data",
    "budgets=[100]",
    "finetune={steps: 2, batch: 2, ema: 0.9}",
    "fidelity={images: 2, moved: false}",
    *(f"{name}={SMALL}" for name in ("faster_rcnn", "diffusiondet", "judge")),
    "detectors=[faster_rcnn]",
]
EXEMPLARS = "conditioning: tokens+canvas+exemplars"
EXPERIMENTS = {
    "detectors": [
        "arms=[real]",
        "models={detr: {kind: transformers, model: ../detr}, rt: {kind: transformers, model: ../rt_detr_v2}}",
        "detectors=[faster_rcnn, diffusiondet, detr, rt]",
        "faster_rcnn={mmdet: faster_rcnn}",
        "diffusiondet={federated: 2, tile_size: [48, 48], train: {steps: 2}}",
    ],
    "small": [
        f"variants.subset_exemplars={{generator: {{{EXEMPLARS}, window: [32, 32], grid: [16, 16]}}}}",
        "variants.subset_tokens={generator: {conditioning: tokens}, sampler: {name: plms, reuse: 2}}",
        "arms=[real, subset, subset_exemplars, subset_tokens]",
        "layouts={real_backgrounds: 0.5, placing: {added: 1}, aim: true}",
        "trial=true",
    ],
    "stable diffusion": [
        "generator={base: ../base, conditioning: tokens}",
        "finetune={tune: lora, optimizer: adamw}",
        "runtime.gradient_checkpointing=true",
        "sampler={name: dpm, steps: 6, fast: auto}",
        "check={features: ../features, objects: 16, stop: false}",
        "fidelity={dinov2: ../features, dinov2_side: 28}",
    ],
    "outside": [
        "sources.more={path: ../data/instances_train.json}",
        "arms=[real, more]",
        "audit.by=[faster_rcnn]",
        "mix.share=[0.5, 0.25]",
        "evaluate.split=test",
        "fidelity={dinov2: ../features, dinov2_side: 28}",
    ],
}


def write_inputs(root):
    for at, (split, count) in enumerate((("train", 4), ("val", 2), ("test", 2))):
        write_coco(root / "data", split, [square(f"{split}{i}", [at, i]) for i in range(count)])
    (root / "base").mkdir()
    write_stable_diffusion(root / "base")
    write_backbone(root / "backbone.safetensors")
    write_features(root / "features")
    for name in ("detr", "rt_detr_v2"):
        write_detector(name, root / name)


def run(root, name, precision):
    """Returns the device that each kind of stage recorded."""
    (folder := root / name).mkdir()
    settings = [*SHARED, *EXPERIMENTS[name], f"runtime={{device: cuda, precision: {precision}, checkpoint_seconds: 0}}"]
    (folder / "params.yaml").write_text(with_changes(preset_text("smoke"), list(map(parse_setting, settings))))
    with contextlib.chdir(folder):
        write_stamps(params := load_params(folder), folder)
        todo = list(jobs(params).values())[1:]
        for job in todo:
            execute(job, folder)
            clear_scratch(folder, job)
        return {job.kind: read_json(job.record)["device"] for job in todo if job.stage.gpus != "none"}


def _caught(root, job, target, mistake):
    with contextlib.chdir(root / "small"), patch(target, mistake):
        try:
            execute(job, Path.cwd())
        except RuntimeError as error:
            return "same device" in str(error)
    return False


if __name__ == "__main__":
    collect_seldom()

    import numpy as np
    import torch
    from fake_cuda import fake_cuda

    write_inputs(root := Path(sys.argv[1]))
    with fake_cuda():
        devices = {kind: device for name in EXPERIMENTS for kind, device in run(root, name, "fp32").items()}
        assert devices == {kind: "Fake GPU" for kind, stage in STAGES.items() if stage.gpus != "none"}, devices
        on_cpu = lambda _, arrays: torch.from_numpy(np.stack(arrays))  # noqa: E731
        assert _caught(root, Job("finetune", None, "subset", 100, 0), "geodiffusion.model.Generator._stacked", on_cpu)
        images_on_cpu = lambda *given: on_cpu(*given).permute(0, 3, 1, 2) / 255  # noqa: E731
        scoring = Job("evaluate", "faster_rcnn", "real", 100, 0, 0)
        assert _caught(root, scoring, "detection.detectors.interface.Detector._stacked", images_on_cpu)
