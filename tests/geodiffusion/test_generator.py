import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from diffusers import DDIMScheduler, DPMSolverMultistepScheduler, PNDMScheduler, StableDiffusionPipeline
from learning import SIZE, examples, finetune, layouts, obedience, start
from PIL import Image
from safetensors.torch import load_file, save_file
from samples import COLOURS, HEADER, NAMES, smoke, square

from detection.base.documents import parse_yaml
from detection.base.errors import InputError
from detection.data.geometry import resized
from detection.data.images import encode_png
from detection.data.record import Box, Record
from detection.data.shards import shard_path, write_shard
from flows.workspace.presets import preset_text
from geodiffusion.checkpoint import load_generator, new_generator, save_generator
from geodiffusion.codec import Codec
from geodiffusion.finetuning import parameter_groups
from geodiffusion.inpainting import background
from geodiffusion.location import Grid
from geodiffusion.reuse import predictor
from geodiffusion.reweighting import loss_weights
from geodiffusion.sampler import generate, starting_noise
from geodiffusion.settings import Sampler
from tasks.params import parse_params


def test_it_learns_to_draw_unseen_layouts_and_its_saved_copy_agrees(squares, tmp_path):
    params = smoke(finetune__steps=180, generator__scratch__widths=[32, 32])
    generator = start(params)
    asked = layouts(generator, squares)
    assert obedience(generate(generator, asked, params.sampler), asked) < 0.2
    finetune(generator, params, squares, tmp_path)
    images = generate(generator, asked, params.sampler)
    assert obedience(images, asked) > 0.7 > 2 * obedience(images[::-1], asked)
    assert obedience(generate(generator, asked, Sampler(name="plms", steps=10, guidance=1.0)), asked) > 0.7
    grey = np.full((96, 128, 3), 128, np.uint8)
    backgrounds = [background(grey, resized(layout, (128, 96)).boxes[:1]) for layout in asked]
    painted = generate(generator, asked, params.sampler, backgrounds)
    assert all((image == grey)[~given.redraw].all() for image, given in zip(painted, backgrounds, strict=True))
    assert (
        obedience([image[::2, ::2] for image in painted], [layout.with_boxes(layout.boxes[:1]) for layout in asked])
        > 0.7
    )
    save_generator(generator, tmp_path / "saved")
    assert np.array_equal(generate(load_generator(tmp_path / "saved"), asked, params.sampler), images)


@pytest.mark.slow
def test_location_tokens_alone_teach_it_where_to_draw(tmp_path):
    """The quick form of `benchmarks.tokens`, with one large object in each scene."""
    rng = np.random.default_rng(0)
    for split, count in (("train", 500), ("val", 32)):
        rows = []
        for at, (label, x, y) in enumerate(rng.integers([2, 20, 20], size=(count, 3)).tolist()):
            image = Image.new("RGB", (32, 32), (128, 128, 128))
            image.paste(COLOURS[label], xyxy := (x, y, x + 12, y + 12))
            rows.append((Record(f"{split}{at}", 32, 32, (Box(label, xyxy),)), encode_png(image)))
        write_shard(shard_path(tmp_path, split, 0), HEADER, rows)
    small = {"widths": [32, 32], "text_width": 32, "prompt_tokens": 32}
    params = smoke(
        generator={"conditioning": "tokens", "size": [32, 32], "grid": [16, 16], "scratch": small},
        finetune={"steps": 350, "batch": 16, "lr_batch": 16, "lr": 8e-3, "text_lr": 3e-3},
        runtime__device_batch=16,
    )
    finetune(generator := start(params), params, tmp_path, tmp_path)
    asked = layouts(generator, tmp_path)
    images = generate(generator, asked, Sampler(name="ddim", steps=4, guidance=1.0))
    assert generator.canvas is None and obedience(images, asked) > 0.5 > 2 * obedience(images[::-1], asked)


@pytest.mark.parametrize("name", ["ddim", "dpm"])
def test_an_image_depends_on_its_seed_and_not_on_its_batch(name, squares):
    generator, sampler = start(smoke()), Sampler(name=name, steps=3, guidance=2.0)
    asked = layouts(generator, squares)[:5]
    together = np.array(generate(generator, asked, sampler), int)
    assert np.abs(generate(generator, asked[3:4], sampler) - together[3]).max() <= 1
    assert np.abs(generate(generator, [replace(asked[3], seed=1)], sampler) - together[3]).max() > 10


def test_examples_flip_pixels_with_labels_and_drop_a_tenth_of_prompts(squares, tmp_path):
    params = smoke(finetune__batch=100)
    batches = examples(start(params), params, squares, tmp_path)
    shown = [example for step in range(5) for example in batches(step)]
    told = [example for example in shown if example.layout.prompt]
    assert 30 < len(shown) - len(told) < 70
    assert all(bool(example.layout.prompt) == bool(example.layout.boxes) for example in shown)
    images = Codec().decode(torch.from_numpy(np.stack([example.latent for example in told]))).numpy()
    for image, example in zip(images, told, strict=True):
        for box in example.layout.boxes:
            x1, y1, x2, y2 = box.xyxy
            assert tuple(image[int(y1 + y2) // 4, int(x1 + x2) // 4]) == COLOURS[box.label]


def test_the_loss_is_weighted(squares, tmp_path):
    params = smoke()
    generator = start(params)
    batch, losses = examples(generator, params, squares, tmp_path)(0), []
    for scale in (1, 3):
        torch.manual_seed(0)
        losses.append(generator([replace(example, weights=scale * example.weights) for example in batch]).item())
    assert losses[1] == pytest.approx(3 * losses[0], 1e-4)


def test_the_text_encoders_rate_decays_by_layer():
    params = smoke(generator__scratch__text_layers=2, finetune={"lr": 4.0, "text_lr": 1.0, "text_layer_decay": 0.5})
    generator = start(params)
    groups = {
        id(p): (g["lr"], g["weight_decay"]) for g in parameter_groups(generator, params.finetune) for p in g["params"]
    }

    def of(ending):
        return next(groups[id(p)] for name, p in generator.named_parameters() if name.endswith(ending))

    assert [of("unet.conv_in.weight"), of("unet.conv_in.bias")] == [(4, 0.01), (4, 0)]
    assert [of("layers.1.mlp.fc1.weight"), of("layers.0.mlp.fc1.weight")] == [(1, 0.01), (0.5, 0.01)]
    assert [of("token_embedding.weight"), of("position_embedding.weight")] == [(0.25, 0.01), (0.25, 0)]


def test_stable_diffusion_tunes_its_tokens_and_keeps_its_vae(stable_diffusion, squares, tmp_path):
    params = smoke(generator={"base": str(stable_diffusion), "conditioning": "tokens"}, finetune__weight_decay=0.0)
    generator = start(params)
    tokens = generator.text_encoder.get_input_embeddings().weight
    initial = torch.from_numpy(Grid(32, 24).sine_cosine(16))
    assert torch.equal(tokens[generator.tokenizer.convert_tokens_to_ids("<l0>") :], initial)
    finetune(generator, params, squares, tmp_path)
    assert not torch.equal(tokens[-768:], initial)
    torch.testing.assert_close(generator.codec.state_dict(), Codec.load(stable_diffusion).state_dict(), atol=0, rtol=0)
    save_generator(generator, tmp_path / "saved")
    asked, sampler = layouts(generator, squares)[:2], Sampler(steps=3)
    assert np.array_equal(
        generate(load_generator(tmp_path / "saved"), asked, sampler), generate(generator, asked, sampler)
    )
    (tmp_path / "saved/generator.json").unlink()
    with pytest.raises(InputError, match="has location tokens, but neither"):
        start(smoke(generator__base=str(tmp_path / "saved")))


@pytest.mark.parametrize(
    "name, kind", [("plms", PNDMScheduler), ("ddim", DDIMScheduler), ("dpm", DPMSolverMultistepScheduler)]
)
def test_a_new_canvas_leaves_the_stock_pipelines_images_unchanged(name, kind, stable_diffusion, squares):
    generator = start(smoke(generator__base=str(stable_diffusion)))
    asked = layouts(generator, squares)[:2]
    ours = generate(generator, asked, Sampler(name=name, steps=5, guidance=5.0))
    scheduler = kind.from_pretrained(stable_diffusion / "scheduler", clip_sample=False)
    parts = (generator.codec.vae, generator.text_encoder, generator.tokenizer, generator.unet, scheduler)
    stock = StableDiffusionPipeline(*parts, None, None, requires_safety_checker=False)(
        [layout.prompt for layout in asked],
        *SIZE[::-1],
        num_inference_steps=5,
        guidance_scale=5.0,
        latents=starting_noise(generator, asked),
        output_type="np",
    )
    assert np.abs(ours - 255 * stock.images).max() < 0.6


def test_a_base_that_is_not_stable_diffusion_is_named(tmp_path):
    with pytest.raises(InputError, match="has no scheduler"):
        start(smoke(generator__base=str(tmp_path)))


def test_the_stock_pipeline_opens_a_tokens_checkpoint_and_draws_the_same(stable_diffusion, squares, tmp_path):
    generator = start(smoke(generator={"base": str(stable_diffusion), "conditioning": "tokens"}))
    save_generator(generator, tmp_path)
    [asked] = layouts(generator, squares)[:1]
    noise, pipeline = starting_noise(generator, [asked]), StableDiffusionPipeline.from_pretrained(tmp_path)
    stock = pipeline(asked.prompt, *SIZE[::-1], 4, guidance_scale=5.0, latents=noise, output_type="np").images
    assert np.abs(generate(generator, [asked], Sampler(steps=4)) - 255 * stock).max() < 0.6
    assert not any(str(stable_diffusion) in path.read_text() for path in tmp_path.glob("*/config.json"))


@pytest.mark.parametrize(
    "settings, moved",
    [
        ({"tune": "tokens"}, {"places"}),
        ({"tune": "lora", "lora_rank": 2}, {"places", "attention"}),
        ({"freeze_tokens": True}, {"words", "attention", "rest"}),
    ],
)
def test_only_the_chosen_weights_move_and_the_result_is_a_plain_checkpoint(
    settings, moved, stable_diffusion, squares, tmp_path
):
    params = smoke(
        generator={"base": str(stable_diffusion), "conditioning": "tokens"}, finetune={"steps": 3, **settings}
    )
    generator = start(params)
    generator.for_training("cpu", checkpointing=True)
    finetune(generator, params, squares, tmp_path)
    save_generator(generator, tmp_path / "saved")
    after, changed = load_generator(tmp_path / "saved").state_dict(), set()
    for name, before in start(params).state_dict().items():
        if "token_embedding" in name:
            parts = {"words": slice(-768), "places": slice(-768, None)}
            changed |= {part for part, rows in parts.items() if not torch.equal(before[rows], after[name][rows])}
        elif not torch.equal(before, after[name]):
            changed.add("attention" if "attn" in name and name.endswith("weight") else "rest")
    assert changed == moved


def test_an_untrained_text_encoder_has_nothing_of_the_base(stable_diffusion):
    settings = smoke(generator__base=str(stable_diffusion)).generator
    plain, untrained = (new_generator(settings, NAMES, untrained_text=flag).state_dict() for flag in (False, True))
    differ = {name.split(".")[0] for name in plain if not torch.equal(plain[name], untrained[name])}
    assert differ - {"canvas"} == {"text_encoder"}


def test_late_steps_without_guidance_cost_half(squares):
    generator, sizes = start(smoke()), []
    generator.unet.register_forward_pre_hook(lambda _module, inputs: sizes.append(len(inputs[0])))
    generate(generator, layouts(generator, squares)[:3], Sampler(name="ddim", steps=4, guided=0.5))
    assert sizes == [6, 6, 3, 3]


def test_a_base_that_lacks_its_vocabulary_is_refused(stable_diffusion, tmp_path):
    shutil.copytree(
        stable_diffusion, tmp_path / "base", ignore=shutil.ignore_patterns("tokenizer.json", "vocab.json", "merges.txt")
    )
    with pytest.raises(InputError, match="cannot load the tokenizer"):
        start(smoke(generator__base=str(tmp_path / "base")))


def test_stable_diffusion_resumes_to_the_same_weights(stable_diffusion, squares, tmp_path):
    """Compiled, its kernels are laid out with channels last, and a checkpoint's are not."""
    settings = {"steps": 4, "optimizer": "adamw"}
    params = smoke(generator__base=str(stable_diffusion), finetune=settings, runtime__checkpoint_seconds=0)
    whole, resumed = start(params), start(params)
    for generator in (whole, resumed):
        generator.unet.to(memory_format=torch.channels_last)
    finetune(whole, params, squares, tmp_path)
    max((tmp_path / "state").iterdir()).unlink()
    finetune(resumed, params, squares, tmp_path)
    save_generator(resumed, tmp_path / "saved")
    torch.testing.assert_close(load_generator(tmp_path / "saved").state_dict(), whole.state_dict(), atol=0, rtol=0)


def test_sampling_in_bfloat16_stays_close_to_float32(stable_diffusion, squares):
    generator, sampler = start(smoke(generator__base=str(stable_diffusion))), Sampler(name="dpm", steps=4)
    asked, grey = layouts(generator, squares)[:2], np.full((48, 64, 3), 128, np.uint8)
    backgrounds = [None, background(grey, asked[1].boxes)]
    exact = np.array(generate(generator, asked, sampler, backgrounds), int)
    rounded = generate(generator.for_sampling("cpu", torch.bfloat16), asked, sampler, backgrounds)
    assert 0 < np.abs(exact - rounded).mean() < 0.1 * exact.std()


def test_a_download_that_fails_is_a_fault_to_retry_and_a_torn_folder_is_not(stable_diffusion, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(OSError, match="could not be downloaded"):
        Codec.load("not/cached")
    shutil.copytree(stable_diffusion, tmp_path / "base", ignore=shutil.ignore_patterns("*.safetensors"))
    with pytest.raises(InputError, match="has no vae/diffusion_pytorch_model.safetensors"):
        Codec.load(tmp_path / "base")


def test_each_cell_counts_in_the_loss_by_its_own_weight(squares, tmp_path):
    """Two halves with the same mean weight must give different losses, which add up to the whole."""
    params = smoke()
    generator = start(params)
    batch = examples(generator, params, squares, tmp_path)(0)
    left = np.zeros_like(batch[0].weights)
    left[:, : left.shape[1] // 2] = 1
    batch = [replace(example, latent=example.latent + 5 * left) for example in batch]

    def loss(weights):
        torch.manual_seed(0)
        return generator([replace(example, weights=weights) for example in batch]).item()

    assert loss(left) > 5 * loss(1 - left) and loss(left) + loss(1 - left) == pytest.approx(loss(left * 0 + 1), 1e-4)


def test_fine_tuning_weighs_cells_in_boxes_more_than_the_background(squares, tmp_path):
    params = smoke(finetune={"empty_prompt": 0.0, "reweighting": {"w": 3.0, "p": 0.0}})
    for example in examples(start(params), params, squares, tmp_path)(0):
        x1, y1, x2, y2 = example.layout.boxes[0].xyxy
        inside = example.weights[int(y1 + y2) // 16, int(x1 + x2) // 16]
        assert inside == pytest.approx(3 * example.weights.min()) and example.weights.mean() == pytest.approx(1, 1e-4)


@pytest.mark.parametrize("part", ["text_encoder", "unet", "vae"])
def test_weights_that_lack_keys_are_refused(part, stable_diffusion, tmp_path):
    [path] = (shutil.copytree(stable_diffusion, tmp_path / "base") / part).glob("*.safetensors")
    weights = {key: value.clone() for key, value in sorted(load_file(path).items())[2:]}
    save_file(weights, path, metadata={"format": "pt"})
    with pytest.raises(InputError, match=f"cannot load the {part} of .*: its weights lack 2 keys"):
        start(smoke(generator__base=str(tmp_path / "base")))


@pytest.mark.parametrize("is_small", [True, False])
def test_a_step_that_reuses_deep_features_is_exact_for_the_same_input_and_stale_for_another(is_small, stable_diffusion):
    generator = start(smoke(generator__base=None if is_small else str(stable_diffusion))).eval()
    torch.nn.init.normal_(generator.canvas.out.weight, std=0.1)
    layout = generator.prompter.fit(square("a", 0)[0], np.random.default_rng(0))
    condition, time = generator.condition([layout, layout]), torch.tensor(500)
    first, other = torch.randn(2, 2, *generator.latent_shape)
    predict = predictor(generator, 3)
    close = [
        torch.allclose(
            predict(noisy, time, condition[rows]), generator.predict(noisy, time, condition[rows]), atol=1e-5
        )
        for noisy, rows in ((first, slice(2)), (first[1:], slice(1, 2)), (other[1:], slice(1, 2)), (other, slice(2)))
    ]
    assert close == [True, True, False, True]


def test_the_papers_presets_weigh_three_classes_twice_and_scale_the_rate_linearly():
    recipe = parse_params(parse_yaml(preset_text("nuimages").replace("  batch: 64", "  batch: 16"), "")).finetune
    layout = Record("a", 8, 8, (Box(0, (0, 0, 2, 2)), Box(1, (4, 4, 6, 6))))
    weights = loss_weights(layout, 8, 8, recipe.reweighting, (), ["car", "truck"])
    assert weights[4, 4] == pytest.approx(2 * weights[0, 0]) and recipe.lr_scale == 0.25
