"""Import mmdet without mmcv's compiled extension: torchvision stands in where it can."""

import sys
import warnings
from collections.abc import Callable
from functools import cache
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import torchvision
from torch import Tensor

from detection.base.errors import InputError


class _Extension(ModuleType):
    """mmcv asks for each operation at import, so a missing one can only be refused when it is called."""

    @staticmethod
    def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
        return torchvision.ops.nms(boxes + boxes.new_tensor([0, 0, offset, offset]), scores, iou_threshold)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("__"):
            raise AttributeError(name)

        def refuse(*_args: Any, **_options: Any) -> None:
            raise InputError(f"this mmdet config needs mmcv's compiled operation {name}, which is not available")

        return refuse


@cache
def import_mmdet() -> None:
    if not find_spec("mmdet"):
        raise InputError("the setting mmdet needs the extra: pip install 'geodiffusion[mmdet]', or set it to null")
    try:
        import cv2  # noqa: F401
    except ImportError as error:
        raise InputError(
            f"OpenCV does not load ({error}): run pip install --force-reinstall --no-deps opencv-python-headless"
        ) from None
    with warnings.catch_warnings(action="ignore"):
        if not find_spec("mmcv._ext"):
            stand_in = sys.modules["mmcv._ext"] = _Extension("mmcv._ext")
            stand_in.__spec__ = ModuleSpec("mmcv._ext", None)
        import mmdet.models  # noqa: F401
        from mmdet.models.losses import focal_loss
        from mmengine.registry import init_default_scope

        init_default_scope("mmdet")

    def plain_focal_loss(scores: Tensor, labels: Tensor, *args: Any, **options: Any) -> Tensor:
        one_hot = labels[:, None] == labels.new_tensor(range(scores.shape[1]))
        return focal_loss.py_sigmoid_focal_loss(scores, one_hot, *args, **options)

    focal_loss.sigmoid_focal_loss = plain_focal_loss  # On CUDA it would call the compiled one.
