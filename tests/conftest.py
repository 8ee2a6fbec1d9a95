import itertools
import os
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import settings

from flows.environment import prepare_environment
from tasks.engine.garbage import collect_seldom
from tasks.engine.runtime import Runtime

prepare_environment()
collect_seldom()
os.environ.update(Runtime(threads=1).thread_environment)  # Two tests run side by side.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Or each of hundreds of processes would compile our source again.
settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


def pytest_configure(config):
    if config.getoption("markexpr") != "gpu":  # The rest compare bits, which only a CPU repeats.
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


@pytest.fixture(autouse=True)
def own_environment():
    """A command that runs in this process sets variables, such as DVC_ROOT, which must not reach the next test."""
    with patch.dict(os.environ):
        yield


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("GEODIFFUSION_TEST_DATA"):
        pytest.skip("GEODIFFUSION_TEST_DATA does not name the folder of real datasets")
    return Path(os.environ["GEODIFFUSION_TEST_DATA"])


@pytest.fixture(scope="session")
def squares(tmp_path_factory):
    """Shards of red and blue rectangles on grey, which a model can learn in seconds."""
    from samples import write_squares

    return write_squares(tmp_path_factory.mktemp("squares"))


@pytest.fixture(scope="session")
def stable_diffusion(tmp_path_factory):
    from tiny_base import write_stable_diffusion

    return write_stable_diffusion(tmp_path_factory.mktemp("stable_diffusion"))


@pytest.fixture(scope="session")
def released(stable_diffusion, tmp_path_factory):
    from tiny_base import write_released

    return write_released(stable_diffusion, tmp_path_factory.mktemp("released") / "checkpoint")


@pytest.fixture(scope="session")
def bccd(real_data, tmp_path_factory):
    from detection.data.formats.detect import read_source
    from detection.data.ingest import ingest

    ingest(read_source(real_data / "bccd"), folder := tmp_path_factory.mktemp("bccd"))
    return folder


@pytest.fixture
def dataset(tmp_path):
    """An empty folder for a dataset."""
    (tmp_path / "in").mkdir()
    return tmp_path / "in"


@pytest.fixture
def ingested(dataset, tmp_path):
    """Call it with settings to ingest `dataset`, or another source."""
    from datasets_on_disk import Ingested

    outs = (tmp_path / f"out{at}" for at in itertools.count())
    return lambda source=dataset, **settings: Ingested(source, next(outs), **settings)
