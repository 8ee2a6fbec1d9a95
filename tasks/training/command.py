"""Train and run a detector through a user's own commands. They are given training labels and held-out pixels, and
never a held-out label."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from detection.base.errors import InputError
from detection.base.files import write_json
from detection.data.exports.coco import category_ids
from detection.data.exports.dataset import Part, export, suffix_of
from detection.data.record import Record
from detection.data.shards import Shards
from detection.data.splits import choose_groups
from detection.detectors.command import KIND, CommandSettings
from detection.detectors.kind import FORMAT_VERSION
from detection.evaluation.detections import Detections
from detection.evaluation.results import Options, Truth, read_results
from tasks.arms.base import Additions
from tasks.engine.context import StageContext, Summary
from tasks.engine.digests import files_under
from tasks.engine.scratch import STATE
from tasks.training import guard

MODEL = "model"
MAX_SEED = 2**31
"""NumPy, and so most trainers, refuse a larger one."""


class _Call:
    """One of a model's commands, with its placeholders filled."""

    def __init__(self, context: StageContext, key: str, words: Sequence[str], **values: object) -> None:
        self._workspace = context.workspace
        self._words = [re.sub(r"\{(\w+)\}", lambda m: str(values.get(m[1], m[0])), word) for word in words]
        self._name = f"models.{context.job.detector}.{key} ({shlex.join(words)})"
        self._log = context.workspace / STATE / "logs" / f"{context.job.slug}-{key}.log"

    def error(self, what: str) -> InputError:
        return InputError(f"{self._name} {what}. Its log is {self._log}")

    def run(self) -> None:
        self._log.parent.mkdir(parents=True, exist_ok=True)
        self._log.write_text(f"$ {shlex.join(self._words)}\n", "utf-8", "backslashreplace")
        environment = {key: value for key, value in os.environ.items() if not key.startswith(("GEODIFFUSION_", "DVC_"))}
        with (
            self._log.open("ab") as log,
            subprocess.Popen(
                [sys.executable, "-I", "-S", guard.__file__, *self._words],
                cwd=self._workspace,
                env={"PYTHONUNBUFFERED": "1", **environment},
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
            ) as process,
        ):
            status = process.wait()
        if status:
            last_line = self._log.read_text("utf-8", "replace").strip().splitlines()[1:][-1:]
            said = "".join(f", after {line.strip()[:300]!r}" for line in last_line)
            raise self.error(f"failed with status {status}{said}")


def _parts(real: Shards, additions: Additions, percent: int) -> tuple[list[Part], dict[str, int]]:
    """Every arm gets the same `val`. Images made from it are left out, or an arm would learn what `real` cannot."""
    groups = [record.group or record.id for record in real.records]
    cut = choose_groups(groups, len(real) * percent / 100, 0) if percent and len(set(groups)) > 1 else set()
    val = {record.id for record, group in zip(real.records, groups, strict=True) if group in cut}
    parts = [Part("train", real.where(lambda record: record.id not in val))]
    dropped = {"real images, which became the command's val split": len(val)}
    if additions.images:
        kept = additions.images.where(lambda record: not val & {record.source_layout, *record.sources})
        parts.append(Part("train", kept, additions.doubts or {}))
        dropped["images made from those"] = len(additions.images) - len(kept)
    return parts + [Part("val", real.where(lambda record: record.id in val))] * bool(val), dropped


def train_by_command(
    context: StageContext, settings: CommandSettings, real: Shards, additions: Additions, seed: int
) -> Summary:
    data = context.checkpoints / "data"
    model = context.out / MODEL
    for folder in (data,) if settings.resumes else (data, model):
        shutil.rmtree(folder, ignore_errors=True)
    model.mkdir(exist_ok=True)
    parts, dropped = _parts(real, additions, settings.val_percent)
    share = additions.blend.shares[0] if additions.blend else None
    _, left_out = export(parts, data, settings.format, share, additions.repeat_threshold)
    steps = settings.total_steps(len(real))
    given = {"seed": seed % MAX_SEED, "steps": steps, "batch": settings.batch}
    call = _Call(context, "train", settings.train, data=data, model=model, **given)
    call.run()
    shutil.rmtree(data)
    if not (kept := files_under(model)):
        raise call.error("left nothing in {model}, or only hidden files")
    written = [path for path in model.rglob("*") if path.is_file()]
    dropped["hidden files in {model}, which are not kept"] = len({*written} - {*kept})
    for link in [path for path in model.rglob("*") if path.is_symlink() and not path.exists()]:
        link.unlink()  # DVC cannot store it.
    about = {"kind": KIND.name, "name": context.job.detector, "settings": settings.model_dump(mode="json")}
    names = [thing.name for thing in real.header.things]
    write_json(context.out / "detector.json", {"format_version": FORMAT_VERSION, "class_names": names, **about})
    return {
        "detector": KIND.name,
        "real_images": len(real),
        "synthetic_images": sum(record.is_synthetic for part in parts for record in part.shards.records),
        **given,
        "lr": None,
        "dropped": dict(+(Counter(dropped) + left_out)) | additions.dropped,
    }


class CommandFinder:
    def __init__(self, context: StageContext, settings: CommandSettings, folder: Path, checked: bool) -> None:
        self._context = context
        self._settings = settings
        self._model = folder / MODEL
        self._options = Options(settings.box_format, settings.box_units, settings.first_class)
        if not checked:  # These labels may be wrong, so they are no evidence of how the results are written.
            first_class: Any = "ids" if settings.first_class is None else settings.first_class
            self._options = Options(settings.box_format or "xywh", settings.box_units, first_class)
        self._dropped = dict[str, int]()

    def __call__(self, images: Shards, frames: Sequence[Record]) -> list[Detections]:
        """The command gets a copy of the model, so that whatever it writes there damages nothing."""
        self._context.checkpoints.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self._context.checkpoints) as scratch:
            folder, model, out = (Path(scratch, name) for name in ("images", MODEL, "results.json"))
            shutil.copytree(self._model, model)
            folder.mkdir()
            named = []
            for number, (record, data) in enumerate(zip(images.records, images.images(), strict=True), 1):
                (folder / (name := f"{number:06d}.{suffix_of(data)}")).write_bytes(data)
                named.append(replace(record, file_name=name, source_id=str(number)))
            call = _Call(self._context, "predict", self._settings.predict, model=model, images=folder, out=out)
            call.run()
            if not out.is_file():
                raise call.error("wrote no file at {out}")
            found = self._read(call, out, images, named)
        frame_of = {record.id: frame for record, frame in zip(images.records, frames, strict=True)}
        size_of = {record.id: (record.width, record.height) for record in images.records}
        return [each.scaled(size_of[each.image_id], frame_of[each.image_id]) for each in found]

    def _read(self, call: _Call, out: Path, images: Shards, named: list[Record]) -> list[Detections]:
        things = images.header.things
        exported = category_ids([thing.source_id for thing in things])
        ids = exported if self._settings.format == "coco" else range(len(things))
        truth = Truth(named, things, {str(id): label for label, id in enumerate(ids)}, lvis=False)
        try:
            found, self._dropped = read_results(truth, out, self._options)
        except InputError as error:
            cause = str(error).replace(str(out), "{out}")
            key = f"models.{self._context.job.detector}"
            cause = re.sub(r"--([\w-]+) (-?\w+)", lambda m: f"{key}.{m[1].replace('-', '_')}={m[2]}", cause)
            raise call.error(f"wrote results that cannot be scored: {cause}") from None
        by_id = {each.image_id: each for each in found}
        return [by_id.get(record.id) or Detections.none(record.id) for record in named]

    def notes(self, images: Shards) -> dict[str, int]:
        return {f"{what}, which were left out": count for what, count in self._dropped.items()}
