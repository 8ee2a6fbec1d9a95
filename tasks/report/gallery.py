"""Generated images with their boxes, each beside the real image whose layout it came from."""

from pathlib import Path
from typing import Any

from detection.base.seeds import seed_for
from detection.data.shards import Shards
from tasks.inspection.pictures import picture, shown_size

SHOWN = 4
WIDEST = 480


def pairs(samples: Path, ingest: Path) -> list[dict[str, Any]]:
    """A seeded pick, not the best. An image that was made elsewhere stands beside any real one."""
    synthetic = Shards(samples, "train")
    picked = sorted(range(len(synthetic)), key=lambda index: seed_for("gallery", synthetic.records[index].id))[:SHOWN]
    real = Shards(ingest, "train")
    place = {record.id: index for index, record in enumerate(real.records)}
    shown = []
    for index in picked:
        record = synthetic.records[index]
        size = shown_size(record, WIDEST)
        at = place.get(str(record.source_layout), seed_for("gallery", record.id) % len(real))
        source = picture(real, at, shown_size(real.records[at], WIDEST) if record.origin == "outside" else size)
        shown.append({"real": source, "generated": picture(synthetic, index, size), "origin": record.origin})
    return shown
