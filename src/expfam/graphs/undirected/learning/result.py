"""The fit of an undirected model, as users get it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np

from expfam._types import Floats
from expfam.errors import DataError
from expfam.graphs.undirected.learning.methods import METHODS, Maximiser
from expfam.graphs.undirected.learning.selection import PenaltyPath
from expfam.graphs.undirected.learning.setup import prepare
from expfam.graphs.undirected.outcome import Outcome
from expfam.results.fit import Fit


class UndirectedFit(Fit):
    """The `Fit` of an `Ising` or a `MarkovNet`, which has these attributes too.

    Attributes
    ----------
    pseudo_loglik : float or None
        After a fit by pseudolikelihood, the sum of log p(variable | the others) over the rows and
        the variables. `loglik` is always the true likelihood, or None where that is too costly.
    l1, l2 : float
        The penalties. After ``l1="ebic"``, `l1` is the one that found the chosen graph.
    penalties : PenaltyPath or None
        After ``l1="ebic"``, the path that it tried: `l1`, `ebic`, `n_edges` and `natural`.

    Examples
    --------
    >>> pairs, counts = [[1, 1], [1, -1], [-1, 1], [-1, -1]], [4, 1, 1, 4]
    >>> fit = ef.Ising(2).fit(pairs, sample_weight=counts, method="pseudolikelihood")
    >>> round(fit.pseudo_loglik, 3), round(fit.loglik, 3), fit.l1
    (-10.008, -11.935, 0.0)
    """

    statistics: Outcome
    pseudo_loglik: float | None = None
    penalties: PenaltyPath | None = None
    l1: float = 0
    l2: float = 0
    solver_natural: Floats  # η as the solver had it, which is finite where the model is at a limit

    def _with_own_errors(self, data: Any, options: Mapping[str, Any]) -> Self:
        if self.l1 or not issubclass(METHODS[self.method], Maximiser):
            return self
        blank = self.model.unset(*self.free)
        method, problem, _ = prepare(blank, data, self.method, 0, self.l2, options)
        if not np.isclose(problem.n, self.n):
            raise DataError("These are not the data, or not the weights, that were fitted")
        estimated = self.statistics.free
        assert isinstance(method, Maximiser) and estimated is not None
        problem = problem.with_free(estimated, self.solver_natural)
        problem.keep_limits_of(self.model)
        cov = method.covariance(problem, self.solver_natural[estimated], budget=np.inf)
        return self.with_summary(replace(self.statistics, cov=cov))
