"""What users do with any undirected model: fit it, draw from it, and take its moments."""

from __future__ import annotations

from typing import Any

import numpy as np

from expfam._types import Array, Floats, Seed, Shape
from expfam.core.model import Model
from expfam.core.protocols import M
from expfam.core.stats import Stats
from expfam.data.blas import blas_for
from expfam.families.base import WithMoments
from expfam.fitting.iterative import checked_start
from expfam.fitting.sufficient import gather
from expfam.graphs.inference.exact import advising
from expfam.graphs.reading import of_whole_rows, refuse_batches
from expfam.graphs.undirected.learning.driver import run
from expfam.graphs.undirected.learning.problem import Learnable
from expfam.graphs.undirected.learning.result import UndirectedFit
from expfam.graphs.undirected.learning.setup import prepare
from expfam.graphs.undirected.log_linear import APPROXIMATIONS
from expfam.graphs.undirected.outcome import Outcome
from expfam.results.fit import Fit
from expfam.solvers.base import Solver


class Undirected(Learnable[M], WithMoments[Outcome[M]]):
    """The base of `Ising` and `MarkovNet`."""

    # Fitting

    def fit(
        self,
        data: Any,
        *,
        method: str = "auto",
        l1: float | str = 0,
        l2: float = 0,
        gamma: float | None = None,
        solver: Solver | None = None,
        start: Model | None = None,
        rng: Seed = None,
        **options: Any,
    ) -> UndirectedFit:
        """Estimate the parameters that were left out.

        Parameters
        ----------
        data : array, frame, scan, stream, Dask collection or Stats
            A row of states for each observation. "exact" and "pseudolikelihood" take missing cells.
        method : {"auto", "exact", "pseudolikelihood", "gibbs", "mean_field"}
            "exact" maximises the likelihood, and needs exact inference. "pseudolikelihood" needs
            no inference, and so suits large graphs. "gibbs" matches the data's moments by
            sampling. "mean_field" is a quick first look at an Ising model with weak couplings.
            "auto" is exact where that is affordable, and otherwise pseudolikelihood.
        l1 : float or "ebic"
            Subtract l1 Σ|J| from the total, where J is each entry of η that involves two or more
            variables. "ebic" chooses the graph, by the extended BIC.
        l2 : float
            Subtract l2/2 Σ J² from the total.
        gamma : float, optional
            Of the extended BIC, 0.25 by default. 0 is the plain BIC, and more gives fewer edges.
        solver : Newton, LBFGS or GradientDescent, optional
            In place of the method's own.
        start : Ising or MarkovNet, optional
            Where the search begins.
        rng : int or numpy.random.Generator, optional
            The seed of the Gibbs chains.
        **options
            `sample_weight`, `workers`, `progress` and `max_memory`, as for a family.

        Returns
        -------
        Fit
            It also has `pseudo_loglik`, the penalties `l1` and `l2`, and in `penalties` the path
            that "ebic" tried. Its `loglik` is None where exact inference is too costly, until
            `with_loglik` estimates it.

        Raises
        ------
        NoMLEError
            If some estimate would be infinite. A penalty prevents that.

        Examples
        --------
        >>> edges = [("a", "b"), ("b", "c")]
        >>> truth = ef.Ising(["a", "b", "c"], edges, field=0, coupling=[0.8, -0.4])
        >>> votes = truth.sample(5000, rng=0)
        >>> fit = ef.Ising(["a", "b", "c"], edges).fit(votes)
        >>> fit.method, fit.params["coupling"].round(1)
        ('exact', array([ 0.8, -0.4]))

        Start from all the pairs, and let the data choose the graph:

        >>> sparse = ef.Ising(["a", "b", "c"]).fit(votes, l1="ebic").model
        >>> [edge for edge, coupling in zip(sparse.edges, sparse.coupling) if coupling]
        [('a', 'b'), ('b', 'c')]
        """
        self.require_free()
        refuse_batches(options)
        first = None if start is None else checked_start(self, start)
        with np.errstate(all="ignore"):
            fitting = prepare(self, data, method, l1, l2, options, gamma)
            with blas_for(fitting.problem.size):
                return run(fitting, solver, first, rng)

    def stats(self, data: Any, *, sample_weight: Any = None, **options: Any) -> Stats:
        """The sufficient statistics of complete rows, which the exact fit and mean field take.

        Parameters
        ----------
        data, sample_weight, **options
            As in `fit`.

        Returns
        -------
        Stats
            They add with +.

        Examples
        --------
        >>> model = ef.Ising(2)
        >>> agree = model.stats([[1, 1], [-1, -1]], sample_weight=[4, 4])
        >>> model.fit(agree + model.stats([[1, -1], [-1, 1]])).params["coupling"].round(3)
        array([0.693])
        """
        refuse_batches(options)
        return of_whole_rows(
            gather(self, self.open_rows(data, sample_weight=sample_weight, **options))
        )

    def score_fixed(self, data: Any, **reading: Any) -> Fit:
        refuse_batches(reading)
        return Fit(self, self.summarise_all(self.open_rows(data, **reading)), (), "fixed", 0)

    # The distribution

    @property
    def cells_per_draw(self) -> int:
        """All are drawn in one piece, since each piece would repeat the inference."""
        return 0

    def draw(self, rng: np.random.Generator, size: Shape) -> Array:
        with advising(APPROXIMATIONS):
            rows: Array = self.infer().sample(size[0], rng=rng)
        return rows

    def _numeric_marginals(self) -> tuple[Floats, Floats] | None:
        """Each variable's states and their probabilities; None unless all states are numbers."""
        labels = [states or () for states in self.variables.labels]
        if not all(isinstance(state, int | float) for states in labels for state in states):
            return None
        with advising(APPROXIMATIONS):
            probabilities = self.infer().to_array()
        values = np.zeros((len(labels), probabilities.shape[1]))
        for row, states in zip(values, labels, strict=True):
            row[: len(states)] = np.array(states)
        return values, probabilities

    def _mean(self) -> Floats | None:
        if (marginals := self._numeric_marginals()) is None:
            return None
        values, probabilities = marginals
        means: Floats = (values * probabilities).sum(axis=1)
        return means

    def _var(self) -> Floats | None:
        if (marginals := self._numeric_marginals()) is None:
            return None
        values, probabilities = marginals
        deviations = values - (probabilities * values).sum(axis=1, keepdims=True)
        variances: Floats = (probabilities * deviations**2).sum(axis=1)
        return variances
