"""Noising boxes for training, and DDIM sampling with box renewal for detection."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import pad
from torchvision.ops import batched_nms, box_convert
from torchvision.transforms.functional import normalize

from detection.data.order import images_by_class
from detection.data.record import Record
from detection.detectors.backbone import MEAN, STD, Pyramid
from detection.detectors.diffusiondet import BoxSampling, DiffusionDetSettings
from detection.detectors.diffusiondet.boxes import signal_to_xyxy, xyxy_to_signal
from detection.detectors.diffusiondet.head import Head
from detection.detectors.diffusiondet.loss import federated_classes, set_loss
from detection.detectors.diffusiondet.schedule import ALPHA_BAR, TIMESTEPS, ddim_weights, sampling_times
from detection.detectors.interface import Detector, Prediction, Target

RENEW_BELOW = 0.5
NMS_IOU = 0.5


class DiffusionDet(Detector):
    kind = "diffusiondet"
    training_stats = {"unmatched": "times that a box got no proposal"}
    inference: BoxSampling
    unmatched: Tensor
    """Ground-truth boxes that got no proposal, summed over training."""
    class_images: Tensor
    """How many training images have each class, for the federated loss."""

    def __init__(self, settings: DiffusionDetSettings, class_names: Sequence[str]) -> None:
        super().__init__(settings, class_names)
        self.settings = settings
        self.inference = BoxSampling(boxes=settings.proposals)
        self.encoder = Pyramid(settings.backbone)
        self.head = Head(settings, len(class_names))
        self.register_buffer("unmatched", torch.tensor(0))
        self.register_buffer("class_images", torch.ones(len(class_names)), persistent=False)

    @property
    def body(self) -> nn.Module:
        return self.encoder.body

    @property
    def max_detections(self) -> int:
        return self.inference.boxes * self.inference.steps

    def prepare(self, records: Sequence[Record]) -> None:
        counts = images_by_class(records)
        self.class_images.copy_(torch.tensor([counts[label] for label in range(len(self.class_names))]))

    def _encode(self, images: Tensor) -> tuple[list[Tensor], Tensor]:
        """Feature maps, and the frame [W, H, W, H] of the images before padding."""
        height, width = images.shape[2:]
        stride = 2 ** (self.settings.backbone.stages + 1)
        padded = pad(normalize(images, list(MEAN), list(STD)), (0, -width % stride, 0, -height % stride))
        return list(self.encoder(padded).values()), images.new_tensor([width, height] * 2)

    def _clean_signal(self, xyxy: Tensor, frame: Tensor) -> Tensor:
        """An image's boxes, filled up or thinned to N, in diffusion space [N, 4]."""
        count = self.settings.proposals
        boxes = box_convert(xyxy / frame, "xyxy", "cxcywh") if len(xyxy) else frame.new_tensor([[0.5, 0.5, 1, 1]])
        fillers = torch.randn(max(count - len(boxes), 0), 4, device=frame.device) / 6 + 0.5
        fillers[:, 2:].clamp_(min=1e-4)
        chosen = boxes[torch.randperm(len(boxes), device=frame.device)[:count]]
        return (torch.cat([chosen, fillers]) * 2 - 1) * self.settings.signal_scale

    def loss(self, images: Tensor, targets: Sequence[Target]) -> Tensor:
        maps, frame = self._encode(images)
        clean = torch.stack([self._clean_signal(boxes, frame) for boxes, _ in targets])
        times = torch.randint(TIMESTEPS, (len(images),))
        alpha_bar = torch.from_numpy(ALPHA_BAR)[times, None, None]
        noisy = alpha_bar.sqrt().to(clean) * clean + (1 - alpha_bar).sqrt().to(clean) * torch.randn_like(clean)
        logits, xyxy = self.head(maps, signal_to_xyxy(noisy, self.settings.signal_scale, frame), times.to(frame))
        with torch.autocast(images.device.type, enabled=False):
            most = self.settings.federated
            covered = federated_classes(targets, self.class_images, most) if most else None
            loss, unmatched = set_loss(logits, xyxy, targets, frame, covered)
        self.unmatched += unmatched
        return loss

    def predict(self, images: Tensor, seeds: Sequence[int]) -> list[Prediction]:
        maps, frame = self._encode(images)
        scale = self.settings.signal_scale
        count = self.inference.boxes
        generators = [torch.Generator().manual_seed(seed) for seed in seeds]

        def noise() -> Tensor:
            return torch.stack([torch.randn(count, 4, generator=generator) for generator in generators]).to(frame)

        signal = noise()
        pooled = []
        times = sampling_times(self.inference.steps)
        for time, next_time in zip(times, [*times[1:], None], strict=True):
            logits, xyxy = self.head(maps, signal_to_xyxy(signal, scale, frame), frame.new_full((len(images),), time))
            probability = logits[-1].float().sigmoid()
            xyxy = xyxy[-1]
            scores, best = probability.flatten(1).topk(count)
            classes = probability.shape[2]
            # Every step joins the pool. The authors' code leaves out the last.
            pooled.append((xyxy.gather(1, (best // classes)[..., None].expand(-1, -1, 4)), scores, best % classes))
            if next_time is not None:
                clean = xyxy_to_signal(xyxy, scale, frame)
                implied = (signal - math.sqrt(ALPHA_BAR[time]) * clean) / math.sqrt(1 - ALPHA_BAR[time])
                a, b, sigma = ddim_weights(time, next_time)
                sure = probability.amax(2, keepdim=True) > RENEW_BELOW
                signal = torch.where(sure, a * clean + b * implied + sigma * noise(), noise())

        found = []
        for boxes, scores, labels in zip(*(torch.cat(parts, 1) for parts in zip(*pooled, strict=True)), strict=True):
            keep = batched_nms(boxes, scores, labels, NMS_IOU)
            found.append((boxes[keep], scores[keep], labels[keep]))
        return found
