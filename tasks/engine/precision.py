"""Runs that are compared share a precision, even if the machine or `runtime` changed between them."""

from dataclasses import replace

from detection.base.files import read_json
from tasks.engine.digests import differences
from tasks.engine.stamps import settings_read
from tasks.graph import Job
from tasks.params import Params


def precision_of_pairs(job: Job, params: Params) -> dict[Job, str]:
    """For a training: those of the other arms that it will be compared with, and that have run with these settings."""
    pairs = [replace(job, arm=arm) for arm in params.compared_arms if arm != job.arm] if job.kind == "train" else []
    records = {pair: read_json(pair.record) for pair in pairs if pair.record.exists()}
    return {
        pair: record["runtime"]["precision"]
        for pair, record in records.items()
        if not any(differences(record["settings"], settings_read(pair, params)))
    }


def with_settled_precision(job: Job, params: Params) -> Params:
    """`auto` becomes what the job's pairs used, or else the faster type here. The job's record then states it."""
    if params.runtime.precision != "auto" or job.stage.gpus == "none":
        return params
    from tasks.training.devices import precision_for  # Imported here because it needs torch.

    precision = next(iter(precision_of_pairs(job, params).values()), None) or precision_for(params.runtime)
    return params.model_copy(update={"runtime": params.runtime.model_copy(update={"precision": precision})})
