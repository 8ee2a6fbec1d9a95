"""The raw dataset, or drawn street scenes, to Parquet shards."""

import shutil
from pathlib import Path

from detection.data.formats.detect import read_source
from detection.data.formats.source import Source
from detection.data.ingest import ingest
from detection.data.settings import Data
from detection.data.streets.cuboids import draw_nuscenes
from detection.data.streets.tables import draw_dataset
from tasks.engine.context import Summary, Work
from tasks.engine.progress import Progress
from tasks.engine.sources import data_path
from tasks.graph import ARTIFACTS, HELD_OUT

DRAWN = ARTIFACTS / "drawn"
"""Left there to be looked at. No stage reads it again."""


def source_of(data: Data, path: Path | None, draw_in: Path, scratch: Path) -> Source:
    if path is not None:
        return read_source(path, data, scratch)
    shutil.rmtree(draw_in, ignore_errors=True)
    (draw_nuscenes if data.format == "nuscenes" else draw_dataset)(draw_in, data.drawn_images, data.seed)
    source = read_source(draw_in)
    source.format = "drawn"
    return source


def run(work: Work) -> Summary:
    data = work.params.data
    unpack_in = work.checkpoints
    for folder in (work.out, unpack_in):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
    source = source_of(data, data_path(work.params, work.workspace), DRAWN, unpack_in)
    return ingest(source, work.out, data, Progress("images", len(source.entries)), HELD_OUT)
