"""The commands that take data in, show it, and hand it on. They need no workspace."""

import json
from argparse import Namespace

from detection.base.errors import InputError
from detection.base.files import write_text
from detection.data.settings import Data
from flows import api
from flows.messages import counts


def ingest(args: Namespace) -> None:
    summary = api.ingest(args.source, args.out, **{key: getattr(args, key, None) for key in Data.model_fields})
    print(f"{args.out}: {counts(summary)}")


def inspect(args: Namespace) -> None:
    from flows.workspace.artifacts import resolve, stale_notice
    from tasks.inspection.describe import as_text, describe

    artifact = resolve(args.path)
    about = stale_notice([artifact.path]) | describe(artifact)
    if args.html:
        from tasks.inspection.gallery import gallery

        write_text(args.html, gallery(artifact))
    print(json.dumps(about) if args.json else as_text(about) + (f"\nGallery: {args.html}" if args.html else ""))


def export(args: Namespace) -> None:
    from flows.workspace.artifacts import resolve, stale_notice
    from tasks.inspection.dataset_card import export_with_card

    artifacts = [resolve(path) for path in (args.shards, *args.add)]
    if not args.stale and (notice := stale_notice([artifact.path for artifact in artifacts])):
        raise InputError(f"{notice['stale']}. Bring it up to date with `geodiffusion run`, or give --stale")
    summary = export_with_card(artifacts, args.out, args.format, args.share)
    print(f"{args.out}: {counts(summary)}")
