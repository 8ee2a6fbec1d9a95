"""Pairs of images that their content shows to be copies, or frames of one clip."""

import os
from collections.abc import Iterator, Sequence
from typing import BinaryIO

import numpy as np

from detection.data.leaks.alignment import SIDE, Alignment, coarse_warp, relief
from detection.data.leaks.candidates import candidates, small_grey, turned
from detection.data.leaks.objects import MAX_BOXES, lasting_share
from detection.data.record import Record

MIN_SUPPORT = 0.22
"""A picture with less detail, such as one shape on a plain ground, can be stretched to fit many others.
So it repeats another only if it fits as it is."""


class Thumbnails:
    """The images of a dataset, numbered in the order that they are added. Their pixels lie in `file`, so that
    a large dataset needs little memory."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._records = list[Record]()
        self._greys = list[np.ndarray]()

    def add(self, record: Record, pixels: np.ndarray) -> None:
        self._file.write(pixels.tobytes())
        self._records.append(record)
        self._greys.append(small_grey(pixels))

    def _pixels(self, index: int, turn: int = 0) -> np.ndarray:
        size = SIDE * SIDE * 3
        pixels = np.frombuffer(os.pread(self._file.fileno(), size, index * size), np.uint8)
        return np.ascontiguousarray(turned(pixels.reshape(SIDE, SIDE, 3), turn))

    def _boxes(self, index: int, turn: int = 0) -> np.ndarray:
        """Rows of x1, y1, x2, y2 and label, in the turned thumbnail's pixels."""
        record = self._records[index]
        largest = sorted(record.targets, key=lambda box: -box.area)[:MAX_BOXES]
        corners = np.reshape([box.xyxy for box in largest], (-1, 2, 2)) / (record.width, record.height)
        corners = np.sort(np.where([turn & 1, turn & 2], 1 - corners, corners), axis=1)
        corners = corners[..., ::-1] if turn & 4 else corners
        return np.column_stack([corners.reshape(-1, 4) * SIDE, [box.label for box in largest]])

    def _aligned(self, a: int, b: int, turn: int = 0, panned: bool = False) -> Alignment | None:
        first = relief(np.ascontiguousarray(turned(self._greys[a], turn)))
        second = relief(self._greys[b])
        warp = coarse_warp(first, second, panned)
        return None if warp is None else Alignment(self._pixels(a, turn), self._pixels(b), warp)

    def _is_copy(self, alignment: Alignment, a: int, b: int, turn: int) -> bool:
        if alignment.agreement < 0.75 or (alignment.support < MIN_SUPPORT and alignment.movement > 0.75):
            return False
        min_iou = 0.8 if alignment.movement < 3 else 0.5  # A rotation makes a copy's boxes grow.
        return lasting_share(alignment, self._boxes(a, turn), self._boxes(b), min_iou) > 0.75

    def copies(self) -> Iterator[tuple[int, int]]:
        """An image's candidates are tried in order, until one has its scene and yet is no copy."""
        self._file.flush()
        aspects = [record.width / record.height for record in self._records]
        settled = set[int]()
        for a, b, turn in candidates(self._greys, aspects):
            if a not in settled and (alignment := self._aligned(a, b, turn)):
                if self._is_copy(alignment, a, b, turn):
                    yield a, b
                elif alignment.agreement > 0.3:
                    settled.add(a)

    def frames(self, neighbours: Sequence[tuple[int, int]]) -> Iterator[tuple[int, int]]:
        """Of pairs whose names follow each other, those in which the scene and its objects have moved only a little."""
        self._file.flush()
        for a, b in neighbours:
            alignment = self._aligned(a, b, panned=True)
            if not alignment or alignment.agreement < 0.6 or alignment.support < MIN_SUPPORT:
                continue
            if lasting_share(alignment, self._boxes(a), self._boxes(b), min_iou=0.4) > 0.6:
                yield a, b
