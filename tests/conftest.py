from pathlib import Path

import numpy as np
import pytest

# Every fit that a test makes is checked against its own density.
from consistency import _fits_agree_with_their_densities, _watch_fits  # noqa: F401

SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture
def rng():
    return np.random.default_rng(20260101)


@pytest.fixture(scope="session")
def shared():
    """The folder of public data sets, which is not part of the repository."""
    if not SHARED.is_dir():
        pytest.skip("the public data sets are not in ../shared/data")
    return SHARED
