"""`geodiffusion evaluate`."""

import json
from argparse import Namespace

from detection.data.settings import Data
from detection.data.shards import splits_in
from detection.evaluation.results import Options, score_files
from flows.commands.options import with_options
from flows.workspace.artifacts import resolve, stale_notice
from tasks.inspection.describe import as_text


def evaluate(args: Namespace) -> None:
    options = Options(args.box_format, args.box_units, args.first_class)
    if args.truth.is_file() and not splits_in(args.truth):
        given = {key: getattr(args, f"truth_{key}") for key in ("box_format", "box_units", "first_class", "crowds")}
        results = args.detections / "detections.json" if args.detections.is_dir() else args.detections
        scores = score_files(args.truth, results, options, with_options(Data(), **given))
    else:
        from tasks.inspection.rescore import score_on_shards

        shards = resolve(args.truth)
        found = args.detections if args.detections.exists() else resolve(args.detections).path
        scores = score_on_shards(shards, found, args.split, options) | stale_notice([shards.path, found])
    print(json.dumps(scores) if args.json else as_text(scores))
