"""Stable Diffusion's parts at a size that a CPU can train from scratch."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from diffusers import DDPMScheduler, UNet2DConditionModel
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors
from transformers import CLIPTextConfig, CLIPTextModel, PreTrainedTokenizerFast

from geodiffusion.prompt import TEMPLATE_WORDS, class_words
from geodiffusion.settings import FOLD, NORM_GROUPS, SmallModel

START = "<start>"
END = "<end>"
UNKNOWN = "<unknown>"
SNR_DIVISOR = 9
"""Neighbouring pixels repeat each other, so they take more noise than latents before the layout is hidden."""


def small_tokenizer(settings: SmallModel, class_names: Sequence[str]) -> Any:
    """One token for each word that a prompt can hold."""
    words = [START, END, UNKNOWN, *" ".join([TEMPLATE_WORDS.lower(), *class_words(class_names)]).split()]
    tokenizer = Tokenizer(models.WordLevel({word: id for id, word in enumerate(dict.fromkeys(words))}, UNKNOWN))
    tokenizer.normalizer = normalizers.Lowercase()
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.post_processor = processors.TemplateProcessing(f"{START} $A {END}", special_tokens=[(START, 0), (END, 1)])
    special = {"bos_token": START, "eos_token": END, "pad_token": END, "unk_token": UNKNOWN}
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, model_max_length=settings.prompt_tokens, **special)


def small_text_encoder(settings: SmallModel, tokenizer: Any) -> Any:
    shape: dict[str, Any] = {
        "vocab_size": len(tokenizer),
        "hidden_size": settings.text_width,
        "intermediate_size": 2 * settings.text_width,
        "num_hidden_layers": settings.text_layers,
        "num_attention_heads": 2,
        "max_position_embeddings": settings.prompt_tokens,
    }
    special = {f"{name}_token_id": getattr(tokenizer, f"{name}_token_id") for name in ("bos", "eos", "pad")}
    return CLIPTextModel(CLIPTextConfig(**shape, **special))


def small_unet(settings: SmallModel, reads_everywhere: bool) -> Any:
    """Attention, the costly part, is in the middle block alone, where the grid is smallest, unless the prompt is all
    that places the boxes."""
    levels = len(settings.widths)
    return UNet2DConditionModel(
        in_channels=3 * FOLD**2,
        out_channels=3 * FOLD**2,
        block_out_channels=settings.widths,
        down_block_types=("CrossAttnDownBlock2D" if reads_everywhere else "DownBlock2D",) * levels,
        up_block_types=("UpBlock2D",) * levels,
        layers_per_block=1,
        norm_num_groups=NORM_GROUPS,
        cross_attention_dim=settings.text_width,
        attention_head_dim=2,  # diffusers reads this as the number of heads.
    )


def small_schedule() -> dict[str, Any]:
    """The cosine schedule with its signal-to-noise ratio lowered. The model predicts the clean image."""
    cosine = DDPMScheduler(beta_schedule="squaredcos_cap_v2").alphas_cumprod.double().numpy()
    alpha_bar = cosine / (cosine + SNR_DIVISOR * (1 - cosine))
    betas = 1 - alpha_bar / np.concatenate([[1.0], alpha_bar[:-1]])
    return {
        "_class_name": "DDIMScheduler",
        "trained_betas": betas.tolist(),
        "prediction_type": "sample",
        "clip_sample": True,
        "timestep_spacing": "trailing",
    }
