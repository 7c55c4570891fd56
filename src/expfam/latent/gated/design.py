"""The columns that a gate's coefficients multiply."""

from __future__ import annotations

import numpy as np

from expfam._types import Floats
from expfam.data.columns import Data
from expfam.regression.design.predictors import columns_of_design
from expfam.regression.design.rows import Reading
from expfam.regression.regression import Regression


def design_of(gate: Regression, data: Data) -> Floats:
    """A row of ones for the intercept, and then one for each slope."""
    slopes = columns_of_design(gate.layout.predictors[0].design, Reading(gate.row_spec, data))
    return np.vstack([np.ones(data.shape[0]), slopes])
