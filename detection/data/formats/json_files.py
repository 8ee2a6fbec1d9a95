"""What each JSON file of a dataset is, told from its keys without parsing it. A torn file must still be named."""

import re
from pathlib import Path

from detection.base.documents import MAX_JSON_BYTES, check_size, load_json
from detection.base.errors import InputError
from detection.data.formats.folder import Folder

BESIDE_COCO = ("captions_", "person_keypoints_", "stuff_", "panoptic_", "image_info_")
"""COCO's own download has these beside the instance files."""
END_BYTES = 2**20

TOOLS = (
    ({"data", "annotations", "result"}, "Label Studio", "COCO"),
    ({"rectanglelabels"}, "Label Studio", "COCO"),
    ({"shapes", "imagePath"}, "LabelMe", "COCO, with labelme2coco"),
    ({"shape_attributes"}, "VGG Image Annotator (VIA)", "COCO"),
    ({"asset", "regions"}, "VoTT", "Pascal VOC"),
    ({"assets", "tags"}, "VoTT", "Pascal VOC"),
    ({"classTitle"}, "Supervisely", "COCO"),
    ({"data_row"}, "Labelbox", "COCO"),
    ({"External ID"}, "Labelbox", "COCO"),
    ({"item", "annotations", "slots"}, "V7 Darwin", "COCO"),
    ({"items", "label_id"}, "CVAT or Datumaro", "COCO 1.0"),
    ({"shapes", "tracks"}, "CVAT", "COCO 1.0"),
    ({"annotations", "coordinates", "label"}, "Create ML", "COCO"),
)
"""The keys of a labelling tool's own files, its name, and the export to choose in it."""


def keys_in(path: Path) -> set[str]:
    """The keys in the first and the last megabyte."""
    check_size(path, MAX_JSON_BYTES)
    with path.open("rb") as file:
        ends = file.read(END_BYTES)
        file.seek(max(path.stat().st_size - END_BYTES, file.tell()))
        ends += file.read()
    found = set(re.findall(rb'"([\w ]{1,24})"\s*:', ends.replace(b"\0", b"")))  # UTF-16 has a zero in every letter.
    return {key.decode() for key in found}


def export_advice(path: Path, tool: str, export: str) -> InputError:
    return InputError(f"{path} is a project file of {tool}: export the project from there as {export}, and name that")


class JsonFiles:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        paths = [folder.chosen] if folder.chosen else folder.ending(".json", ".ndjson")
        self._keys = {path: keys_in(path) for path in paths if path.suffix.lower() in (".json", ".ndjson")}
        if not folder.chosen and any(path.name.startswith("instances_") for path in paths):
            self._keys = {path: keys for path, keys in self._keys.items() if not path.name.startswith(BESIDE_COCO)}

    def _is_coco(self, path: Path) -> bool:
        keys = self._keys[path]
        has_boxes = "bbox" in keys or "segmentation" in keys
        return (
            path.name.startswith("instances_")
            or (has_boxes and {"image_id", "category_id"} <= keys and ("images" in keys or "score" not in keys))
            or ("annotations" in keys and ("categories" in keys or "images" in keys and has_boxes))
            or (path.stat().st_size > 2 * END_BYTES and "categories" in keys and ("images" in keys or has_boxes))
        ) and "items" not in keys

    @property
    def coco(self) -> list[Path]:
        return list(filter(self._is_coco, self._keys))

    @property
    def bdd100k(self) -> list[Path]:
        return [path for path, keys in self._keys.items() if {"name", "box2d"} <= keys]

    def without_boxes(self, key: str) -> list[Path]:
        """The files that have this key, and no box of BDD100K's."""
        return [path for path, keys in self._keys.items() if key in keys and "box2d" not in keys]

    def refuse_project_files(self) -> None:
        for path, keys in self._keys.items():
            for signs, tool, export in TOOLS:
                if signs <= keys:
                    raise export_advice(path, tool, export)

    def refuse_unread(self, read: set[Path], form: str) -> None:
        """Every other JSON file must be whole, and must not be named as annotations are."""
        for path, keys in self._keys.items():
            if path in read or "caption" in keys or path.name.startswith(BESIDE_COCO):
                continue
            split = self._folder.split_of(Path(self._folder.root, path.name))
            named = bool(split or re.search("annot|instances|coco", path.name.lower())) or path == self._folder.chosen
            if not named and keys and not keys & {"images", "annotations", "labels", "info"}:
                continue
            try:
                data = load_json(path)
            except ValueError as error:
                raise InputError(f"{path} is not valid JSON ({error}): mend it, or move it away") from None
            has_labels = not data or keys & {"images", "annotations", "bbox"} or path == self._folder.chosen
            if named and has_labels and self._folder.split_of(path) != "test" and "score" not in keys:
                raise InputError(f"{path} holds no boxes in {form} form: mend it, or move it away")
