"""The commands that run a trained model on a user's own input."""

from argparse import Namespace
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

from detection.base.documents import check_size, load_json
from detection.base.errors import InputError
from detection.base.files import new_folder, write_json
from detection.data.exports.coco import write_file
from detection.data.overlay import overlay
from detection.data.record import Category, Record
from flows.commands.options import with_options
from flows.messages import counts
from tasks.engine.progress import Progress

NO_CAMERA = "layouts drawn without their camera, as the generator learned none"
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
        from geodiffusion.defaults import sampler_for
        from geodiffusion.drawing import BadLayout, Painter
        from geodiffusion.layouts import CUT_BOXES, CUT_LAYOUTS

        try:
            painter = Painter(args.checkpoint, layouts, args.seed, args.layouts.parent)
        except BadLayout as error:
            raise InputError(f"{args.layouts}, {error}") from None
        asked = {"name": args.sampler, "steps": args.steps, "guidance": args.guidance, "as_released": False}
        sampler, names = with_options(sampler_for(painter.generator), **asked), painter.generator.class_names
        records, cut, progress = list[Record](), list[int](), Progress("images", len(painter))
        for folder in ("images", "overlays"):
            (out / folder).mkdir()
        for drawing in painter.drawings(sampler, max(args.batch, 1)):
            name = f"{drawing.labels.id}.png"
            drawing.image.save(out / "images" / name)
            overlay(drawing.image, [(box, names[box.label]) for box in drawing.labels.boxes]).save(
                out / "overlays" / name
            )
            records.append(replace(drawing.labels, file_name=f"images/{name}", source_layout=drawing.labels.id))
            cut.append(drawing.left_out)
            progress(len(records))
        write_file(out / "labels.json", records, list(map(Category, names)))
        summary = {
            "images": len(records),
            "boxes": sum(len(record.boxes) for record in records),
            "checkpoint": args.checkpoint,
            "sampler": sampler.model_dump(include={"name", "steps", "guidance", "guided"}),
            "seeds": [record.seed for record in records],
            "image_format": "png",
            "dropped": {CUT_BOXES: sum(cut)} if any(cut) else {},
            "notes": dict(+Counter({CUT_LAYOUTS: sum(map(bool, cut)), NO_CAMERA: painter.unused_cameras})),
        }
        write_json(out / "summary.json", summary)
    print(f"{args.out}: {counts(summary)}")


def detect(args: Namespace) -> None:
    import torch

    from detection.checkpoint import load_detector
    from detection.detectors.diffusiondet.model import DiffusionDet
    from detection.predicting import detect_in_photos, find_photos
    from tasks.inspection.artifact import Artifact

    photos = find_photos(args.images)
    with new_folder(args.out) as out:
        detector = load_detector(args.checkpoint).to("cuda" if torch.cuda.is_available() else "cpu")
        if isinstance(detector, DiffusionDet):
            params = Artifact(args.checkpoint.absolute()).params
            usual = params.evaluate.diffusiondet if params else detector.sampling
            detector.sampling = with_options(usual, boxes=args.boxes, steps=args.steps)
        elif args.boxes or args.steps:
            raise InputError(f"--boxes and --steps are DiffusionDet's, and {args.checkpoint} is a Faster R-CNN")
        summary = detect_in_photos(detector, photos, out, args.least_score, Progress("images", len(photos)))
    print(f"{args.out}: {summary['images']} images, {summary['detections']} detections")
