"""The raw dataset, or drawn street scenes, to Parquet shards."""

import shutil
from pathlib import Path

from detection.data.formats.detect import read_source
from detection.data.formats.source import Source
from detection.data.ingest import ingest
from detection.data.settings import Data
from detection.data.streets.cuboids import render_nuscenes
from detection.data.streets.tables import render_nuimages
from tasks.engine.context import StageContext, Summary
from tasks.engine.progress import Progress
from tasks.engine.sources import data_path
from tasks.graph import ARTIFACTS, HELD_OUT

DRAWN = ARTIFACTS / "drawn"
"""Left there to be looked at. No stage reads it again."""


def source_of(data: Data, path: Path | None, render_in: Path, scratch: Path) -> Source:
    if path is not None:
        return read_source(path, data, scratch)
    shutil.rmtree(render_in, ignore_errors=True)
    (render_nuscenes if data.format == "nuscenes" else render_nuimages)(render_in, data.drawn_images, data.seed)
    source = read_source(render_in)
    source.format = "drawn"
    return source


def run(context: StageContext) -> Summary:
    data = context.params.data
    unpack_in = context.checkpoints
    for folder in (context.out, unpack_in):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
    source = source_of(data, data_path(context.params, context.workspace), DRAWN, unpack_in)
    return ingest(source, context.out, data, Progress("images", len(source.entries)), HELD_OUT)
