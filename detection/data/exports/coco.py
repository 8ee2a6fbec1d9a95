"""COCO: `annotations/instances_SPLIT.json`, and the images in `SPLIT/`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from detection.base.files import write_json
from detection.data.record import Category, Record


def category_ids(source_ids: Sequence[str | None]) -> list[int]:
    """The source's own, if they are distinct whole numbers; otherwise from 1."""
    own = [int(id) for id in source_ids if id and id.isdecimal()]
    return own if len(set(own)) == len(source_ids) else list(range(1, len(source_ids) + 1))


def image_folder(out: Path, split: str) -> Path:
    return out / split


def write_file(path: Path, records: Sequence[Record], categories: Sequence[Category]) -> None:
    """Image and annotation ids start at 1, since pycocotools takes 0 for "no match"."""
    ids = category_ids([category.source_id for category in categories])
    lvis = any(c.frequency for c in categories)
    images = list[dict[str, Any]]()
    annotations = list[dict[str, Any]]()
    for number, record in enumerate(records, 1):
        image: dict[str, Any] = {
            "id": number,
            "file_name": record.file_name,
            "width": record.width,
            "height": record.height,
        }
        image |= {key: value for key in ("view", "weather", "time", "prompt") if (value := getattr(record, key))}
        if lvis:
            image["neg_category_ids"] = [ids[label] for label in record.negative_labels]
            image["not_exhaustive_category_ids"] = [ids[label] for label in record.non_exhaustive_labels]
        images.append(image | ({"synthetic": True} if record.is_synthetic else {}))
        for box in record.boxes:
            x1, y1, x2, y2 = box.xyxy
            about = {"id": len(annotations) + 1, "image_id": number, "category_id": ids[box.label]}
            shape = {"bbox": [x1, y1, x2 - x1, y2 - y1], "area": box.annotated_area or box.area}
            flags = {"iscrowd": int(not box.is_target)}  # Trainers read no other flag.
            annotations.append(about | shape | flags | ({"ignore": 1} if box.ignore else {}))
    named = [
        {"id": id, "name": category.name} | ({"frequency": category.frequency[0]} if category.frequency else {})
        for id, category in zip(ids, categories, strict=True)
    ]
    about_file = {"info": {"description": "Written by geodiffusion"}, "licenses": []}
    write_json(path, {**about_file, "images": images, "annotations": annotations, "categories": named}, indent=None)


def write_labels(out: Path, splits: Mapping[str, Sequence[Record]], categories: Sequence[Category]) -> None:
    for split, records in splits.items():
        write_file(out / f"annotations/instances_{split}.json", records, categories)
