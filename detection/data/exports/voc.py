"""Pascal VOC: `Annotations/`, `JPEGImages/` and `ImageSets/Main/`. An ignored region is `difficult`."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

from detection.base.errors import InputError
from detection.base.files import write_text
from detection.data.record import Category, Record


def image_folder(out: Path, split: str) -> Path:
    return out / "JPEGImages"


def _filled(parent: Element, **texts: object) -> Element:
    for tag, text in texts.items():
        SubElement(parent, tag).text = f"{text:.10g}" if isinstance(text, float) else str(text)
    return parent


def _tree(record: Record, categories: Sequence[Category]) -> ElementTree:
    root = _filled(Element("annotation"), folder="JPEGImages", filename=record.file_name)
    _filled(SubElement(root, "size"), width=record.width, height=record.height, depth=3)
    for box in record.boxes:
        name = categories[box.label].name
        corners = dict(zip(("xmin", "ymin", "xmax", "ymax"), box.xyxy, strict=True))
        thing = _filled(SubElement(root, "object"), name=name, truncated=0, difficult=int(not box.is_target))
        _filled(SubElement(thing, "bndbox"), **corners)
    indent(root)
    return ElementTree(root)


def write_labels(out: Path, splits: Mapping[str, Sequence[Record]], categories: Sequence[Category]) -> None:
    for category in categories:
        if re.search(r"[\x00-\x08\x0b-\x1f]", category.name):
            raise InputError(f"the class {category.name!r} has a control character, which XML cannot hold")
    (out / "Annotations").mkdir()
    for split, records in splits.items():
        stems = [Path(str(record.file_name)).stem for record in records]
        write_text(out / f"ImageSets/Main/{split}.txt", "".join(f"{stem}\n" for stem in stems))
        for stem, record in zip(stems, records, strict=True):
            _tree(record, categories).write(out / f"Annotations/{stem}.xml", "utf-8")
