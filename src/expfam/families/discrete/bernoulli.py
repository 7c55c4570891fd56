"""The Bernoulli distribution."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special

from expfam._types import Values
from expfam.data.block import Block
from expfam.data.support import Support
from expfam.families.closed_form import ClosedFormFamily
from expfam.families.discrete.binomial import Binomial
from expfam.summaries.base import collapsing
from expfam.summaries.gaps import Gap, Gaps
from expfam.summaries.joint import Joint

_BINARY = Support("0 or 1", 0.0, 1.0, whole=True)


class Bernoulli(Binomial):
    """p^x (1 - p)^(1 - x) for x = 0 or 1, with T = x."""

    trials = 1
    structure_names = ()
    limits = _BINARY

    def __init__(self, *, p: Any = None) -> None:
        ClosedFormFamily.__init__(self, p=p)

    def statistic_name(self) -> str:
        return "Bernoulli"

    def log_density(self, x: Any) -> Any:
        return np.where(x == 1, np.log(self.p), np.log1p(-self.p))

    def _scipy(self) -> tuple[str, Values]:
        return "bernoulli", {"p": self.p}

    def summarise(self, block: Block) -> Joint:
        return collapsing(lambda rows: Joint([Gaps.of(Gap.SQUARE, rows, _BINARY)]), block)

    def mean_log_likelihood(self, summary: Joint) -> Any:
        (ones,) = summary.parts
        return special.xlogy(ones.centre, self.p) + special.xlog1py(-ones.mean_less(1), -self.p)

    def _entropy(self) -> Any:
        return special.entr(self.p) - special.xlog1py(1 - self.p, -self.p)
