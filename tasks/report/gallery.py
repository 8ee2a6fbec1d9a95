"""Generated images with their boxes, each beside the real image whose layout it came from."""

from pathlib import Path
from typing import Any

from detection.base.seeds import seed_for
from detection.data.shards import Shards
from tasks.inspection.pictures import picture, shown_size

SHOWN = 4
WIDEST = 480


def pairs(samples: Path, ingest: Path) -> list[dict[str, Any]]:
    """A seeded pick, not the best. Both images of a pair are shown at the same size."""
    synthetic = Shards(samples, "train")
    picked = sorted(range(len(synthetic)), key=lambda index: seed_for("gallery", synthetic.records[index].id))[:SHOWN]
    real = Shards(ingest, "train", [str(synthetic.records[index].source_layout) for index in picked])
    place = {record.id: index for index, record in enumerate(real.records)}
    shown = []
    for index in picked:
        record = synthetic.records[index]
        size = shown_size(record, WIDEST)
        source = picture(real, place[str(record.source_layout)], size)
        shown.append({"real": source, "generated": picture(synthetic, index, size), "origin": record.origin})
    return shown
