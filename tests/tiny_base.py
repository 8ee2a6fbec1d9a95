import json
import shutil
import string

import torch
from diffusers import AutoencoderKL, PNDMScheduler, UNet2DConditionModel
from transformers import CLIPTextConfig, CLIPTextModel, CLIPTokenizer


def write_stable_diffusion(folder):
    """A folder laid out as Stable Diffusion's, with its kinds of parts, tiny and random."""
    letters = [letter + end for letter in string.ascii_lowercase + string.digits for end in ("", "</w>")]
    vocab = {token: id for id, token in enumerate([*letters, "<|startoftext|>", "<|endoftext|>"])}
    (folder / "vocab.json").write_text(json.dumps(vocab))
    (folder / "merges.txt").write_text("#version: 0.2\n")
    torch.manual_seed(0)
    text = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    parts = {
        "tokenizer": CLIPTokenizer.from_pretrained(folder, model_max_length=77),
        "text_encoder": CLIPTextModel(CLIPTextConfig(vocab_size=len(vocab), bos_token_id=72, eos_token_id=73, **text)),
        "scheduler": PNDMScheduler(1000, 0.00085, 0.012, "scaled_linear", skip_prk_steps=True, steps_offset=1),
        "vae": AutoencoderKL(
            down_block_types=["DownEncoderBlock2D"] * 4,
            up_block_types=["UpDecoderBlock2D"] * 4,
            block_out_channels=[8] * 4,
            norm_num_groups=4,
        ),
        "unet": UNet2DConditionModel(
            sample_size=8,
            block_out_channels=(16, 16),
            down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
            up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
            layers_per_block=1,
            norm_num_groups=4,
            cross_attention_dim=16,
            attention_head_dim=2,
        ),
    }
    for name, part in parts.items():
        part.save_pretrained(folder / name)
    return folder


def write_released(base, folder):
    """The same, as the authors release theirs: with location tokens, and a generation_config.json."""
    shutil.copytree(base, folder)
    tokenizer, text = (
        CLIPTokenizer.from_pretrained(base / "tokenizer"),
        CLIPTextModel.from_pretrained(base / "text_encoder"),
    )
    tokenizer.add_tokens([f"<l{index}>" for index in range(64)])
    text.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    tokenizer.save_pretrained(folder / "tokenizer")
    text.save_pretrained(folder / "text_encoder")
    config = {
        "dataset": "nuimages",
        "prompt_template": "A {weather} {timeofday} {camera} view {bbox}",
        "num_bucket_per_side": [8, 8],
        "max_num_bbox": 3,
        "width": 64,
        "height": 48,
        "cfg_scale": 4,
        "nsamples": 4,
        "num_inference_steps": 3,
    }
    (folder / "generation_config.json").write_text(json.dumps(config))
    return folder
