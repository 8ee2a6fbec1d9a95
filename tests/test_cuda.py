"""What only a GPU can show. `make test-gpu` runs these, offline and with random weights."""

from dataclasses import replace

import every_stage
import numpy as np
import pytest
import torch
from learning import detector, examples, finetune, layouts, obedience, start
from samples import smoke
from tiny_base import write_backbone

from detection.checkpoint import load_detector
from detection.data.images import decode
from detection.data.mix import Mix
from detection.data.settings import Augment, Recipe
from detection.data.shards import Shards
from detection.evaluation.metrics import Scorer
from geodiffusion.checkpoint import load_generator, save_generator
from geodiffusion.layouts import Request
from geodiffusion.sampler import generate
from geodiffusion.settings import Sampler
from tasks.engine.runtime import Runtime
from tasks.training.loop import train
from tasks.training.sampling import Sampling

pytestmark = pytest.mark.gpu
PRECISIONS = pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("name", every_stage.EXPERIMENTS)
def test_every_stage_runs(name, precision, tmp_path):
    every_stage.write_inputs(tmp_path)
    assert set(every_stage.run(tmp_path, name, precision).values()) == {torch.cuda.get_device_name()}


@PRECISIONS
@pytest.mark.parametrize("kind", ["faster_rcnn", "diffusiondet", "mmdet"])
def test_a_detector_learns_and_scores_the_same_on_a_cpu(kind, precision, squares, tmp_path):
    weights = {"weights": str(write_backbone(tmp_path / "backbone.safetensors"))}
    model = detector(kind, faster_rcnn__backbone=weights, diffusiondet__backbone=weights | {"width": 32})
    val = Shards(squares, "val")
    pixels = [decode(val.image(index), model.size) for index in range(len(val))]

    def score(model):
        return Scorer(val.records, model.detect(val.records, pixels), val.header.things).scores()

    recipe, runtime = (
        Recipe(steps=300, batch=4, lr=2e-3, warmup=20, clip=1.0),
        Runtime(device="cuda", precision=precision),
    )
    mix = Mix(Shards(squares, "train"), None, size=model.size, batch=4, rule="equal", augment=Augment(), seed=0)
    train(model, mix, recipe, steps=300, seed=0, checkpoints=tmp_path / "state", runtime=runtime)
    assert next(model.parameters()).is_cuda and score(model)["AP50"] > 70
    model.save(tmp_path)
    assert score(load_detector(tmp_path))["mAP"] == pytest.approx(score(model)["mAP"], abs=2)


@PRECISIONS
def test_the_generator_learns_and_draws_the_same_on_a_cpu(precision, squares, tmp_path):
    runtime = {"device": "cuda", "precision": precision, "workers": 2}
    params = smoke(finetune__steps=180, generator__scratch__widths=[32, 32], runtime=runtime)
    generator = start(params)
    asked = layouts(generator, squares)
    finetune(generator, params, squares, tmp_path)
    save_generator(generator, tmp_path / "saved")
    sampling = Sampling(generator, params.sampler, params.runtime, Shards(squares, "val"))
    images = list(sampling.images(list(map(Request, asked))))
    assert obedience(images, asked) > 0.7
    on_cpu = generate(load_generator(tmp_path / "saved"), asked, params.sampler)
    assert np.abs(np.array(images, int) - on_cpu).mean() < 2


@pytest.mark.parametrize("precision, optimizer", [("bf16", "adamw"), ("fp16", "muon"), ("fp16", "sgd")])
def test_a_resumed_run_follows_an_unbroken_one(precision, optimizer, squares, tmp_path):
    runtime = {"device": "cuda", "precision": precision, "checkpoint_seconds": 0}
    params = smoke(finetune={"optimizer": optimizer, "ema": 0.9}, runtime=runtime)

    def fit(name, stop=None):
        generator, asked = start(params), []
        batches = examples(generator, params, squares, tmp_path)

        def stopping(step, places):
            if step == stop:
                raise KeyboardInterrupt
            asked.append(step)
            return batches(step, places)

        more = {"steps": 12, "seed": 0, "checkpoints": tmp_path / name, "runtime": params.runtime}
        return train(generator, stopping, params.finetune, **more), asked[0]

    with pytest.raises(KeyboardInterrupt):
        fit("broken", stop=5)
    assert fit("broken") == (pytest.approx(fit("whole")[0], rel=0.02), 5)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("tune", ["all", "tokens", "lora"])
def test_stable_diffusion_tunes_samples_and_inpaints(tune, precision, stable_diffusion, squares, tmp_path):
    runtime = {"device": "cuda", "precision": precision, "gradient_checkpointing": True}
    recipe = {"tune": tune, "steps": 8, "optimizer": "adamw"}
    params = smoke(generator__base=str(stable_diffusion), finetune=recipe, runtime=runtime)
    generator, real = start(params), Shards(squares, "val")
    before = generator.text_encoder.get_input_embeddings().weight.detach().clone()
    finetune(generator, params, squares, tmp_path)
    assert not torch.equal(generator.text_encoder.get_input_embeddings().weight.cpu(), before)
    save_generator(generator, tmp_path / "saved")
    plain, painted = layouts(generator, squares)[:2]
    requests = [Request(plain), Request(replace(painted, source_layout=real.records[1].id), painted.boxes[:1])]
    for name in ("plms", "ddim", "dpm"):
        sampler, on_cpu = (
            Sampler(name=name, steps=4),
            params.runtime.model_copy(update={"device": "cpu", "precision": "fp32"}),
        )
        images, expected = (
            np.array(list(Sampling(load_generator(tmp_path / "saved"), sampler, where, real).images(requests)), int)
            for where in (params.runtime, on_cpu)
        )
        assert np.abs(images - expected).mean() < 0.1 * expected.std()


def test_sampling_halves_its_batch_until_it_fits(squares, capsys):
    params = smoke(generator__size=[512, 384], runtime={"device": "cuda", "device_batch": 16})
    generator, real = start(params), Shards(squares, "val")
    requests = list(map(Request, layouts(generator, squares)))
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    whole = np.array(list(Sampling(generator, params.sampler, params.runtime, real).images(requests)), int)
    needed = torch.cuda.max_memory_allocated() - before
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(
        (torch.cuda.memory_reserved() + needed / 2) / torch.cuda.mem_get_info()[1]
    )
    try:
        parts = list(Sampling(generator, params.sampler, params.runtime, real).images(requests))
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert "going on with 8 images" in capsys.readouterr().out
    assert np.abs(whole - parts).mean() < 0.5


@pytest.mark.parametrize("tune, checkpointing", [("all", False), ("lora", True)])
def test_compiling_changes_neither_losses_nor_images(tune, checkpointing, stable_diffusion, squares, tmp_path):
    """The second batch has other layouts, so it shows a canvas that compiled code has kept from the first."""
    losses, images, real = {}, {}, Shards(squares, "val")
    for compiled in (False, True):
        runtime = {"device": "cuda", "compile": compiled, "gradient_checkpointing": checkpointing, "device_batch": 4}
        recipe = {"tune": tune, "steps": 6, "batch": 4, "optimizer": "adamw"}
        params, folder = (
            smoke(generator__base=str(stable_diffusion), finetune=recipe, runtime=runtime),
            tmp_path / str(compiled),
        )
        generator = start(params)
        torch.nn.init.normal_(generator.canvas.out.weight, std=0.1)
        losses[compiled] = finetune(generator, params, squares, folder)
        save_generator(generator, folder / "saved")
        sampling = Sampling(
            load_generator(folder / "saved"), Sampler(name="dpm", steps=4, reuse=2), params.runtime, real
        )
        images[compiled] = np.array(list(sampling.images(list(map(Request, layouts(generator, squares)[:9])))), int)
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] > 2
    assert losses[True] == pytest.approx(losses[False], rel=0.01)
    assert np.abs(images[True] - images[False]).mean() < 0.03 * images[False].std()
