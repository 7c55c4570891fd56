"""The pass over a design refuses whatever it could not index."""

import numpy as np
import pytest

from expfam._build import kernels

pytestmark = pytest.mark.kernels


def kernel_arguments(**changed):
    """For three rows, with an intercept, one column and a factor of three levels."""
    x, codes = np.ones(3), np.array([-1, 0, 1], np.int32)
    given = {
        "dense": (None, x),
        "starts": np.array([0, 2]),
        "coded": ((codes, None, 2, 2, 0),),
        "offset": None,
        "rows": None,
        "edges": np.array([0, 3]),
        "coefficients": np.zeros((1, 4)),
        "centres": np.zeros((1, 2)),
        "bases": None,
        "targets": (x, None, None, None),
        "weights": None,
        "law": (kernels.RowLaw.POISSON_ROWS, kernels.Link.LOG_LINK, 0, False, None),
        "given": None,
        "n_narrow": 4,
    }
    values = list((given | changed).values())
    return (3, *values[:6]), *values[6:], kernels.Depth.WITH_SQUARES


@pytest.mark.parametrize(
    "changed",
    [
        {"dense": (None, np.ones(2))},
        {"starts": np.array([0, 3])},
        {"coded": ((np.zeros(2, np.int32), None, 2, 2, 0),)},
        {"coded": ((np.zeros(3, np.int32), None, 3, 2, 0),)},
        {"coded": ((np.zeros(3, np.int32), None, 2, 2, 1),)},
        {"coded": ((np.zeros(3, np.int32), np.ones(2), 2, 2, 0),)},
        {"offset": np.ones(2)},
        {"rows": np.array([0, 1, 3], np.int32)},
        {"rows": np.array([0, 1], np.int32)},
        {"edges": np.array([0, 4])},
        {"edges": np.array([0, 2, 3])},
        {"coefficients": np.zeros((1, 3))},
        {"centres": np.zeros((1, 1))},
        {"bases": np.zeros((1, 1, 1))},
        {"targets": (np.ones(2), None, None, None)},
        {"targets": (np.ones(3), None, None, np.ones(2))},
        {"weights": np.ones(2)},
        {"law": None},
        {"law": None, "given": np.zeros((5, 2))},
        {"law": (kernels.RowLaw.NORMAL_ROWS, kernels.Link.LOG_LINK, 0, False, None)},
        {"n_narrow": 3},
    ],
    ids=lambda changed: next(iter(changed)),
)
def test_the_kernel_checks_what_it_indexes(changed):
    assert kernels.design_sums(*kernel_arguments())[0, 0] == 3
    with pytest.raises(ValueError, match=r"kernel|lies outside|predictors"):
        kernels.design_sums(*kernel_arguments(**changed))
