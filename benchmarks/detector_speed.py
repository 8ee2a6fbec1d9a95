"""A Faster R-CNN's training step, through our loop, against torchvision's and mmdet's own models in a plain loop.

All three have the same architecture, images, precision and optimiser. It uses a GPU if there is one.
"""

import argparse
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch
import torchvision
from torchvision.models.detection.backbone_utils import _resnet_fpn_extractor
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor
from torchvision.ops import FrozenBatchNorm2d, MultiScaleRoIAlign, box_iou

from benchmarks.blanks import write_photos, write_resnet
from benchmarks.measure import show, speed_goal
from benchmarks.stages import run, workspace
from detection.data.shards import Shards
from detection.data.views import Example
from detection.detectors.backbone import load_imagenet
from detection.detectors.faster_rcnn import KIND
from tasks.arms.base import Additions
from tasks.graph import Job
from tasks.params import Params
from tasks.training.detectors import batches_for
from tasks.training.devices import autocast, device_for, precision_for
from tasks.training.loop import train

NAMES = ["car", "bus", "cone"]
SIZES = {
    "small": ("cpu", "faster_rcnn={size: [256, 192], backbone: {stages: 3}, anchor: 16, shared_boxes: false}"),
    "published": ("gpu", "faster_rcnn.train.batch=8" if torch.cuda.is_available() else "faster_rcnn.train.batch=2"),
}


def _built(params: Params, **changes: Any) -> Any:
    settings = params.faster_rcnn.model_copy(update=changes)
    detector = KIND.build(settings, NAMES, KIND.blueprint(settings, str))
    load_imagenet(detector.body, "backbone.safetensors", settings.backbone.name)
    return detector


def _torchvisions(params: Params) -> tuple[torch.nn.Module, Callable[[Sequence[Example]], torch.Tensor]]:
    """Our model is torchvision's class, so its stock parts are put back, and its own forward is called."""
    settings = params.faster_rcnn
    model = _built(params).model
    resnet = torchvision.models.get_model(settings.backbone.name, norm_layer=FrozenBatchNorm2d)
    load_imagenet(resnet, "backbone.safetensors", settings.backbone.name)
    stock = _resnet_fpn_extractor(resnet, 3, list(range(1, settings.backbone.stages + 1)))
    stock.fpn = model.backbone.fpn
    model.backbone = stock
    model.rpn.box_similarity = box_iou
    pool = model.roi_heads.box_roi_pool
    model.roi_heads.box_roi_pool = MultiScaleRoIAlign(
        pool.featmap_names, settings.pool, 2, canonical_scale=pool.canonical_scale
    )
    assert type(model.roi_heads.box_predictor) is FastRCNNPredictor
    device = device_for(params.runtime)

    def loss(batch: Sequence[Example]) -> torch.Tensor:
        images = [torch.tensor(each.pixels).to(device).permute(2, 0, 1).contiguous() / 255 for each in batch]
        boxes = [torch.tensor([box.xyxy for box in each.record.boxes]).float().view(-1, 4) for each in batch]
        labels = [torch.tensor([box.label + 1 for box in each.record.boxes]).long() for each in batch]
        targets = [{"boxes": a.to(device), "labels": b.to(device)} for a, b in zip(boxes, labels, strict=True)]
        return torch.stack(list(model(images, targets).values())).sum()

    return model, loss


def _mmdets(params: Params) -> tuple[torch.nn.Module, Callable[[Sequence[Example]], torch.Tensor]]:
    """torchvision's NMS and RoIAlign stand in for mmcv's, which do not build against this torch."""
    detector = _built(params, mmdet="faster_rcnn")
    model = detector.model
    detector.loss = lambda *given: model.parse_losses(
        model(**detector._inputs(given[0].contiguous(), given[1]), mode="loss")
    )[0]
    return detector, detector


def _plain_loop(params: Params, model: torch.nn.Module, loss: Any, batch: Callable[[], Any], steps: int) -> None:
    model.to(device_for(params.runtime)).train()
    optimizer = torch.optim.SGD(
        [each for each in model.parameters() if each.requires_grad], 1e-5, 0.9, weight_decay=1e-4
    )
    for _ in range(steps):
        with autocast(params.runtime):
            value = loss(batch())
        optimizer.zero_grad()
        value.backward()
        optimizer.step()
        value.item()


def measure(name: str, precision: str, steps: int) -> None:
    preset, sizes = SIZES[name]
    recipe = "faster_rcnn.train={optimizer: sgd, lr: 1.0e-5, lr_batch: null, clip: null}"
    runtime = f"runtime={{precision: {precision}, workers: 0, device_batch: 16}}"
    with workspace(sizes, recipe, runtime, "data.path=../data", preset=preset) as params:
        settings = params.faster_rcnn
        write_photos(Path("../data"), {"train": 16, "val": 2})
        write_resnet(Path("backbone.safetensors"), settings.backbone.name)
        run(Job("ingest"))
        real = Shards(Job("ingest").output, "train")
        batches = list(
            map(batches_for(settings, real, Additions(), "equal", params.augment, params.equal, 0), range(4))
        )
        marks = list[float]()

        def batch(*_: object) -> list[Example]:
            marks.append(time.perf_counter())
            return batches[len(marks) % len(batches)]

        def ours() -> None:
            train(
                _built(params),
                batch,
                settings.train,
                steps=steps,
                seed=0,
                checkpoints=Path("none"),
                runtime=params.runtime,
            )

        sides = {
            "torchvision": lambda: _plain_loop(params, *_torchvisions(params), batch, steps),
            "mmdet": lambda: _plain_loop(params, *_mmdets(params), batch, steps),
            "ours": ours,
        }
        seconds = {}
        for side, work in sides.items():
            marks.clear()
            torch.manual_seed(0)
            work()
            seconds[side] = median(np.diff(marks[len(marks) // 3 :]).tolist())
        ratio = min(seconds["torchvision"], seconds["mmdet"]) / seconds["ours"]
        work = f"Detector training, {name} size, {precision_for(params.runtime)}"
        show(work, **seconds)
        speed_goal(work, min(("torchvision", "mmdet"), key=seconds.__getitem__), 2, ratio)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    gpu = torch.cuda.is_available()
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=["published"] if gpu else list(SIZES))
    parser.add_argument("--precisions", nargs="+", choices=("fp32", "auto"), default=["fp32", "auto"])
    args = parser.parse_args()
    for name in args.sizes:
        for precision in args.precisions:
            measure(name, precision, 24 if gpu or name == "small" else 4)
