"""An mmdet config to the plain data of its model, which a checkpoint stores as JSON."""

import re
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from detection.base.errors import InputError
from detection.detectors.faster_rcnn import BUILT_IN, FasterRCNNSettings
from detection.detectors.faster_rcnn.mmdet.operations import import_mmdet

PAPERS = "faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py"
LOADS_FILES = ("init_cfg", "pretrained", "teacher_config", "teacher_ckpt")


def _read(name: str) -> dict[str, Any]:
    from mmengine import Config

    spec = find_spec("mmdet")
    assert spec and spec.origin
    path = Path(name) if Path(name).is_file() else Path(spec.origin).parent / ".mim/configs" / name
    if not path.is_file():
        raise InputError(f"mmdet: {name} is neither a file nor one of mmdet's configs, such as {PAPERS}")
    try:
        return Config.fromfile(path).to_dict()["model"]
    except Exception as error:  # A config is a program, and can fail in any way.
        raise InputError(f"mmdet: {name} cannot be read: {type(error).__name__}: {error}") from None


def _resize(model: dict[str, Any], settings: FasterRCNNSettings) -> None:
    """At the settings' defaults, this changes nothing."""
    stages = settings.backbone.stages
    width = settings.backbone.width
    depth = int(settings.backbone.name.removeprefix("resnet"))
    levels = stages + (stages == 4)
    strides = [4 << i for i in range(levels)]
    channels = [(256 if depth >= 50 else 64) << i for i in range(stages)]
    model["data_preprocessor"]["pad_size_divisor"] = strides[stages - 1]
    model["backbone"].update(depth=depth, num_stages=stages, out_indices=tuple(range(stages)))
    model["backbone"].update(strides=(1, 2, 2, 2)[:stages], dilations=(1,) * stages)
    model["neck"].update(in_channels=channels, out_channels=width, num_outs=levels)
    model["rpn_head"].update(in_channels=width, feat_channels=width)
    model["rpn_head"]["anchor_generator"].update(scales=[settings.anchor / 4], strides=strides)
    extractor = model["roi_head"]["bbox_roi_extractor"]
    head = model["roi_head"]["bbox_head"]
    extractor.update(out_channels=width, featmap_strides=strides[:stages], finest_scale=1.75 * settings.anchor)
    extractor["roi_layer"]["output_size"] = settings.pool
    head.update(in_channels=width, fc_out_channels=settings.head_width, roi_feat_size=settings.pool)
    head.update(reg_class_agnostic=settings.shared_boxes)
    model["train_cfg"]["rpn_proposal"].update(nms_pre=2 * settings.proposals, max_per_img=settings.proposals)
    model["train_cfg"]["rcnn"]["sampler"].update(num=settings.rois, pos_fraction=settings.positives)
    model["test_cfg"]["rpn"].update(nms_pre=settings.proposals, max_per_img=settings.proposals)
    model["test_cfg"]["rcnn"].update(max_per_img=settings.detections, score_thr=settings.least_score)


def made_safe(node: Any, classes: int) -> Any:
    """For our classes, with torchvision's RoIAlign, and with nothing that would load a file or import by name."""
    if isinstance(node, list | tuple):
        return [made_safe(item, classes) for item in node]
    if not isinstance(node, dict):
        return node
    kind = node.get("type", "Untyped")
    if not isinstance(kind, str) or not re.fullmatch(r"(mmdet\.)?[\w-]+", kind) or "_scope_" in node:
        raise InputError(f"mmdet: the config's {kind} is not part of mmdet")
    if kind != "Untyped" and "iou_threshold" in node and kind not in ("nms", "soft_nms"):  # mmcv evaluates this name.
        raise InputError(f"mmdet: the config's {kind} is no kind of suppression")
    safe = {key: made_safe(value, classes) for key, value in node.items() if key not in LOADS_FILES}
    return (
        safe
        | ({"num_classes": classes} if "num_classes" in safe else {})
        | ({"use_torchvision": True} if kind == "RoIAlign" else {})
    )


def model_config(settings: FasterRCNNSettings, name: str) -> dict[str, Any]:
    import_mmdet()
    model = _read(PAPERS if name == BUILT_IN else name)
    if name == BUILT_IN:
        _resize(model, settings)
    if "mask_head" in model.get("roi_head", model):
        raise InputError(f"mmdet: {name} predicts masks, and this pipeline has boxes alone")
    return model
