"""Tell a dataset's format from its content, and read it."""

from pathlib import Path
from typing import Literal

from detection.data.errors import InputError
from detection.data.formats import coco, nuimages, voc, yolo
from detection.data.formats.folder import Folder
from detection.data.formats.source import Source
from detection.data.settings import Format


def formats_in(folder: Folder) -> list[Format]:
    """The formats that the folder has labels in: one or more."""
    if nuimages.versions(folder):
        return ["nuimages"]
    present: dict[Format, object] = {
        "coco": coco.annotation_files(folder),
        "voc": voc.is_present(folder),
        "yolo": yolo.is_present(folder),
    }
    if not any(present.values()):
        raise InputError(f"{folder.root} holds no labels in nuImages, COCO, Pascal VOC or YOLO form")
    return [name for name, signs in present.items() if signs]


def read_source(root: Path, format: Format | Literal["auto"] = "auto", keep_maskless: bool = True) -> Source:
    folder = Folder(root)
    found = formats_in(folder) if format == "auto" else [format]
    if len(found) > 1:
        raise InputError(
            f"{root} has {' and '.join(found)} labels: choose one with data.format, or --format for ingest"
        )
    if found == ["nuimages"]:
        source = nuimages.read(folder, keep_maskless)
    else:
        source = {"coco": coco.read, "voc": voc.read, "yolo": yolo.read}[found[0]](folder)
    source.dropped["image files that no split lists"] += len(set(folder.images) - {e.path for e in source.entries})
    return source
