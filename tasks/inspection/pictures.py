"""Images with their boxes, for the pages. Boxes are elements over the image, so each has its name as text."""

import base64
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from PIL import Image

from detection.data.images import decode
from detection.data.overlay import class_colour
from detection.data.record import Box, Record
from detection.data.shards import Shards


def shown_size(record: Record, longest: int) -> tuple[int, int]:
    shrink = min(longest / max(record.width, record.height), 1)
    return max(round(record.width * shrink), 1), max(round(record.height * shrink), 1)


def picture(
    shards: Shards, index: int, size: tuple[int, int], marks: Mapping[str, Sequence[Box]] | None = None
) -> dict[str, Any]:
    """`marks` are more boxes, by what is wrong with them."""
    record = shards.records[index]
    buffer = io.BytesIO()
    Image.fromarray(decode(shards.image(index), size)).save(buffer, "JPEG", quality=88)
    scale = [100 / record.width, 100 / record.height] * 2
    drawn = [("" if box.is_target else "ignored", box) for box in record.boxes]
    boxes = [
        {
            "name": shards.header.categories[box.label].name if box.label >= 0 else "",
            "mark": mark,
            "colour": class_colour(box.label),
            "percent": [round(value * by, 2) for value, by in zip(box.xyxy, scale, strict=True)],
        }
        for mark, box in [*drawn, *((mark, box) for mark, some in (marks or {}).items() for box in some)]
    ]
    return {
        "jpeg": base64.b64encode(buffer.getvalue()).decode(),
        "boxes": boxes,
        "id": record.id,
        "prompt": record.prompt,
    }


def page(template: Path, filters_used: Mapping[str, Any] | None = None, **facts: Any) -> str:
    """Every value is escaped, so users' text stays text."""
    loader = FileSystemLoader([template.parent, Path(__file__).parent])
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= filters_used or {}
    return environment.get_template(template.name).render(**facts)
