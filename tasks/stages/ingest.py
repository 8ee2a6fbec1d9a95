"""The raw dataset, or drawn street scenes, to Parquet shards."""

import shutil

from detection.data.formats.detect import read_source
from detection.data.ingest import ingest
from detection.data.streets.tables import draw_dataset
from tasks.jobs import ARTIFACTS
from tasks.progress import Progress
from tasks.sources import data_folder
from tasks.work import Summary, Work

DRAWN = ARTIFACTS / "drawn"
"""Left there to be looked at. No stage reads it again."""


def run(work: Work) -> Summary:
    data, folder = work.params.data, data_folder(work.params, work.workspace)
    shutil.rmtree(work.out)
    if folder is None:
        shutil.rmtree(DRAWN, ignore_errors=True)
        draw_dataset(DRAWN, data.drawn_images, data.seed)
        source = read_source(DRAWN)
        source.format = "drawn"
    else:
        source = read_source(folder, data.format, data.keep_maskless)
    return ingest(source, work.out, data.val_percent, data.seed, Progress("images", len(source.entries)))
