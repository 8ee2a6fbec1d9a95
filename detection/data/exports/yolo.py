"""YOLO as Ultralytics reads it: `data.yaml`, `images/SPLIT/` and `labels/SPLIT/`. It has no ignored regions."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from ruamel.yaml import YAML
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from detection.data.record import Category, Record


def image_folder(out: Path, split: str) -> Path:
    return out / "images" / split


def _lines(record: Record) -> str:
    lines = []
    for box in record.targets:
        x1, y1, x2, y2 = box.xyxy
        across, down = [(x1 + x2) / 2, x2 - x1], [(y1 + y2) / 2, y2 - y1]
        (x, width) = [at / record.width for at in across]
        (y, height) = [at / record.height for at in down]
        lines.append(f"{box.label} {x:.10f} {y:.10f} {width:.10f} {height:.10f}\n")
    return "".join(lines)


def write_labels(out: Path, splits: Mapping[str, Sequence[Record]], categories: Sequence[Category]) -> None:
    for split, records in splits.items():
        (out / "labels" / split).mkdir(parents=True)
        for record in records:
            (out / "labels" / split / str(record.file_name)).with_suffix(".txt").write_text(_lines(record))
    names = [DoubleQuotedScalarString(category.name) for category in categories]  # Unquoted, `no` may read as false.
    yaml = YAML()
    yaml.width = 2**16
    yaml.indent(sequence=4, offset=2)
    folders = {split: f"images/{split}" for split in splits}
    for needed in ("train", "val"):  # Ultralytics refuses a file that lacks either.
        folders.setdefault(needed, next(iter(folders.values())))
    yaml.dump({**folders, "nc": len(names), "names": names}, out / "data.yaml")
