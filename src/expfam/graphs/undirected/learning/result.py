"""The fit of an undirected model, as users get it."""

from __future__ import annotations

from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np

from expfam._types import Floats, Seed
from expfam.core.penalties import PenaltyPath
from expfam.errors import DataError, TooLargeError
from expfam.graphs.undirected.learning.methods import METHODS, Maximiser
from expfam.graphs.undirected.learning.setup import prepare
from expfam.graphs.undirected.outcome import Outcome
from expfam.results.fit import Fit

ESTIMATED = "The log-likelihood is an estimate by annealing"


class UndirectedFit(Fit):
    """The `Fit` of an `Ising` or a `MarkovNet`, which has these attributes too.

    Attributes
    ----------
    pseudo_loglik : float or None
        After a fit by pseudolikelihood, the sum of log p(variable | the others) over the rows and
        the variables. `loglik` is always the true likelihood, or None where that is too costly.
    loglik_stderr : float or None
        The Monte Carlo error of `loglik`, where `with_loglik` has estimated it.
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

    @property
    def loglik_stderr(self) -> float | None:
        """The Monte Carlo error of `loglik`, where that is an estimate."""
        annealed = self.statistics.annealed
        return None if annealed is None else float(self.n * annealed[1])

    def with_loglik(self, *, rng: Seed = None, **options: Any) -> Self:
        """This fit with an estimate of its likelihood, where the exact one is too costly.

        Parameters
        ----------
        rng : int or numpy.random.Generator, optional
            The seed of annealed importance sampling, which estimates log Z.
        **options
            `sweeps`, `chains`, `workers` and `progress`, as in `infer(method="annealing")`. More of
            the first two make the error smaller.

        Returns
        -------
        Fit
            It has `loglik`, `aic`, `bic` and `loglik_stderr`, and a note that they are estimates.
            A fit that has a likelihood already comes back as it is.

        Examples
        --------
        >>> images = ef.Ising.lattice((40, 40), field=0, coupling=0.3).gibbs(100, 5, rng=0).state
        >>> fit = ef.Ising.lattice((40, 40), field=0).fit(images)
        >>> fit.loglik is None, round(fit.with_loglik(rng=0).loglik / images.size, 1)
        (True, -0.6)
        """
        if self.loglik is not None and self.statistics.annealed is None:
            return self
        if np.isnan(self.statistics.log_weight or 0):
            raise TooLargeError(
                "The rows have too many gaps to sum out, so they have no likelihood. Fit those "
                "with fewer gaps."
            )
        found = self.model.infer(method="annealing", rng=rng, **options)
        twin = copy(self)
        twin.statistics = replace(
            self.statistics, annealed=(found.log_partition, found.log_partition_stderr)
        )
        del twin.loglik
        error = (
            f"is not to be trusted: {found.reason}"
            if found.reason
            else f"has a standard error of {twin.loglik_stderr:.2g}"
        )
        others = (note for note in self.notes if not note.startswith(ESTIMATED))
        twin.notes = (*others, f"{ESTIMATED}, and {error}.")
        return twin

    def _advice(self) -> tuple[str, ...]:
        if self.loglik is not None or np.isnan(self.statistics.log_weight or 0):
            return ()
        return ("For an estimate of the log-likelihood, use fit.with_loglik().",)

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
