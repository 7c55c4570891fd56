"""The methods of fitting an undirected model. `METHODS` has each by its name."""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import cached_property, partial
from typing import ClassVar, NamedTuple

import numpy as np

from expfam._types import Floats, Seed
from expfam.core.reading import Reader
from expfam.data.threads import progress_bar
from expfam.errors import ConvergenceWarning, DataError, resumable, warn
from expfam.graphs.inference.exact import advising
from expfam.graphs.rows import CodedRows
from expfam.graphs.undirected.learning import stochastic
from expfam.graphs.undirected.learning.likelihood import exact_objective
from expfam.graphs.undirected.learning.minimising import (
    Watched,
    quasi_newton,
    require_finite,
    staying_at,
)
from expfam.graphs.undirected.learning.problem import Problem
from expfam.graphs.undirected.learning.sandwich import sandwich
from expfam.graphs.undirected.log_linear import LogLinear
from expfam.graphs.undirected.outcome import FROM_FISHER, Covariance
from expfam.graphs.variables import Variables
from expfam.solvers.base import Minimum, Solver, complain
from expfam.solvers.convex import Convex
from expfam.solvers.newton import Newton

EAGER = 1e9  # operations, up to which standard errors that need the data come with the fit
RESTARTS = 4  # random starts, besides the usual one, where a variable is hidden


class Observed(NamedTuple):
    """The data of one fit, and the options on how to read them."""

    reader: Reader | None  # None where only the statistics were given
    variables: Variables
    has_gaps: bool
    max_memory: float
    progress: bool | None


class Search(NamedTuple):
    """How the user asked for the estimate to be sought."""

    solver: Solver | None
    has_start: bool
    rng: Seed


class Estimate(NamedTuple):
    """What a method found."""

    theta: Floats
    status: str
    steps: int
    covariance: Covariance = None
    trace: Floats | None = None  # the penalised total that was maximised, after each step
    pseudo_loglik: float | None = None


class Method(ABC):
    """One way to estimate θ from one set of data."""

    name: ClassVar[str]
    needs_rows: ClassVar[bool] = False  # even where they are complete
    _centres: ClassVar[bool] = True  # whether θ is η's, so that its features can be centred

    def __init__(self, data: Observed) -> None:
        self.data = data

    @cached_property
    def rows(self) -> CodedRows:
        """The data, ready for many passes."""
        if self.data.reader is None:
            raise DataError(f'method="{self.name}" needs the data: their statistics are not enough')
        return CodedRows(self.data.reader, self.data.variables)

    @property
    def rows_with_gaps(self) -> CodedRows | None:
        """The rows, if they have missing cells."""
        return self.rows if self.data.has_gaps else None

    @abstractmethod
    def objective(self, problem: Problem) -> Convex:
        """The mean loss that `minimise` works on, with the l2 penalty."""

    @abstractmethod
    def estimate(self, problem: Problem, theta: Floats, search: Search) -> Estimate:
        """The whole fit, from θ."""

    def first_point(
        self, problem: Problem, solver: Solver | None, start: LogLinear | None
    ) -> Floats:
        """The θ to begin at."""
        if start is not None:
            same_structure = start.statistic_name() == problem.model.statistic_name()
            if not (same_structure and start.natural_size == len(problem.base)):
                raise ValueError(f"start must have the structure of {problem.model!r}")
            problem.keep_limits_of(start)
            return start.starting_natural()[problem.free]
        theta = problem.base[problem.free] if solver is None else np.zeros(problem.size)
        if self.data.has_gaps:
            # With a hidden variable, no coupling at all is a saddle point.
            nudges = np.random.default_rng(0).normal(0.05, 0.05, len(theta))
            theta += problem.coupled[problem.free] * nudges
        return theta

    def require_estimable(self, problem: Problem) -> None:
        """Raise NoMLEError if it is plain beforehand that this method has no estimate."""
        return

    def minimise(
        self, problem: Problem, theta: Floats, solver: Solver | None = None, *, checks: bool = True
    ) -> Minimum:
        """Run a solver from θ. With `checks`, a minimum at infinity is a NoMLEError."""
        objective = self.objective(problem)
        first_value, _ = objective.evaluate(theta)
        if not problem.size:
            return staying_at(theta, first_value)
        if not np.isfinite(first_value):
            raise ValueError(
                "Some rows are impossible under start=, which has a potential of 0. Leave it out."
            )
        has_l1 = problem.lasso.any()
        # With gaps the loss is not convex, as Newton's method here needs it to be.
        if solver is None and not (has_l1 or self.data.has_gaps):
            solver = Newton()
        with progress_bar(None, self.data.progress, "evaluation") as tick:
            watched = objective.evaluate = Watched(objective.evaluate, theta, tick)
            with resumable(lambda: problem.model_at(watched.best)):
                if has_l1 or solver is None:
                    found = quasi_newton(problem, objective, theta, solver, self._centres)
                else:
                    found = solver.run(objective, theta)
                if checks and not has_l1 and found.status != "diverged":
                    by_newton = found
                    if not isinstance(solver, Newton):
                        by_newton = Newton(tol=1e-12, max_iter=5).run(objective, found.x)
                    require_finite(problem, by_newton)
        return found

    def complain(self, status: str, solver: Solver | None) -> None:
        """Warn if the fit fell short."""
        complain(status, solver or f"The fit by {self.name}")


class Maximiser(Method):
    """A method that maximises a total which can be evaluated, and so compared between graphs."""

    times_counted: ClassVar[int]  # how often the total meets each coupling

    @abstractmethod
    def _covariance(self, problem: Problem, theta: Floats, budget: float) -> Covariance: ...

    def covariance(self, problem: Problem, theta: Floats, budget: float) -> Covariance:
        """That of θ; None under an l1 penalty, or if it takes more operations than the budget."""
        return None if problem.l1 or not problem.size else self._covariance(problem, theta, budget)

    def for_selection(self, problem: Problem, theta: Floats) -> tuple[Maximiser, Floats | float]:
        """The method that compares graphs; and for each entry of η, the share of its rows that
        really tell of that.
        """
        return self, 1.0

    def estimate_at(self, problem: Problem, found: Minimum) -> Estimate:
        """The estimate, once the minimum is known."""
        covariance = self.covariance(problem, found.x, EAGER)
        return Estimate(found.x, found.status, found.n_iter, covariance, -problem.n * found.trace)


class ExactLikelihood(Maximiser):
    """Maximum likelihood, with exact inference at each step."""

    name = "exact"
    times_counted = 1

    def objective(self, problem: Problem) -> Convex:
        with advising('Fit the rows by method="pseudolikelihood".'):
            return exact_objective(problem, self.rows_with_gaps, self.data.max_memory)

    def estimate(self, problem: Problem, theta: Floats, search: Search) -> Estimate:
        minimise = partial(self.minimise, problem, solver=search.solver)
        if not self.data.has_gaps:
            return self.estimate_at(problem, minimise(theta))
        if not search.has_start and search.solver is None and self._has_hidden_variables():
            theta = self._highest_peak(problem, theta)
        found = problem.minimum_with_gaps(theta, self.rows, self.data.max_memory, minimise)
        return self.estimate_at(problem, found)

    def _has_hidden_variables(self) -> bool:
        return not self.rows.times_seen().all()

    def _highest_peak(self, problem: Problem, theta: Floats) -> Floats:
        """A variable that is never seen can play several parts, and each makes a peak."""
        shifts = np.random.default_rng(0).normal(0, 0.7, (RESTARTS, len(theta)))
        peaks = [
            self.minimise(problem, start, checks=False) for start in (theta, *(theta + shifts))
        ]
        best = min(peaks, key=lambda peak: peak.value)
        # Mirror images are equally high, and the first is kept so that rounding does not choose.
        return best.x if problem.n * (peaks[0].value - best.value) > 1e-3 else theta

    def _covariance(self, problem: Problem, theta: Floats, budget: float) -> Covariance:
        if not self.data.has_gaps:
            return FROM_FISHER
        n_rows = self.rows.size or np.inf
        if n_rows * problem.size * 25 * len(problem.model.nodes) > budget:
            return None
        information = self.objective(problem).hessian(theta)
        return np.linalg.pinv(information, 1e-10, hermitian=True) / problem.n


class OneAtATime(Method):
    """A method that rests on the distribution of each variable given all the others."""

    needs_rows = True

    def objective(self, problem: Problem) -> Convex:
        return problem.conditionals(self.rows).objective()

    def require_estimable(self, problem: Problem) -> None:
        problem.require_connected(self.name)


class Pseudolikelihood(OneAtATime, Maximiser):
    """The product of each variable's probability given the others, which needs no inference."""

    name = "pseudolikelihood"
    times_counted = 2

    def estimate(self, problem: Problem, theta: Floats, search: Search) -> Estimate:
        found = self.minimise(problem, theta, search.solver)
        problem.require_identified(found.x, self.rows, partial(self.minimise, problem))
        return self.estimate_at(problem, found)

    def estimate_at(self, problem: Problem, found: Minimum) -> Estimate:
        estimate = super().estimate_at(problem, found)
        return estimate._replace(pseudo_loglik=self.pseudo_loglik(problem, found.x))

    def pseudo_loglik(self, problem: Problem, theta: Floats) -> float:
        """The total, with no penalty."""
        loss, _ = problem.conditionals(self.rows).loss(theta)
        return float(-problem.n * loss)

    def _covariance(self, problem: Problem, theta: Floats, budget: float) -> Covariance:
        n_rows, size = self.rows.size or np.inf, problem.size
        if n_rows * size * (size + problem.score_overhead) + 30 * size**3 > budget:
            return None
        return sandwich(problem.conditionals(self.rows), theta, budget)


class Gibbs(OneAtATime):
    """Maximum likelihood by stochastic ascent, from the pseudolikelihood's estimate."""

    name = "gibbs"

    def estimate(self, problem: Problem, theta: Floats, search: Search) -> Estimate:
        if not search.has_start:
            theta = self.minimise(problem, theta).x
        if not problem.size:
            return Estimate(theta, "converged", 0)
        rng = np.random.default_rng(search.rng)
        ascent = stochastic.Ascent(problem, theta, self.rows, rng, self.rows.reader.workers)
        max_steps = stochastic.MAX_STEPS if search.solver is None else search.solver.max_iter
        status = ascent.run(max_steps, self.data.progress)
        covariance = ascent.covariance() if status == "converged" and not problem.l1 else None
        return Estimate(ascent.theta, status, ascent.steps, covariance)

    def complain(self, status: str, solver: Solver | None) -> None:
        if status != "stalled":
            super().complain(status, solver)
            return
        warn(
            "The fit by gibbs stalled: its chains are stuck in different modes, and cannot weigh "
            'them. Use method="pseudolikelihood" or "exact", or hold the field fixed.',
            ConvergenceWarning,
        )


class MeanField(Method):
    """Mean field with linear response, which needs only the statistics."""

    name = "mean_field"
    _centres = False

    def objective(self, problem: Problem) -> Convex:
        return problem.linear_response().objective()

    def first_point(
        self, problem: Problem, solver: Solver | None, start: LogLinear | None
    ) -> Floats:
        return np.zeros(problem.size)

    def estimate(self, problem: Problem, theta: Floats, search: Search) -> Estimate:
        response = problem.linear_response()
        closed = response.closed_form()
        found = (
            self.minimise(problem, theta, search.solver) if closed is None else staying_at(closed)
        )
        return Estimate(response.with_fields(found.x), found.status, found.n_iter)


METHODS: dict[str, type[Method]] = {
    ExactLikelihood.name: ExactLikelihood,
    Pseudolikelihood.name: Pseudolikelihood,
    Gibbs.name: Gibbs,
    MeanField.name: MeanField,
}
