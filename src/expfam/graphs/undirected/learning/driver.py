"""One fit of an undirected model: the method, the penalties, the solver and the result."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from expfam.core.stats import Stats
from expfam.data.limits import checked_limit
from expfam.data.threads import progress_bar
from expfam.errors import (
    ConvergenceWarning,
    DataError,
    NoMLEError,
    RedundancyWarning,
    TooLargeError,
    resumable,
    warn,
)
from expfam.fitting.outcomes import NOTHING
from expfam.fitting.sufficient import checked_statistics, gather
from expfam.graphs.rows import CodedRows
from expfam.graphs.undirected.learning import likelihood, stochastic
from expfam.graphs.undirected.learning.pseudolikelihood import conditionals
from expfam.graphs.undirected.learning.sandwich import sandwich
from expfam.graphs.undirected.learning.space import IsingSpace, MarkovSpace, Space
from expfam.results.fit import Fit
from expfam.results.history import Recorded
from expfam.solvers.base import Minimum, checked_solver, complain
from expfam.solvers.convex import Convex, escape, with_l1
from expfam.solvers.lbfgs import LBFGS
from expfam.solvers.newton import Newton
from expfam.solvers.objective import Objective
from expfam.summaries.base import Tallied

METHODS = ("auto", "exact", "pseudolikelihood", "gibbs", "mean_field")
NEED_ROWS = ("pseudolikelihood", "gibbs")
TRACED = ("exact", "pseudolikelihood")
AFFORDABLE = 2.0**22  # table entries in each step of an exact fit that "auto" chooses
EAGER = 1e9  # operations, up to which standard errors that need the data come with the fit
RESTARTS = 4  # random starts, besides the usual one, where a variable is hidden
GAMMA = 0.25  # of the extended BIC, as in R's IsingFit


class PenaltyPath(NamedTuple):
    """Each penalty that `l1="ebic"` tried, with the penalised η there and its graph's score."""

    l1: np.ndarray
    ebic: np.ndarray
    n_edges: np.ndarray
    natural: np.ndarray


@dataclass(eq=False)
class Outcome(Tallied):
    """What a Fit keeps. `cov` is that of the free entries of η; or "fisher", to be worked out."""

    tally: np.ndarray
    statistics: Any
    free: Any = None
    ridge: Any = 0
    cov: Any = None
    log_weight: Any = None  # the rows' total, where they have gaps
    expected: Any = None  # their expected counts, and the tables that gave those


class UndirectedFit(Fit):
    """`l1` is the penalty used, and `penalties` the path that chose it."""

    pseudo_loglik: float | None = None
    penalties: PenaltyPath | None = None
    l1: float = 0
    l2: float = 0

    def with_stderr(self, data: Any, **options: Any) -> Fit:
        if self.l1 or self.method not in ("exact", "pseudolikelihood"):
            return self
        free = [name for name in self.model.domains if name in self.free]
        fitting = Fitting(self.model.unset(*free), data, self.method, 0, self.l2, options)
        if not np.isclose(fitting.space.n, self.n):
            raise DataError("These are not the data, or not the weights, that were fitted")
        outcome: Any = self.statistics
        space = fitting.space.changed(
            free=outcome.free, base=self._eta, empty=np.isinf(self.model.log_tables)
        )
        cov = fitting.covariance(space, self._eta[outcome.free], np.inf)
        return self.with_summary(Outcome(**{**vars(outcome), "cov": cov}))

    _eta: np.ndarray


class Fitting:
    def __init__(
        self, model: Any, data: Any, method: str, l1: Any, l2: Any, options: dict[str, Any]
    ) -> None:
        if method not in METHODS:
            raise ValueError(f"method must be one of {METHODS}, not {method!r}")
        self.searches = isinstance(l1, str) and l1 == "ebic"
        if not all(
            isinstance(v, Real) and 0 <= float(v) < np.inf for v in (0 if self.searches else l1, l2)
        ):
            raise ValueError(
                f'l1 and l2 must be numbers from 0, or l1 "ebic"; not {l1!r} and {l2!r}'
            )
        self.options, self.limit = options, checked_limit(options.get("max_memory"))
        self.reader = None if isinstance(data, Stats) else model.open_rows(data, **options)
        if self.reader and not self.reader.repeatable:
            too_wide = (
                method == "auto" and model.variables.known and model.exact_cost() > AFFORDABLE
            )
            if too_wide or method in NEED_ROWS:
                self.reader.require_passes("This fit")
        stats = (
            checked_statistics(model, data, **options)
            if self.reader is None
            else gather(model, self.reader)
        )
        if stats.part is None or not stats.n:
            raise DataError(NOTHING)
        self.model, summary = model.adopt(stats.part.summary.take(0))
        self.has_gaps, self._rows = bool(summary.n_missing), None
        if method == "auto":
            method = self._choose()
        if self.has_gaps and method != "exact":
            raise DataError(
                f'{int(summary.n_missing)} cells are missing, which only method="exact" sums out. '
                "Use that, or drop their rows."
            )
        self.method = method
        l1 = 1.0 if self.searches else float(l1)
        if hasattr(self.model, "spins"):
            cells = self.model._cell_weights(summary, self.rows if self.has_gaps else None)
            self.space: Space = IsingSpace(self.model, summary, l1, float(l2), cells)
        elif method == "mean_field":
            raise ValueError('method="mean_field" is for Ising models only')
        else:
            self.space = MarkovSpace(self.model, summary, l1, float(l2))

    def _choose(self) -> str:
        if self.has_gaps or self.reader is None:
            return "exact"
        # A path of penalties takes hundreds of times the steps of one fit.
        affordable = self.model.exact_cost() <= AFFORDABLE / (1000 if self.searches else 1)
        return "exact" if affordable else "pseudolikelihood"

    @property
    def rows(self) -> Any:
        if self.reader is None:
            raise DataError(
                f'method="{self.method}" needs the data: their statistics are not enough'
            )
        self._rows = self._rows or CodedRows(self.reader, self.model.variables)  # type: ignore[assignment]
        return self._rows

    def objective(self, space: Any) -> Convex:
        if self.method == "exact":
            try:
                return likelihood.exact(space, self.rows if self.has_gaps else None, self.limit)
            except TooLargeError as error:
                advice = "Drop the rows with missing cells, and use" if self.has_gaps else "Use"
                size = str(error).split(". ")[0]
                raise TooLargeError(f'{size}. {advice} method="pseudolikelihood".') from None
        if self.method == "mean_field":
            return likelihood.Gaussian(space).objective()
        return conditionals(space, self.rows).objective()

    def minimise(
        self, space: Space, theta: np.ndarray, solver: Any = None, checks: bool = True
    ) -> Minimum:
        if not space.size:
            return Minimum(
                theta[None], np.array([self.objective(space).evaluate(theta)[0]]), "converged"
            )
        objective = self.objective(space)
        if not np.isfinite(objective.evaluate(theta)[0]):
            raise ValueError("The data are impossible under the start")
        shear = space.shear if self.method != "mean_field" else lambda v, transposed=False: 0 * v
        best: list[Any] = [np.inf, theta]
        with (
            progress_bar(None, self.options.get("progress"), "evaluation") as advance,
            resumable(lambda: space.at(best[1])),
        ):
            evaluate = objective.evaluate

            def counted(theta: np.ndarray) -> Any:
                advance()
                value, gradient = evaluate(theta)
                if value < best[0]:
                    best[:] = value, theta.copy()
                return value, gradient

            def centred(u: np.ndarray) -> tuple[float, np.ndarray]:
                value, gradient = counted(u + shear(u))
                return value, gradient + shear(gradient, True)

            objective.evaluate = counted
            if space.lasso.any() or (self.has_gaps and solver is None):
                if not isinstance(solver, LBFGS | None):
                    raise ValueError("An l1 penalty is fitted by LBFGS() only")
                found = with_l1(
                    Objective(space.size, centred), space.lasso, space.scale[space.free],
                    theta - shear(theta), solver or LBFGS(tol=1e-8),
                )  # fmt: skip
                found.path = np.array([u + shear(u) for u in found.path[-1:]])
            else:
                found = (solver or Newton()).run(objective, theta)
            if checks and not space.lasso.any() and found.status != "diverged":
                onward = found
                if not isinstance(solver, Newton) and (solver is not None or self.has_gaps):
                    onward = Newton(tol=1e-12, max_iter=5).run(objective, found.x)
                if (step := escape(onward, min(1e-7, 1e-2 / space.n))) is not None:
                    entries = np.flatnonzero(space.free)[np.abs(step) > 0.1 * np.abs(step).max()]
                    raise space.no_maximum(entries, "the fit keeps improving as that grows")
        return found

    def search(self, space: Space, theta: np.ndarray) -> tuple[Space, Minimum, PenaltyPath]:
        """Each graph on the path is scored by its own unpenalised fit, since the penalty that finds
        the right graph also shrinks its couplings.
        """
        if self.method not in ("exact", "pseudolikelihood"):
            raise ValueError('l1="ebic" needs method="exact" or "pseudolikelihood"')
        n, coupled, entries = space.n, space.coupled[space.free], np.flatnonzero(space.free)
        # Pseudolikelihood meets each coupling twice.
        deviance = n * (2 if self.method == "exact" else 1)
        price = np.log(n) + 4 * GAMMA * np.log(len(space.model.nodes))

        def refit(theta: np.ndarray) -> tuple[float, Space, Minimum]:
            free = space.free.copy()
            free[entries[coupled & (theta == 0)]] = False
            own = space.changed(free=free, base=space.eta(theta), l1=0, l2=max(space.l2, 1e-3))
            found = self.minimise(own, own.base[free], Newton(tol=1e-5), checks=False)
            return (
                deviance * found.value + price * np.count_nonzero(free & space.coupled),
                own,
                found,
            )

        best = refit(np.where(coupled, 0, theta))
        theta = best[1].eta(best[2].x)[space.free]
        top = n * np.abs(self.objective(space).evaluate(theta)[1][coupled]).max(initial=0)
        path: list[Any] = [(top, best[0], 0, space.eta(theta))]
        for l1 in top * np.geomspace(1, 1e-3, 40)[1:] if top else ():
            theta = self.minimise(space.changed(l1=l1), theta, LBFGS(tol=1e-5)).x
            same = np.array_equal(space.eta(theta) != 0, path[-1][3] != 0)
            found = None if same else refit(theta)
            path.append(
                (
                    l1,
                    path[-1][1] if found is None else found[0],
                    np.count_nonzero(theta[coupled]),
                    space.eta(theta),
                )
            )
            if found is not None and found[0] < best[0]:
                best = found
            if path[-1][1] > best[0] + 20 * price:
                break
        # The trace of a ridge only kept the graphs along the way finite.
        final = best[1].changed(l2=space.l2)
        penalties = PenaltyPath(*map(np.array, zip(*path, strict=True)))
        return final, self.minimise(final, best[2].x), penalties

    def covariance(self, space: Space, theta: np.ndarray, budget: float) -> Any:
        if space.l1 or not space.size or self.method == "mean_field":
            return None
        if self.method == "exact" and not self.has_gaps:
            return "fisher"
        size = (self.rows.size or np.inf) * space.size
        if self.method == "exact":
            if size * 100 * len(space.model.nodes) > 4 * budget:
                return None
            return (
                np.linalg.pinv(self.objective(space).hessian(theta), 1e-10, hermitian=True)
                / space.n
            )
        cost = size * (space.size + 100 * (not hasattr(space.model, "spins"))) + 30 * space.size**3
        return None if cost > budget else sandwich(conditionals(space, self.rows), theta, budget)

    def _first_point(self, solver: Any, start: Any) -> np.ndarray:
        space = self.space
        if self.method == "mean_field" or (start is None and solver is not None):
            theta = np.zeros(space.size)
        elif start is None:
            theta = space.base[space.free]
        else:
            same = start.statistic_name() == self.model.statistic_name()
            if not (same and start.natural_size == len(space.base)):
                raise ValueError(f"start must have the structure of {self.model!r}")
            if isinstance(space, MarkovSpace):
                space.empty = space.empty | np.isinf(start.log_tables)
            return start._finite_natural()[space.free]
        if self.has_gaps:
            # With a hidden variable, no coupling at all is a saddle point.
            theta += space.coupled[space.free] * np.random.default_rng(0).normal(
                0.05, 0.05, len(theta)
            )
        return theta

    def _mean_field(self, space: Any, theta: np.ndarray, solver: Any) -> Minimum:
        gaussian = likelihood.Gaussian(space)
        closed = gaussian.closed_form()
        found = self.minimise(space, theta, solver) if closed is None else _at(closed)
        found.path = gaussian.finish(found.x)[None]
        return found

    def run(self, solver: Any, start: Any, rng: Any) -> Fit:
        space, method, path, cov, pseudo = self.space, self.method, None, None, None
        solver = None if solver is None else checked_solver(solver)
        theta = self._first_point(solver, start)
        if method in ("pseudolikelihood", "gibbs") and isinstance(space, MarkovSpace):
            space.require_connected(method)
        if self.searches:
            if solver is not None:
                raise ValueError('l1="ebic" chooses its own solvers')
            space, found, path = self.search(space, theta)
        elif method == "mean_field":
            found = self._mean_field(space, theta, solver)
        elif method == "gibbs":
            found = self.minimise(space, theta) if start is None else _at(theta)
        else:
            if start is None and solver is None and self._has_hidden_variables():
                theta = self._highest_peak(space, theta)
            found = self._through_limits(space, theta, solver)
            if method == "pseudolikelihood" and isinstance(space, MarkovSpace):
                self._require_identified(space, found.x)
        theta, status, steps = found.x, found.status, found.n_iter
        history: Any = Recorded(list(-space.n * found.trace)) if method in TRACED else None
        if method == "gibbs" and space.size:
            ascent = stochastic.Ascent(
                space, theta, self.rows, np.random.default_rng(rng), self.options.get("workers")
            )
            status = ascent.run(
                solver.max_iter if solver else stochastic.MAX_STEPS, self.options.get("progress")
            )
            theta = ascent.theta
            steps = ascent.steps
            cov = None if space.l1 or status != "converged" else ascent.estimate_covariance()
        elif method != "gibbs":
            cov = self.covariance(space, theta, EAGER)
        if method == "pseudolikelihood":
            pseudo = float(-space.n * conditionals(space, self.rows).loss(theta)[0])
        if method == "gibbs" and status == "stalled":
            warn(stochastic.STUCK, ConvergenceWarning)
        else:
            complain(status, solver or f"The fit by {method}")
        model = space.finished(theta)
        outcome = Outcome(space.summary.tally, space.summary, space.free, space.ridge, cov)
        if self.has_gaps:
            outcome.log_weight = likelihood.expected_counts(model, self.rows, self.limit)[0]
        free, zeros = (
            self.model.free_parameters(),
            np.count_nonzero((theta == 0) & (space.lasso > 0)),
        )
        n_params = (
            model.count_parameters(free) - zeros - (self.space.size - space.size) - space.n_untied
        )
        if n_params + zeros < space.size:
            warn(
                "The features are redundant: other weights give the same distribution.",
                RedundancyWarning,
            )
            outcome.cov = None
        fit = UndirectedFit(
            model, outcome, free, method, steps, status, history=history, n_params=n_params,
            is_maximum=method == "exact" and not (self.space.l1 or space.l2),
            notes=() if pseudo is None else (f"Pseudo-log-likelihood = {pseudo:.10g}",),
        )  # fmt: skip
        fit.pseudo_loglik, fit.penalties, fit._eta = pseudo, path, space.eta(theta)
        fit.l1, fit.l2 = space.l1 if path is None else path.l1[path.ebic.argmin()], space.l2
        return fit

    def _has_hidden_variables(self) -> bool:
        if not self.has_gaps:
            return False
        return not self.rows.total(lambda codes, _: (codes >= 0).sum(axis=0)).all()

    def _highest_peak(self, space: Space, theta: np.ndarray) -> np.ndarray:
        """A variable that is never seen can play several parts, and each makes a peak."""
        shifts = np.random.default_rng(0).normal(0, 0.7, (RESTARTS, len(theta)))
        peaks = [self.minimise(space, at, checks=False) for at in (theta, *(theta + shifts))]
        best = min(peaks, key=lambda peak: peak.value)
        # Mirror images are equally high, and the first is kept so that rounding does not choose.
        return best.x if space.n * (peaks[0].value - best.value) > 1e-3 else theta

    def _require_identified(self, space: MarkovSpace, theta: np.ndarray) -> None:
        """Empty cells of several tables may together leave no single change between some rows.

        Pseudolikelihood is then blind to their odds, and a fit from elsewhere gives other odds.
        """
        if space.l1 or space.l2 or not space.has_ties():
            return
        elsewhere = theta + np.random.default_rng(0).normal(0, 0.5, len(theta))
        first, second = (self.minimise(space, at, checks=False).x for at in (theta, elsewhere))
        change = space.coding.tables(space.eta(second) - space.eta(first))

        def shifts(codes: np.ndarray) -> np.ndarray:
            return space.graph.compiled.score(change, codes.astype(np.int32, order="F"))

        mean = self.rows.total(lambda codes, weights: weights @ shifts(codes)[:, None]) / space.n
        if self.rows.total(lambda codes, _: np.sum([abs(shifts(codes) - mean) > 0.01], axis=1)):
            raise NoMLEError(
                'method="pseudolikelihood" has no estimate of the potentials: empty cells leave '
                "rows that no changes of variables one at a time can join. "
                'Use method="exact" or "gibbs", or l2=0.1.'
            )

    def _through_limits(self, space: Space, theta: np.ndarray, solver: Any) -> Minimum:
        """With gaps, only a fit shows which cells of a Markov network's tables are empty."""
        if self.has_gaps and isinstance(space, MarkovSpace) and "potentials" in space.model.domains:
            first = self.minimise(space, theta, solver, checks=False)
            counts = likelihood.expected_counts(space.at(first.x), self.rows, self.limit)[1]
            space.mark_empty(
                space.empty | ((counts < 1e-5 * min(space.n, 1e3)) & (space.summary.counts == 0))
            )
            found = self.minimise(space, first.x, solver)
            return Minimum(found.path, np.append(first.trace, found.trace[1:]), found.status)
        return self.minimise(space, theta, solver)


def _at(theta: np.ndarray) -> Minimum:
    return Minimum(theta[None], np.zeros(1), "converged")
