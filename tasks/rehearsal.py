"""Take every kind of stage of an experiment through a few steps at its real shapes, from the data to the report.

It runs in a folder of its own, on a few training images, so it scores nothing that is held out and touches no cache.
"""

import contextlib
import gc
import re
import shutil
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from detection.base.documents import merged
from detection.base.files import read_json, write_json
from detection.data.shards import Shards, shard_path, write_shard
from detection.detectors import DETECTORS
from geodiffusion.settings import Sampler
from tasks.engine.context import Summary
from tasks.engine.execute import execute
from tasks.engine.scratch import clear_scratch
from tasks.engine.stamps import write_stamps
from tasks.graph import Job, jobs
from tasks.params import Params, load_params

IMAGES = {"train": 16, "val": 4, "test": 4}
LENGTH = {"steps": 2, "epochs": None, "steps_images": None}
FEW = {"per_image": 1, "enough": None}
MAX_SAMPLER_STEPS = 6
"""Enough for `sampler.fast: auto` to have a shortcut to try."""


def _generators(sampler: Sampler | None) -> dict[str, Any]:
    changes = {"finetune": LENGTH, "layouts": FEW | {"images_of": None}}
    if not sampler:
        return changes
    steps = min(sampler.steps, MAX_SAMPLER_STEPS)
    return changes | {"sampler": {"steps": steps, "fast": sampler.fast == "auto" and "auto", "as_released": False}}


def _over(stated: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """None takes a key back to its default. Sections that the settings lack stay absent."""
    for section, values in changes.items():
        if stated.get(section) is not None:
            kept = {key: value for key, value in stated[section].items() if key not in values}
            stated = stated | {section: kept | {key: value for key, value in values.items() if value is not None}}
    return stated


def rehearsal_settings(params: Params) -> dict[str, Any]:
    """Only lengths and counts change. Sizes, batches, models and the hardware's settings are the experiment's."""
    stated = params.model_dump(mode="json", exclude_unset=True, warnings=False)
    stated = _over(
        stated, _generators(params.sampler) | {"paste": FEW, "fidelity": {"images": IMAGES["val"], "boxes": None}}
    )
    stated = _over(stated, {"verdict": {"classes": None}, "check": {"objects": 16} if params.check.features else {}})
    for name in (name for name in (*DETECTORS, "judge") if stated.get(name)):
        stated[name] = _over(stated[name], {"train": LENGTH})
    stated["variants"] = {
        name: _over(own, _generators(params.for_arm(name).sampler)) for name, own in params.variants.items()
    }
    stated["models"] = {
        name: own | LENGTH if params.kind_of(name).is_command else merged(own, {"train": LENGTH})
        for name, own in params.models.items()
    }
    counts = {"budgets": [100], "draws": [0], "seeds": [0], "data": {}}
    no_stop = {"check": {"stop": False}} if params.check.features else {}
    return dict(merged(stated | counts, {"runtime": {"checkpoint_seconds": 0}, **no_stop}))


def _some(images: Shards, count: int) -> list[int]:
    """Places of the most crowded image, one of each condition, and then any that have objects."""
    crowded = max(range(len(images)), key=lambda at: len(images.records[at].targets))
    conditions = {(record.weather, record.time): at for at, record in enumerate(images.records)}
    labelled = [at for at, record in enumerate(images.records) if images.header.only_things(record).targets]
    order = dict.fromkeys([crowded, *conditions.values(), *labelled[:: len(labelled) // count + 1], *labelled])
    return list(islice(cycle(order), count))


def _excerpt(real: Path, counts: dict[str, int], out: Path) -> Summary:
    """Stands in for `ingest` or `source`, with a few of the training images that it really made."""
    images = Shards(real, "train")
    places = iter(enumerate(_some(images, sum(counts.values()))))
    for split, count in counts.items():
        rows = [
            (replace(images.records[at], id=f"{number}/{images.records[at].id}", group=None), images.image(at))
            for number, at in islice(places, count)
        ]
        write_shard(shard_path(out, split, 0), images.header, rows)
    return {key: value for key, value in read_json(real / "summary.json").items() if key not in ("stage", "digest")}


def rehearsal(params: Params, workspace: Path, folder: Path) -> Iterator[tuple[str, Callable[[], None]]]:
    """Each stage's name, and a call that runs it in `folder`. The workspace's data must have been ingested."""
    shutil.rmtree(folder, ignore_errors=True)
    write_json(folder / "params.yaml", rehearsal_settings(params))
    with contextlib.chdir(folder):
        short = load_params(folder)
        stages = {name: job for name, job in jobs(short).items() if job.kind != "stamp"}
        for job in (job for job in stages.values() if job.kind == "source"):  # Its raw files may be elsewhere.
            write_json(job.record, read_json(workspace / job.record))
        write_stamps(short, workspace)
        for name, job in stages.items():
            yield (
                re.sub(r"[@-]100-0(-0)?$", "", name),
                partial(_run, job, workspace, folder),
            )


def _run(job: Job, workspace: Path, folder: Path) -> None:
    counts = {"ingest": IMAGES, "source": {"train": IMAGES["train"]}}.get(job.kind)
    execute(job, workspace, folder, partial(_excerpt, workspace / job.output, counts) if counts else None)
    clear_scratch(folder, job)
    if job.stage.gpus != "none" and (torch := sys.modules["torch"]).cuda.is_initialized():
        gc.collect()  # In a run, each stage has the GPU to itself.
        torch.cuda.empty_cache()
