"""Tell a dataset's format from its content, and read it."""

from pathlib import Path
from typing import Literal

from detection.data.errors import InputError
from detection.data.formats import coco, nuimages, voc, yolo
from detection.data.formats.folder import Folder
from detection.data.formats.source import Source
from detection.data.settings import Format


def detect_format(folder: Folder) -> Format:
    if nuimages.versions(folder):
        return "nuimages"
    present: dict[Format, object] = {
        "coco": coco.annotation_files(folder),
        "voc": voc.is_present(folder),
        "yolo": yolo.is_present(folder),
    }
    found = [name for name, signs in present.items() if signs]
    if not found:
        raise InputError(f"{folder.root} holds no labels in nuImages, COCO, Pascal VOC or YOLO form")
    if len(found) > 1:
        raise InputError(f"{folder.root} has {' and '.join(found)} labels: choose one with data.format")
    return found[0]


def read_source(root: Path, format: Format | Literal["auto"] = "auto", keep_maskless: bool = True) -> Source:
    folder = Folder(root)
    format = detect_format(folder) if format == "auto" else format
    if format == "nuimages":
        return nuimages.read(folder, keep_maskless)
    return {"coco": coco.read, "voc": voc.read, "yolo": yolo.read}[format](folder)
