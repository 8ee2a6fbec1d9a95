"""Train or run a job's detector, whether it is one of ours or a user's command."""

from collections.abc import Callable, Sequence
from pathlib import Path

from detection.checkpoint import load_detector
from detection.data.record import Record
from detection.data.shards import Shards
from detection.detectors.command import CommandSettings
from detection.evaluation.detections import Detections
from tasks.arms.base import Additions
from tasks.engine.context import StageContext, Summary
from tasks.training.command import CommandFinder, train_by_command
from tasks.training.detectors import DetectorFinder, train_detector

Finder = Callable[[Shards, Sequence[Record]], list[Detections]]
"""Detects in each image, in the pixels of the record that is given for it."""


def train_named(context: StageContext, real: Shards, additions: Additions, seed: int) -> Summary:
    settings = context.params.detector(str(context.job.detector))
    if isinstance(settings, CommandSettings):
        return train_by_command(context, settings, real, additions, seed)
    return train_detector(context, settings, real, additions, context.params.rule, seed)


def finder_for(context: StageContext, folder: Path, as_scored: bool = False) -> DetectorFinder | CommandFinder:
    """For the job's detector, as trained into `folder`. With `as_scored` it has the test-time settings, and a
    command's results are checked against the labels for signs of another convention."""
    name = str(context.job.detector)
    if isinstance(settings := context.unwatched.detector(name), CommandSettings):
        return CommandFinder(context, settings, folder, checked=as_scored)
    detector = load_detector(folder)
    if as_scored:
        detector.inference = context.params.inference(name)
    return DetectorFinder(detector, context.params.runtime)
