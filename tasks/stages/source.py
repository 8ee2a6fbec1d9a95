"""One of `sources`, to Parquet shards in the dataset's classes."""

import shutil

from detection.base.errors import InputError
from detection.data.formats.detect import read_source
from detection.data.outside import ingest_outside
from detection.data.shards import Shards, splits_in
from tasks.engine.context import StageContext, Summary
from tasks.engine.progress import Progress
from tasks.engine.sources import about_source, source_path


def run(context: StageContext) -> Summary:
    name = str(context.job.arm)
    settings = context.params.sources[name]
    for folder in (context.out, context.checkpoints):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
    shards = context.input("train")
    held_out = [Shards.scored(shards, split) for split in splits_in(shards) if split != "train"]
    path = source_path(context.params, name, context.workspace)
    try:
        source = read_source(path, settings.reading, context.checkpoints)
        progress = Progress("images", len(source.entries))
        return ingest_outside(name, source, settings, Shards(shards, "train"), held_out, context.out, progress)
    except InputError as error:
        raise about_source(name, error) from None
