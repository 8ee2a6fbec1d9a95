"""Generated images with their boxes, each beside the real image whose layout it came from."""

import base64
import io
from pathlib import Path
from typing import Any

from PIL import Image

from detection.data.images import decode
from detection.data.overlay import class_colour
from detection.data.seeds import seed_for
from detection.data.shards import Shards

SHOWN = 4
WIDEST = 480


def _picture(shards: Shards, index: int, size: tuple[int, int]) -> dict[str, Any]:
    record, buffer = shards.records[index], io.BytesIO()
    Image.fromarray(decode(shards.image(index), size)).save(buffer, "JPEG", quality=92)
    scale = [100 / record.width, 100 / record.height] * 2
    boxes = [
        {
            "name": shards.header.categories[box.label].name,
            "colour": class_colour(box.label),
            "percent": [round(value * by, 2) for value, by in zip(box.xyxy, scale, strict=True)],
        }
        for box in record.targets
    ]
    return {
        "jpeg": base64.b64encode(buffer.getvalue()).decode(),
        "boxes": boxes,
        "id": record.id,
        "prompt": record.prompt,
    }


def pairs(samples: Path, ingest: Path) -> list[dict[str, Any]]:
    """A seeded pick, not the best. Both images of a pair are shown at the same size."""
    synthetic = Shards(samples, "train")
    picked = sorted(range(len(synthetic)), key=lambda index: seed_for("gallery", synthetic.records[index].id))[:SHOWN]
    real = Shards(ingest, "train", [str(synthetic.records[index].source_layout) for index in picked])
    place = {record.id: index for index, record in enumerate(real.records)}
    shown = []
    for index in picked:
        record = synthetic.records[index]
        shrink = min(WIDEST / record.width, 1)
        size = (round(record.width * shrink), round(record.height * shrink))
        source = _picture(real, place[str(record.source_layout)], size)
        shown.append({"real": source, "generated": _picture(synthetic, index, size)})
    return shown
