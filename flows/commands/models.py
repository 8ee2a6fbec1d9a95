"""The commands that run a trained model on a user's own input."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from detection.base.devices import usable_device
from detection.base.documents import check_size, load_json
from detection.base.errors import InputError
from detection.base.files import new_folder
from flows.commands.options import with_options
from flows.messages import counts
from flows.startup import import_diffusers, import_torchvision
from tasks.engine.progress import Progress
from tasks.inspection.artifact import Artifact

MAX_LAYOUT_BYTES = 256 * 2**20


def _layouts(path: Path) -> Any:
    check_size(path, MAX_LAYOUT_BYTES)
    try:
        layouts = load_json(path)
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None
    if not layouts:
        raise InputError(f"{path} holds no layout")
    return layouts


def generate(args: Namespace) -> None:
    layouts = _layouts(args.layouts)
    with new_folder(args.out) as out:
        import_diffusers()
        from geodiffusion.drawing import BadLayout, Painter, write_drawings
        from geodiffusion.sampler import sampler_for

        params = Artifact(Path(args.checkpoint).absolute()).params
        precision = args.precision or (params.runtime.precision if params else "auto")
        try:
            painter = Painter(args.checkpoint, layouts, args.seed, args.layouts.parent, args.device, precision)
        except BadLayout as error:
            raise InputError(f"{args.layouts}, {error}") from None
        asked = {"name": args.sampler, "steps": args.steps, "guidance": args.guidance, "as_released": False}
        sampler = with_options(sampler_for(painter.generator), **asked, variation=args.variation, reuse=args.reuse)
        summary = write_drawings(painter, sampler, out, max(args.batch, 1), Progress("images", len(painter)))
    print(f"{args.out}: {counts(summary)}")


def detect(args: Namespace) -> None:
    import_torchvision()
    from detection.checkpoint import load_detector
    from detection.predicting import detect_in_photos, find_photos

    photos = find_photos(args.images)
    with new_folder(args.out) as out:
        detector = load_detector(args.checkpoint).to(usable_device(args.device, "--device"))
        if detector.inference:
            params = Artifact(args.checkpoint.absolute()).params
            usual = (params and params.inference(detector.kind)) or detector.inference
            detector.inference = with_options(usual, boxes=args.boxes, steps=args.steps)
        elif args.boxes or args.steps:
            raise InputError(f"{args.checkpoint} takes no --boxes or --steps, which are DiffusionDet's")
        summary = detect_in_photos(detector, photos, out, args.least_score, Progress("images", len(photos)))
    print(f"{args.out}: {summary['images']} images, {summary['detections']} detections")
