"""What fine-tuning shows the generator at each step, and how fast each parameter moves."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from detection.base.seeds import rng_for
from detection.data.geometry import flipped
from detection.data.order import batch_indices
from detection.data.record import Record
from detection.data.shards import Shards
from geodiffusion.exemplars import Library
from geodiffusion.latents import Latents
from geodiffusion.model import Generator, TrainingExample
from geodiffusion.prompt import Prompter, emptied
from geodiffusion.restoring import Restorations
from geodiffusion.reweighting import loss_weights
from geodiffusion.settings import Finetune


class TrainingExamples:
    """`examples(step)` is that step's batch. Only the latents of `records` are ever read."""

    def __init__(
        self, records: Sequence[Record], latents: Latents, prompter: Prompter, settings: Finetune, seed: int
    ) -> None:
        self._records = records
        self._latents = latents
        self._prompter = prompter
        self._settings = settings
        self._seed = seed
        self.batch = settings.batch

    def __call__(self, step: int, wanted: range | None = None) -> list[TrainingExample]:
        """Only the `wanted` places of the batch are loaded. Each image's random choices are the same whichever
        those are."""
        rng = rng_for("lessons", self._seed, step)
        examples = []
        for place, index in enumerate(batch_indices(len(self._records), self.batch, self._seed, step)):
            record = self._records[index]
            flip = rng.random() < self._settings.flip
            noise = self._latents.noise(rng)
            record = flipped(record) if flip else record
            layout = self._prompter.fit(record, rng)
            named = {box.xyxy for box in layout.boxes}
            unnamed = [box for box in record.boxes if box.xyxy not in named]
            if rng.random() < self._settings.empty_prompt:
                layout = emptied(layout)
                unnamed = []
            if wanted is None or place in wanted:
                latent = self._latents.sample(record.id, flip, noise)
                weights = loss_weights(
                    layout,
                    latent.shape[1],
                    latent.shape[2],
                    self._settings.reweighting,
                    unnamed,
                    self._prompter.class_names,
                )
                examples.append(TrainingExample(layout, latent.numpy(), weights))
        return examples


def examples_for(
    generator: Generator, real: Shards, latents: Path, settings: Finetune, seed: int
) -> TrainingExamples | Restorations:
    """A generator with exemplars gets `real` as its library, and needs no stored latents."""
    if not generator.settings.has_exemplars:
        return TrainingExamples(real.records, Latents(latents), generator.prompter, settings, seed)
    generator.library = Library(real, generator.settings.size)
    return Restorations(generator.library, generator, settings, seed)


def parameter_groups(generator: Generator, settings: Finetune) -> list[dict[str, Any]]:
    """The text encoder's rate falls layer by layer, down to its embeddings. Vectors and positions do not decay."""
    layers = generator.text_encoder.config.num_hidden_layers
    groups: dict[tuple[float, float], list[torch.nn.Parameter]] = {}
    for name, parameter in generator.named_parameters():
        if not parameter.requires_grad:
            continue
        lr = settings.lr
        if name.startswith("text_encoder."):
            layer = re.search(r"\.layers\.(\d+)\.", name)
            below_top = layers - 1 - int(layer[1]) if layer else layers if ".embeddings." in name else 0
            lr = settings.text_lr * settings.text_layer_decay**below_top
        decays = parameter.dim() > 1 and "position_embedding" not in name
        groups.setdefault((lr, settings.weight_decay * decays), []).append(parameter)
    return [{"params": params, "lr": lr, "weight_decay": decay} for (lr, decay), params in groups.items()]
