"""What a detector found in an image, and its file."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from detection.base.errors import InputError
from detection.base.files import atomic_write
from detection.data.record import Box, Record

SCHEMA = pa.schema(
    [("image_id", pa.string()), ("xyxy", pa.list_(pa.float32())), ("score", pa.float32()), ("label", pa.int32())]
)


@dataclass(frozen=True)
class Detections:
    image_id: str
    xyxy: np.ndarray
    """[n, 4], in source pixels."""
    scores: np.ndarray
    labels: np.ndarray

    @classmethod
    def none(cls, image_id: str) -> "Detections":
        return cls(image_id, np.zeros((0, 4)), np.zeros(0), np.zeros(0, int))

    def scaled(self, size: tuple[int, int], frame: Record) -> "Detections":
        """From the pixels of an image of `size` to those of `frame`, whose id they take."""
        factors = np.tile(np.divide((frame.width, frame.height), size), 2)
        return Detections(frame.id, self.xyxy * factors, self.scores, self.labels)

    def captioned(self, class_names: Sequence[str], least_score: float) -> list[tuple[Box, str]]:
        rows = zip(self.xyxy.tolist(), self.scores.tolist(), self.labels.tolist(), strict=True)
        sure = ((Box(label, tuple(xyxy)), score) for xyxy, score, label in rows if score >= least_score)
        return [(box, f"{class_names[box.label]} {score:.2f}") for box, score in sure]


def write_detections(path: Path, found: Sequence[Detections]) -> None:
    tables = [
        pa.table([[image.image_id] * len(image.scores), list(image.xyxy), image.scores, image.labels], schema=SCHEMA)
        for image in found
    ]
    with atomic_write(path) as partial:
        pq.write_table(pa.concat_tables([SCHEMA.empty_table(), *tables]), partial)


def read_detections(path: Path) -> list[Detections]:
    """Images in which nothing was found are not listed."""
    try:
        table = pq.read_table(path, columns=SCHEMA.names)
    except pa.ArrowInvalid:
        raise InputError(f"{path} is not a file of detections") from None
    xyxy = table["xyxy"].combine_chunks().flatten().to_numpy().reshape(-1, 4)
    scores = table["score"].to_numpy()
    labels = table["label"].to_numpy()
    rows = defaultdict(list)
    for row, id in enumerate(table["image_id"].to_pylist()):
        rows[id].append(row)
    return [Detections(id, xyxy[at], scores[at], labels[at]) for id, at in rows.items()]
