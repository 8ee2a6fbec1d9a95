"""`geodiffusion evaluate` and `geodiffusion compare`."""

import json
from argparse import Namespace
from dataclasses import asdict
from typing import Any

from flows import api
from tasks.inspection.describe import as_text

READING = ("box_format", "box_units", "first_class")


def _options(args: Namespace, *more: str) -> dict[str, Any]:
    keys = ("split", *READING, *(f"truth_{key}" for key in (*READING, "crowds")), *more)
    return {key: getattr(args, key) for key in keys}


def evaluate(args: Namespace) -> None:
    scores = api.evaluate(args.truth, args.detections, **_options(args))
    print(json.dumps(scores) if args.json else as_text(scores))


def compare(args: Namespace) -> None:
    options = _options(args, "metric", "classes", "smallest_gain", "group")
    found = api.compare(args.truth, args.baseline, args.candidate, **options)
    if args.json:
        print(json.dumps(asdict(found)))
        return
    print(found.sentence)
    print(
        f"The baseline scores {found.baseline:.1f} and the candidate {found.candidate:.1f}, over {found.pairs} "
        f"pair{'s' * (found.pairs > 1)} of files and {found.images} images."
    )
    print(*found.caveats, *(f"Left out: {count} {what}." for what, count in found.dropped.items()), sep="\n")
