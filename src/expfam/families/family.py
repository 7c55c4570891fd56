"""The public base of a family of numbers."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from expfam._types import Floats
from expfam.core.protocols import M
from expfam.data.row_spec import RowSpec
from expfam.data.support import Support
from expfam.families.density import Density
from expfam.families.supports import Interval


class Family(Density[M]):
    """A family of numbers.

    Examples
    --------
    >>> isinstance(ef.Gamma(), ef.Family)
    True
    """

    support: Interval

    def __init__(self, **parameters: Any) -> None:
        super().__init__(**dict.fromkeys(self.domains) | parameters)

    @cached_property
    def limits(self) -> Support:
        return self.support.limits

    @cached_property
    def row_spec(self) -> RowSpec:
        return RowSpec(measure="mass" if self.limits.whole else "density")

    def checked_log_density(self, x: Floats) -> Floats:
        values = self.log_density(x)
        return np.where(np.isnan(values), -np.inf, values)

    def derivatives(self, x: Floats) -> tuple[ArrayLike, ArrayLike] | None:
        return None

    def first_guess(self, x: Floats) -> Mapping[str, ArrayLike]:
        return {}

    def summarise(self, block: Any) -> Any:
        raise NotImplementedError

    def estimate(self, summary: Any, options: Any) -> Any:
        raise NotImplementedError

    def mean_log_likelihood(self, summary: Any) -> Any:
        raise NotImplementedError
