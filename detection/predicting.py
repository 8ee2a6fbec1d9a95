"""Run a trained detector on a folder of images, and write COCO results and overlays."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from PIL import Image

from detection.base.errors import InputError, first_few
from detection.base.files import Names, write_json
from detection.data.exports.coco import category_ids
from detection.data.formats.folder import IMAGE_SUFFIXES, dataset_files
from detection.data.images import decode
from detection.data.overlay import overlay
from detection.data.photos import BrokenImage, bytes_digest, read_photo, survey
from detection.data.record import Record
from detection.detectors.interface import Detector


def find_photos(images: Path) -> dict[str, Path]:
    """By name. All are opened once first, so that a broken one stops the command before the slow work."""
    if images.is_file():
        photos = {images.name: images}
    else:
        paths = (path for path in dataset_files(images) if path.suffix.lower() in IMAGE_SUFFIXES)
        photos = {path.relative_to(images).as_posix(): path for path in paths}
    if not photos:
        raise InputError(f"{images} holds no images")
    broken = []
    for path in photos.values():
        try:
            survey(path)
        except BrokenImage as error:
            broken.append(str(error))
    if broken:
        raise InputError(f"{len(broken)} images cannot be used: {first_few(broken)}")
    return photos


def detect_in_photos(
    detector: Detector,
    photos: dict[str, Path],
    out: Path,
    least_score: float = 0.3,
    progress: Callable[[int], None] = lambda _: None,
) -> dict[str, Any]:
    """Write `detections.json`, `overlays/` of those above `least_score`, and `summary.json`, which this returns."""
    names = detector.class_names
    ids = category_ids(detector.class_ids or [None] * len(names))
    rows = list[dict[str, Any]]()
    stems = Names()
    digests = dict[str, str]()
    (out / "overlays").mkdir()
    for name, path in photos.items():
        photo = read_photo(path, pixel_range=detector.pixel_range)
        record = Record(name, *photo.size)
        [found] = detector.detect([record], [decode(photo.data, detector.input_size(record))])
        image = {"image_id": int(path.stem) if path.stem.isdecimal() else name, "file_name": name}
        for (x1, y1, x2, y2), score, label in zip(
            found.xyxy.tolist(), found.scores.tolist(), found.labels, strict=True
        ):
            about = {"category_id": ids[label], "category_name": names[label]}
            rows.append({**image, **about, "bbox": [x1, y1, x2 - x1, y2 - y1], "score": score})
        shown = overlay(Image.fromarray(decode(photo.data, photo.size)), found.captioned(names, least_score))
        shown.save(out / "overlays" / f"{stems.stem(name)}.jpg", quality=90)
        digests[name] = bytes_digest(photo.data)
        progress(len(digests))
    summary = {"images": len(photos), "detections": len(rows), "files": digests}
    write_json(out / "detections.json", rows, indent=None)
    write_json(out / "summary.json", summary)
    return summary
