"""What the pipeline asks of a detector, and how one is stored and run."""

import zlib
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only
from torchvision.ops import clip_boxes_to_image

from detection.base.files import atomic_write, write_json
from detection.base.seeds import seed_for
from detection.data.geometry import fitted
from detection.data.record import Record
from detection.data.views import Example
from detection.detectors.kind import FORMAT_VERSION, TrainedSettings
from detection.detectors.tiles import Prediction, merged, tiles
from detection.evaluation.detections import Detections

MAX_PER_CLASS = 300
"""Neither COCO's protocol nor LVIS's reads more detections than this for one class in one image."""

Target = tuple[Tensor, Tensor]
"""Boxes [n, 4] as xyxy in input pixels, and labels [n] from 0."""


@contextmanager
def mixed_only_in(backbone: nn.Module, device: str) -> Iterator[None]:
    """Confine any autocast to `backbone`. Anchors take the features' type, and bfloat16 moves boxes by pixels."""
    mixed = torch.is_autocast_enabled(device)

    def leave(_module: nn.Module, _input: Any, maps: Any) -> Any:
        torch.set_autocast_enabled(device, False)
        return tree_map_only(Tensor, lambda each: each.float() if each.is_floating_point() else each, maps)

    with (
        torch.autocast(device, torch.get_autocast_dtype(device), enabled=False),
        backbone.register_forward_pre_hook(lambda *_: torch.set_autocast_enabled(device, mixed)),
        backbone.register_forward_hook(leave),
    ):
        yield


class Detector(nn.Module, ABC):
    kind: ClassVar[str]
    """The name of its `DetectorKind`."""
    training_stats: ClassVar[dict[str, str]] = {}
    """Buffers in which training counts something that it had to leave out, each with the words for it."""
    inference: Any = None
    """Its test-time settings, if its kind has any."""

    def __init__(self, settings: TrainedSettings, class_names: Sequence[str]) -> None:
        super().__init__()
        self.size = settings.size
        self._body_lr_factor = settings.body_lr_factor
        self._keep_aspect = settings.keep_aspect
        self._tile_size = settings.tile_size
        self.class_names = list(class_names)
        self.class_ids: Sequence[str | None] | None = None
        """The source dataset's, which `geodiffusion detect` writes again."""
        self.pixel_range: tuple[float, float] | None = None
        """If it learned from deep images: the values that it saw as black and white."""
        self.about: dict[str, Any] = {"kind": self.kind, "settings": settings.model_dump(mode="json")}

    @property
    @abstractmethod
    def body(self) -> nn.Module:
        """The part that ImageNet's weights fill."""

    @property
    def max_detections(self) -> int | None:
        """The most objects that it can find in an image or a tile, if that is known."""
        return None

    def parameter_groups(self, lr: float) -> list[dict[str, Any]]:
        """For the optimiser."""
        body = set(self.body.parameters())
        by_rate = defaultdict(list)
        for parameter in (each for each in self.parameters() if each.requires_grad):
            by_rate[lr * self._body_lr_factor if parameter in body else lr].append(parameter)
        return [{"params": params, "lr": rate} for rate, params in by_rate.items()]

    def input_size(self, record: Record) -> tuple[int, int]:
        """What the record's image is scaled to before it is given to `detect`."""
        return fitted((record.width, record.height), self.size, self._keep_aspect)

    def boxes_past_cap(self, record: Record) -> int:
        """How many of an image's objects it could not report, however good it were."""
        windows = len(tiles(self.input_size(record), self._tile_size))
        return max(len(record.targets) - windows * self.max_detections, 0) if self.max_detections else 0

    def prepare(self, records: Sequence[Record]) -> None:  # noqa: B027 (Most detectors need nothing.)
        """Called with the real training images' labels before training starts."""

    @abstractmethod
    def loss(self, images: Tensor, targets: Sequence[Target]) -> Tensor:
        """`images` is [B, 3, H, W] in [0, 1]."""

    @abstractmethod
    def predict(self, images: Tensor, seeds: Sequence[int]) -> list[Prediction]:
        """A detector that draws random numbers takes each image's from that image's seed."""

    def _stacked(self, pixels: Sequence[np.ndarray]) -> Tensor:
        return torch.from_numpy(np.stack(pixels)).to(next(self.parameters()).device).permute(0, 3, 1, 2) / 255

    def forward(self, batch: Sequence[Example]) -> Tensor:
        """The training loss."""
        images = self._stacked([example.pixels for example in batch])
        targets = []
        for example in batch:
            boxes = images.new_tensor([box.xyxy for box in example.record.boxes]).reshape(-1, 4)
            labels = images.new_tensor([box.label for box in example.record.boxes], dtype=torch.long)
            solid = (boxes[:, 2:] > boxes[:, :2]).all(1)  # A sliver can close up in float32.
            targets.append((boxes[solid], labels[solid]))
        return self.loss(images, targets)

    def _predict_each(self, pixels: Sequence[np.ndarray], batch: int, seed: int) -> list[Prediction]:
        """Images of one shape go through together, up to `batch` at a time."""
        by_shape = defaultdict(list)
        for at, each in enumerate(pixels):
            by_shape[each.shape].append(at)
        found = dict[int, Prediction]()
        for places in (same[at : at + batch] for same in by_shape.values() for at in range(0, len(same), batch)):
            seeds = [seed_for("detect", seed, zlib.crc32(pixels[at].tobytes())) for at in places]
            found.update(zip(places, self.predict(self._stacked([pixels[at] for at in places]), seeds), strict=True))
        return [found[at] for at in range(len(pixels))]

    @torch.inference_mode()
    def detect(self, records: Sequence[Record], pixels: Sequence[np.ndarray], seed: int = 0) -> list[Detections]:
        """Detect in `pixels`, each [H, W, 3] at its record's `input_size`. Boxes come back in the record's own pixels.

        Any noise is seeded by the pixels, so that an image gets the same detections under any name.
        """
        self.eval()
        windows = [tiles((each.shape[1], each.shape[0]), self._tile_size) for each in pixels]
        parts = [each[y1:y2, x1:x2] for each, some in zip(pixels, windows, strict=True) for x1, y1, x2, y2 in some]
        found = iter(self._predict_each(parts, len(pixels), seed))
        results = []
        for record, each, some in zip(records, pixels, windows, strict=True):
            boxes, scores, labels = merged(some, [next(found) for _ in some])
            scale = boxes.new_tensor([record.width / each.shape[1], record.height / each.shape[0]] * 2)
            boxes = clip_boxes_to_image(boxes * scale, (record.height, record.width))
            solid = (boxes[:, 2:] > boxes[:, :2]).all(1)
            counts = (nn.functional.one_hot(labels, len(self.class_names)) * solid[:, None]).cumsum(0)
            rank = counts.gather(1, labels[:, None])[:, 0]
            keep = solid & (rank <= MAX_PER_CLASS)
            results.append(Detections(record.id, *(part[keep].cpu().numpy() for part in (boxes, scores, labels))))
        return results

    def save(self, folder: Path) -> None:
        with atomic_write(folder / "model.safetensors") as partial:
            save_file({key: value.detach().clone().contiguous() for key, value in self.state_dict().items()}, partial)
        about = {
            "format_version": FORMAT_VERSION,
            "class_names": self.class_names,
            "class_ids": self.class_ids,
            **({"pixel_range": self.pixel_range} if self.pixel_range else {}),
            **self.about,
        }
        write_json(folder / "detector.json", about)
