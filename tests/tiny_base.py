import json
import shutil
import string

import torch
import torchvision
from diffusers import AutoencoderKL, PNDMScheduler, UNet2DConditionModel
from safetensors.torch import save_file
from transformers import (
    AutoConfig,
    AutoModelForObjectDetection,
    CLIPTextConfig,
    CLIPTextModel,
    CLIPTokenizer,
    Dinov2Config,
    Dinov2Model,
    ResNetConfig,
    RTDetrResNetConfig,
)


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


def write_detector(model_type, folder, names=("cat", "Blue", "dog", "red")):
    """A transformers detector of one architecture, tiny and random."""
    stages = {"depths": [1] * 4, "hidden_sizes": [16, 16, 32, 32], "embedding_size": 16, "layer_type": "basic"}
    shape = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 2, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32}
    shape |= {"encoder_attention_heads": 2, "decoder_attention_heads": 2, "num_queries": 12, "dropout": 0.0}
    if model_type == "detr":
        shape["backbone_config"] = ResNetConfig(**stages, out_indices=[3])
    else:
        shape["backbone_config"] = RTDetrResNetConfig(**stages, out_indices=[2, 3, 4])
        shape |= {"encoder_in_channels": [16, 32, 32], "encoder_hidden_dim": 32, "decoder_in_channels": [32] * 3}
        shape |= {"num_denoising": 8}
    torch.manual_seed(0)
    config = AutoConfig.for_model(model_type, id2label=dict(enumerate(names)), **shape)
    model = AutoModelForObjectDetection.from_config(config).train()
    with torch.no_grad():  # A checkpoint's batch norms have statistics.
        for _ in range(20):
            model(torch.rand(2, 3, 64, 64))
    model.save_pretrained(folder)
    return folder


def write_features(folder):
    """DINOv2, tiny and random."""
    config = Dinov2Config(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, mlp_ratio=1, image_size=28)
    Dinov2Model(config).save_pretrained(folder)
    return folder


def write_backbone(path):
    """ResNet-18, random. Its residual branches start at zero, as its batch norms have no statistics."""
    torch.manual_seed(0)
    save_file(torchvision.models.resnet18(zero_init_residual=True).state_dict(), path)
    return path
