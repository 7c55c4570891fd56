"""What the fit of an undirected model keeps of its data."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Final, Generic, Literal, TypeAlias

from expfam._types import Bools, Floats
from expfam.core.protocols import M
from expfam.summaries.base import Tallied

# In place of a covariance that needs no data, and so is worked out only if it is asked for.
FROM_FISHER: Final = "fisher"
Covariance: TypeAlias = Floats | Literal["fisher"] | None


@dataclass(eq=False)
class Outcome(Tallied, Generic[M]):
    """The statistics of the rows, and what else the likelihood and the standard errors need."""

    tally: Floats
    statistics: M
    free: Bools | None = None  # the entries of η that were estimated
    ridge: Floats | float = 0  # the l2 penalty on each of those, for one row
    cov: Covariance = None  # of those
    # Where the rows have gaps, the statistics do not give their likelihood.
    log_weight: float | None = None  # the rows' total
    expected: tuple[Floats, Floats] | None = None  # each cell's count, and the log tables behind it
    annealed: tuple[float, float] | None = None  # an estimate of the fit's log Z, and its error
