"""The state of an unfinished training, and its last two saves, each named by its step and its checksum.

Accelerate's own checkpoints are pickles, hold the frozen weights too, and cannot tell a torn file from a whole one.
"""

import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from detection.base.files import atomic_write
from tasks.engine.progress import PREFIX


class TrainingState:
    """All that training changes. Frozen weights are made again when the model is, so they are not saved."""

    def __init__(
        self,
        model: nn.Module,
        optimizer: torch.optim.Optimizer,
        scaler: torch.GradScaler,
        ema: bool,
        stats: Sequence[str],
    ) -> None:
        self.model = model
        self.optimizer = optimizer
        self.scaler = scaler
        self.losses: list[float] = []
        self.stats = [model.get_buffer(name) for name in stats]
        self.trainable = {name: value for name, value in model.named_parameters() if value.requires_grad}
        self.ema = {name: value.detach().clone() for name, value in self.trainable.items() if ema}

    def tensors(self) -> dict[str, Tensor]:
        # A weight that is tied to another is saved once.
        frozen = dict(self.model.named_parameters(remove_duplicate=False)).keys() - self.trainable.keys()
        parts = {
            "model": {name: value for name, value in self.model.state_dict().items() if name not in frozen},
            "ema": self.ema,
            "scaler": {key: torch.tensor(value) for key, value in self.scaler.state_dict().items()},
            "run": {"losses": torch.tensor(self.losses, dtype=torch.float64)},
            **{f"optimizer.{index}": state for index, state in self.optimizer.state_dict()["state"].items()},
        }
        return {f"{part}/{key}": value for part, values in parts.items() for key, value in values.items()}

    def restore(self, tensors: dict[str, Tensor]) -> None:
        parts: dict[str, dict[str, Tensor]] = {}
        for key, value in tensors.items():
            parts.setdefault(key.split("/")[0], {})[key.split("/", 1)[1]] = value
        self.model.load_state_dict(parts["model"], strict=False)
        for name, value in self.ema.items():
            value.copy_(parts["ema"][name])
        if "scaler" in parts:
            self.scaler.load_state_dict({key: value.item() for key, value in parts["scaler"].items()})
        moments = {
            int(part.split(".")[1]): {key: value.clone() for key, value in state.items()}  # The file will be deleted.
            for part, state in parts.items()
            if part.startswith("optimizer.")
        }
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": moments})
        for weight, state in self.optimizer.state.items():  # A fused step needs them laid out as their weight is.
            state.update({key: torch.empty_like(weight).copy_(value) for key, value in state.items() if value.dim()})
        self.losses = parts["run"]["losses"].tolist()


def _checksum(path: Path) -> str:
    total = 0
    with path.open("rb") as file:
        while block := file.read(2**24):
            total = zlib.crc32(block, total)
    return f"{total:08x}"


def save_checkpoint(folder: Path, step: int, tensors: Mapping[str, Tensor]) -> None:
    earlier = [path for path in sorted(folder.glob("*.safetensors")) if int(path.name.split("-")[0]) < step]
    with atomic_write(folder / "newest") as partial:
        save_file({key: value.contiguous() for key, value in tensors.items()}, partial)
    newest = (folder / "newest").replace(folder / f"{step:09d}-{_checksum(folder / 'newest')}.safetensors")
    for path in set(folder.glob("*.safetensors")) - {newest, *earlier[-1:]}:
        path.unlink()


def load_checkpoint(folder: Path) -> dict[str, Tensor] | None:
    """The newest that is whole. Storage that loses power can tear a file that already has its name."""
    for path in sorted(folder.glob("*.safetensors"), reverse=True):
        if path.stem.endswith(_checksum(path)):
            return load_file(path)
        print(f"{PREFIX}passing over the torn checkpoint {path.name}", flush=True)
    return None
