"""Tell a dataset's format from its content, and read it."""

import tempfile
from collections.abc import Callable
from pathlib import Path

from detection.base.errors import InputError, first_few, setting
from detection.data.formats import archive, bdd100k, coco, huggingface, kitti, nuimages, nuscenes, voc, yolo
from detection.data.formats.folder import Folder, is_zip, root_of
from detection.data.formats.json_files import JsonFiles
from detection.data.formats.source import Source
from detection.data.settings import Data, Format

READERS: dict[Format, Callable[[Folder, Data], Source]] = {
    "nuimages": nuimages.read,
    "nuscenes": nuscenes.read,
    "coco": coco.read,
    "voc": voc.read,
    "yolo": yolo.read,
    "kitti": kitti.read,
    "bdd100k": bdd100k.read,
}
NAMES = "COCO, LVIS, Pascal VOC, YOLO, KITTI, BDD100K, Hugging Face, nuImages or nuScenes"
APPLIES_TO = {
    "box_units": ("coco", "voc", "yolo", "huggingface"),
    "first_class": ("coco", "yolo", "huggingface"),
    "crowds": ("coco", "bdd100k", "huggingface"),
}


def open_folder(path: Path) -> Folder:
    """`path` is a dataset's folder, or an annotation file in one."""
    return Folder(root_of(path), path if path.is_file() else None)


def _format_of_file(folder: Folder, chosen: Path) -> Format:
    if huggingface.label_files(folder):
        return "huggingface"
    if chosen.suffix.lower() == ".xml":
        if not voc.is_present(folder):
            voc.refuse_project_files(folder)
        return "voc"
    if chosen.suffix.lower() in (".json", ".jsonl", ".ndjson"):
        json_files = JsonFiles(folder)
        if not json_files.coco and not json_files.bdd100k:
            json_files.refuse_project_files()
        return "bdd100k" if json_files.bdd100k else "coco"
    return "kitti" if kitti.label_folders(folder) else "yolo"


def _no_labels(folder: Folder, json_files: JsonFiles) -> InputError:
    """Say what the folder holds in place of a dataset, where that can be told."""
    if any((folder.root / table).is_file() for table in ("object_ann.json", "sample_annotation.json")):
        return InputError(f"{folder.root} is a folder of tables: name the one above it, which holds samples/")
    json_files.refuse_project_files()
    voc.refuse_project_files(folder)
    json_files.refuse_unread(set(), "COCO")
    if strays := [path for path in folder.ending(".txt")[:50] if yolo.looks_like_labels(path)]:
        return InputError(
            f"{folder.root} has YOLO labels, such as {folder.name_of(strays[0])}, but none of their images: "
            "an image lies beside its labels, or at the same place under images/ as they are under labels/"
        )
    if zips := sorted(folder.root.glob("*.zip")):
        return InputError(f"{folder.root} holds no labels, but has {first_few([z.name for z in zips])}: name one zip")
    return InputError(f"{folder.root} holds no labels in {NAMES} form: export them from your tool in one of those")


def formats_in(folder: Folder) -> list[Format]:
    """The formats that the folder has labels in: one or more."""
    if folder.chosen:
        return [_format_of_file(folder, folder.chosen)]
    if nuimages.versions(folder):
        return ["nuimages"]
    if nuscenes.versions(folder):
        return ["nuscenes"]
    json_files = JsonFiles(folder)
    is_kitti = kitti.label_folders(folder)
    present: dict[Format, object] = {
        "coco": json_files.coco,
        "voc": voc.is_present(folder),
        "yolo": yolo.is_present(folder) and (not is_kitti or any(map(yolo.looks_like_labels, folder.ending(".txt")))),
    }
    if not any(present.values()):  # A conversion often lies beside what it was made from, and is what is meant.
        present = {"kitti": is_kitti, "bdd100k": json_files.bdd100k, "huggingface": huggingface.label_files(folder)}
    if not any(present.values()):
        raise _no_labels(folder, json_files)
    return [name for name, signs in present.items() if signs]


def check_dataset(path: Path) -> None:
    """Refuse quickly what is plainly no dataset."""
    if not is_zip(path):
        formats_in(open_folder(path))
    elif not archive.members(path):
        raise InputError(f"{path} holds no images or labels")


def _check_nothing_was_passed_over(folder: Folder, source: Source, unlisted: set[Path]) -> None:
    """With no training labels, the held-out ones would stand in for the whole dataset."""
    if folder.chosen or not source.entries or any(entry.split == "train" for entry in source.entries):
        return
    if stray := sorted(path for path in unlisted if folder.split_of(path.parent) == "train"):
        raise InputError(
            f"{stray[0].parent} holds {len(stray)} training images, but no annotation file that can be read lists "
            "them: add it, or name the one annotation file to use"
        )


def _read(folder: Folder, data: Data, unpack_in: Callable[[], Path]) -> Source:
    [form, *others] = formats_in(folder) if data.format == "auto" else [data.format]
    if others:
        raise InputError(
            f"{folder.root} has {' and '.join([form, *others])} labels: choose one with {setting('format')}"
        )
    for key, forms in APPLIES_TO.items():
        if form not in forms and getattr(data, key) != getattr(Data(), key):
            raise InputError(f"{setting(key)} has no effect on {form} labels, which {folder.root} has")
    source = huggingface.read(folder, data, unpack_in()) if form == "huggingface" else READERS[form](folder, data)
    source.notes["images with no COCO-Stuff file, which have things alone"] += len(source.entries) * (
        data.stuff and form != "coco"
    )
    photos = {path for path in folder.images if form != "nuscenes" or path.parent.name != "maps"}
    unlisted = photos - {entry.path for entry in source.entries}
    _check_nothing_was_passed_over(folder, source, unlisted)
    source.dropped["image files that no split lists"] += len(unlisted)
    return source


def read_source(path: Path, data: Data | None = None, scratch: Path | None = None) -> Source:
    """Images that must be unpacked go in a temporary folder, inside `scratch` if that is given."""
    temporary = tempfile.TemporaryDirectory(prefix=".unpacked-", dir=scratch)

    def new_folder() -> Path:
        return Path(tempfile.mkdtemp(dir=temporary.name))

    root = path
    try:
        root = archive.unpack(path, unpacked := new_folder()) if is_zip(path) else path
        source = _read(open_folder(root), data or Data(), new_folder)
    except InputError as error:
        temporary.cleanup()
        raise InputError(str(error).replace(str(unpacked), str(path)) if root != path else str(error)) from None
    if any(Path(temporary.name).iterdir()):
        source.unpacked = temporary
    else:
        temporary.cleanup()
    return source
