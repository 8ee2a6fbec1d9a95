"""Files of COCO ground truth and of COCO results, scored as pycocotools or LVIS's own tool would score them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from detection.data.errors import InputError
from detection.data.files import read_json
from detection.data.formats.coco import CocoFile, key, read_file
from detection.data.record import Category
from detection.detections import Detections
from detection.metrics import Scorer


def _detections(rows: Sequence[Any], truth: CocoFile) -> tuple[list[Detections], int]:
    """A row that has a `file_name`, as those of `geodiffusion detect` do, is matched by that if it can be."""
    ids, named = {record.source_id for record in truth.records}, defaultdict(list)
    for record in truth.records:
        named[PurePosixPath(record.id.replace("\\", "/")).name].append(record.source_id)
    by_image, strange = defaultdict(list), 0
    for row in rows:
        matching = named.get(row["file_name"].rpartition("/")[2], ()) if "file_name" in row else ()
        image = matching[0] if len(matching) == 1 else key(row["image_id"])
        if image not in ids:
            raise ValueError(f"the ground truth has no image {row.get('file_name', image)}")
        x, y, width, height = row["bbox"]
        if (label := truth.labels.get(key(row["category_id"]))) is None:
            strange += 1
        else:
            by_image[image].append((x, y, width, height, row["score"], label))
    found = []
    for image, values in by_image.items():
        table = np.array(values, float)
        if not np.isfinite(table).all() or (table[:, 2:4] < 0).any():
            raise ValueError(f"image {image} has a box or score that is not finite, or a negative width or height")
        xyxy = np.hstack([table[:, :2], table[:, :2] + table[:, 2:4]])
        found.append(Detections(str(image), xyxy, table[:, 4], table[:, 5].astype(int)))
    if strange and not found:
        raise ValueError("none of its category ids is in the ground truth")
    return found, strange


def score_files(truth_path: Path, results_path: Path) -> dict[str, Any]:
    categories: list[Category] = []
    truth = read_file(truth_path, categories, by_id=True)
    try:
        rows = read_json(results_path)
        found, strange = _detections(rows["annotations"] if isinstance(rows, dict) else rows, truth)
    except KeyError as error:
        raise InputError(f"{results_path} is not COCO results: {error} is missing") from None
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{results_path}: {error}") from None
    # Equal scores rank in the order of image ids.
    records = sorted(
        (replace(r, id=str(r.source_id)) for r in truth.records), key=lambda r: (len(r.id) * r.id.isdecimal(), r.id)
    )
    dropped = {
        "detections of classes that the ground truth does not list": strange,
        "boxes of images that the ground truth does not list": truth.unlisted,
    }
    scores = Scorer(records, found, categories, truth.is_lvis).scores()
    return {**scores, "dropped": {what: count for what, count in dropped.items() if count}}
