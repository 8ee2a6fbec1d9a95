"""The commands that run a trained model on a user's own input."""

import json
from argparse import Namespace
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

from PIL import Image
from pydantic import ValidationError

from detection.data.errors import InputError, first_few
from detection.data.exports.coco import category_ids, write_file
from detection.data.files import Names, new_folder, read_json, write_json
from detection.data.formats.folder import IMAGE_SUFFIXES, dataset_files
from detection.data.images import decode
from detection.data.overlay import overlay
from detection.data.photos import BrokenImage, read_photo
from detection.data.record import Category, Record
from flows.messages import counts
from tasks.progress import Progress

NO_CAMERA = "layouts drawn without their camera, as the generator learned none"
MOST_LAYOUT_BYTES = 256 * 2**20


def _changed(settings: Any, **changes: Any) -> Any:
    try:
        return type(settings)(
            **settings.model_dump() | {key: value for key, value in changes.items() if value is not None}
        )
    except ValidationError as invalid:
        raise InputError(f"--{invalid.errors()[0]['loc'][0]}: {invalid.errors()[0]['msg']}") from None


def _layouts(path: Path) -> Any:
    if path.stat().st_size > MOST_LAYOUT_BYTES:
        raise InputError(f"{path} is over the limit of 256 MB")
    try:
        layouts = read_json(path)
    except (ValueError, RecursionError) as error:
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
        sampler, names = _changed(sampler_for(painter.generator), **asked), painter.generator.class_names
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


def _photos(folder: Path) -> list[Path]:
    """All are opened once first, so that a broken one stops the command before the slow work."""
    paths = (
        [folder]
        if folder.is_file()
        else [path for path in dataset_files(folder) if path.suffix.lower() in IMAGE_SUFFIXES]
    )
    broken = []
    for path in paths:
        try:
            read_photo(path)
        except BrokenImage as error:
            broken.append(str(error))
    if broken or not paths:
        raise InputError(
            f"{len(broken)} images cannot be used: {first_few(broken)}" if broken else f"{folder} holds no images"
        )
    return paths


def detect(args: Namespace) -> None:
    paths = _photos(args.images)
    with new_folder(args.out) as out:
        import torch

        from detection.checkpoint import load_detector
        from detection.diffusiondet.model import DiffusionDet

        detector = load_detector(args.checkpoint).to("cuda" if torch.cuda.is_available() else "cpu")
        if isinstance(detector, DiffusionDet):
            detector.sampling = _changed(detector.sampling, boxes=args.boxes, steps=args.steps)
        elif args.boxes or args.steps:
            raise InputError(f"--boxes and --steps are DiffusionDet's, and {args.checkpoint} is a Faster R-CNN")
        names = detector.class_names
        ids = category_ids(read_json(args.checkpoint / "detector.json")["class_ids"] or [None] * len(names))
        rows, stems, progress = list[dict[str, Any]](), Names(), Progress("images", len(paths))
        (out / "overlays").mkdir()
        for done, path in enumerate(paths, 1):
            photo, name = (
                read_photo(path),
                path.name if path == args.images else path.relative_to(args.images).as_posix(),
            )
            [found] = detector.detect([Record(name, *photo.size)], [decode(photo.data, detector.size)])
            image = {"image_id": int(path.stem) if path.stem.isdecimal() else name, "file_name": name}
            for (x1, y1, x2, y2), score, label in zip(
                found.xyxy.tolist(), found.scores.tolist(), found.labels, strict=True
            ):
                about = {"category_id": ids[label], "category_name": names[label]}
                rows.append({**image, **about, "bbox": [x1, y1, x2 - x1, y2 - y1], "score": score})
            shown = overlay(Image.fromarray(decode(photo.data, photo.size)), found.captioned(names, args.least_score))
            shown.save(out / "overlays" / f"{stems.stem(name)}.jpg", quality=90)
            progress(done)
        (out / "detections.json").write_text(json.dumps(rows))
    print(f"{args.out}: {len(paths)} images, {len(rows)} detections")
