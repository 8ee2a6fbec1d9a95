"""Tell a dataset's format from its content, and read it."""

from pathlib import Path

from detection.data.errors import InputError
from detection.data.formats import coco, nuimages, nuscenes, voc, yolo
from detection.data.formats.folder import Folder, root_of
from detection.data.formats.source import Source
from detection.data.settings import Data, Format

BY_SUFFIX: dict[str, Format] = {".json": "coco", ".xml": "voc"}


def open_folder(path: Path) -> Folder:
    """`path` is a dataset's folder, or an annotation file in one."""
    return Folder(root_of(path), path if path.is_file() else None)


def formats_in(folder: Folder) -> list[Format]:
    """The formats that the folder has labels in: one or more."""
    if folder.chosen:
        return [BY_SUFFIX.get(folder.chosen.suffix.lower(), "yolo")]
    if nuimages.versions(folder):
        return ["nuimages"]
    if nuscenes.versions(folder):
        return ["nuscenes"]
    present: dict[Format, object] = {
        "coco": coco.annotation_files(folder),
        "voc": voc.is_present(folder),
        "yolo": yolo.is_present(folder),
    }
    if any(present.values()):
        return [name for name, signs in present.items() if signs]
    if any((folder.root / table).is_file() for table in ("object_ann.json", "sample_annotation.json")):
        raise InputError(f"{folder.root} is a folder of tables: name the one above it, which holds samples/")
    raise InputError(
        f"{folder.root} holds no labels in nuImages, nuScenes, COCO, LVIS, Pascal VOC or YOLO form: "
        "export them from your tool in one of those"
    )


def read_source(path: Path, data: Data | None = None) -> Source:
    folder, data = open_folder(path), data or Data()
    found = formats_in(folder) if data.format == "auto" else [data.format]
    if len(found) > 1:
        raise InputError(
            f"{path} has {' and '.join(found)} labels: choose one with data.format, or --format for ingest"
        )
    if found == ["nuimages"]:
        source = nuimages.read(folder, data.keep_maskless)
    elif found == ["coco"]:
        source = coco.read(folder, data.stuff)
    else:
        source = {"nuscenes": nuscenes.read, "voc": voc.read, "yolo": yolo.read}[found[0]](folder)
    photos = {path for path in folder.images if found != ["nuscenes"] or path.parent.name != "maps"}
    source.dropped["image files that no split lists"] += len(photos - {entry.path for entry in source.entries})
    return source
