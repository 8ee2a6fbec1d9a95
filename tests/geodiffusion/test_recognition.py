from dataclasses import asdict, replace

import numpy as np
import pytest
import torch
from PIL import Image

from detection.data.geometry import mapped
from detection.data.shards import Shards
from geodiffusion import quality
from geodiffusion.collage import bounds
from geodiffusion.exemplars import Library
from geodiffusion.recognition import SIDE, Recogniser
from tasks.verdict.failed import failure
from tasks.verdict.results import Checked

pytestmark = pytest.mark.slow


def as_blob(sighting):
    picture, box = sighting.picture.copy(), bounds(sighting.box, sighting.picture.size)
    patch = picture.crop(box)
    picture.paste(patch.resize((2, 2), Image.Resampling.BOX).resize(patch.size, Image.Resampling.BICUBIC), box)
    return replace(sighting, picture=picture)


def scrambled(sighting):
    """Detail with no shape, unlike any that the probes are shown."""
    picture, box = sighting.picture.copy(), bounds(sighting.box, sighting.picture.size)
    patch = picture.crop(box)
    cells = np.random.default_rng(0).permutation(np.array(patch.resize((10, 10))).reshape(-1, 3)).reshape(10, 10, 3)
    picture.paste(Image.fromarray(cells).resize(patch.size, Image.Resampling.BICUBIC), box)
    return replace(sighting, picture=picture)


def misplaced(sighting):
    x1, y1, x2, y2 = sighting.box.xyxy
    return replace(sighting, box=mapped(sighting.box, 1, 1, (x2 - x1) / 2, (y2 - y1) / 2 * (-1) ** int(x1)))


def test_blobs_and_misplaced_objects_fail_where_unseen_real_objects_pass(bccd):
    features = quality.dinov2("facebook/dinov2-small", SIDE)
    training = Shards(bccd, "train")
    libraries = [Library(training.where(lambda r, at=at: r in training.records[at::10]), (256, 192)) for at in (0, 1)]
    known, others = (
        Recogniser(each, lambda crops: features.of([crops], torch.device("cpu")).numpy(), 24) for each in libraries
    )
    unseen = [replace(each, rows=frozenset()) for each in others.real[:24]]
    real = asdict(known.judge(known.real[:24]))

    def problem(sightings):
        return failure(Checked(real=real, generated=asdict(known.judge(list(sightings)))), 0.5)

    assert "recognisable" in problem(map(scrambled, unseen))
    assert problem(unseen) == "" and "recognisable" in problem(map(as_blob, unseen)) and problem(map(misplaced, unseen))
