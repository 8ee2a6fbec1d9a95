"""Which weights fine-tuning moves: all, only the added tokens, or those and LoRA's."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from geodiffusion.model import Generator
from geodiffusion.settings import Finetune

ATTENTION = r".*\.(to_q|to_k|to_v|to_out\.0|q_proj|k_proj|v_proj|out_proj)"


class _TwoTables(nn.Module):
    """Words and location tokens as two parameters. Masked gradients would not do: weight decay moves every row."""

    def __init__(self, table: Tensor, places: int) -> None:
        super().__init__()
        self.words, self.places = (
            nn.Embedding.from_pretrained(part.detach().clone(), freeze=False)
            for part in table.split([len(table) - places, places])
        )

    def forward(self, ids: Tensor) -> Tensor:
        first = self.words.num_embeddings
        words = self.words(ids.clamp(max=first - 1))
        places = self.places((ids - first).clamp(min=0))
        return torch.where(ids[..., None] < first, words, places)

    def joined(self) -> nn.Embedding:
        return nn.Embedding.from_pretrained(torch.cat([self.words.weight, self.places.weight]).detach(), freeze=False)


@contextmanager
def tunable(generator: Generator, settings: Finetune) -> Iterator[None]:
    """Within it, just the chosen weights need gradients. After it, the generator is a plain one again."""
    if settings.tune == "all" and not settings.freeze_tokens:
        yield
        return
    text = generator.text_encoder
    (columns, rows) = generator.settings.grid
    tables = _TwoTables(text.get_input_embeddings().weight, columns * rows)
    adapted = []
    text.set_input_embeddings(tables)
    for part in (text, generator.unet):
        part.requires_grad_(settings.tune == "all")
        if settings.tune == "lora":
            from peft import LoraConfig, LoraModel

            config = LoraConfig(r=settings.lora_rank, lora_alpha=settings.lora_rank, target_modules=ATTENTION)
            adapted.append(LoraModel(part, config, "default"))
    tables.places.requires_grad_(not settings.freeze_tokens)
    yield
    for adapter in adapted:
        adapter.merge_and_unload()
    text.set_input_embeddings(tables.joined())
