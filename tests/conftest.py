import os
from pathlib import Path

import numpy as np
import pytest

# Every fit that a test makes is checked against its own density.
from consistency import _fits_agree_with_their_densities, _watch_fits  # noqa: F401

SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"


def pytest_configure(config):
    # With a process on every core, the peers' spinning threads would make their calls far slower.
    if config.getoption("numprocesses", None):
        for limit in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"):
            os.environ.setdefault(limit, "1")


@pytest.fixture
def rng():
    return np.random.default_rng(20260101)


@pytest.fixture(scope="session")
def shared():
    """The folder of public data sets, which is not part of the repository."""
    if not SHARED.is_dir():
        pytest.skip("the public data sets are not in ../shared/data")
    return SHARED
