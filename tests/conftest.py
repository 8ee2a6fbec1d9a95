import os
from pathlib import Path

import pytest
from hypothesis import settings

from flows.environment import prepare_environment

prepare_environment()
settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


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
