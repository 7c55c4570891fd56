"""The multivariate Normal distribution."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from expfam._build import kernels
from expfam._types import Bools, Floats, Shape, Values
from expfam.core.array_domains import Covariance, RealVector, cholesky, correlation_of
from expfam.core.components import (
    LOW,
    Entries,
    FlatGaussian,
    Floored,
    Gaussian,
    GaussianSums,
    HasFloor,
    Whitened,
    pooled,
)
from expfam.core.options import Options, Solution
from expfam.core.penalties import ebic_gamma
from expfam.core.rows import Rows
from expfam.core.stats import Stats
from expfam.data.blas import blas_for
from expfam.data.block import Block
from expfam.data.columns import Data
from expfam.data.containers import as_data
from expfam.data.limits import MAX_MEMORY, require_memory
from expfam.data.networkx_graphs import HasLinks, Links
from expfam.data.row_spec import COMPILED_CELLS, RowSpec
from expfam.errors import DataError, IncompleteRows
from expfam.families.continuous.normal import LOG_ROOT_TWO_PI
from expfam.families.matrices import block_diagonal, diagonal, outer
from expfam.families.natural import SimpleExponentialFamily
from expfam.families.vector.incomplete import NormalWithGaps, expect, fit_incomplete
from expfam.families.vector.normal_algebra import (
    COVARIANCE,
    canonical_of,
    inverse,
    packed,
    pair_covariance,
    times,
    unpacked,
    whitening,
)
from expfam.families.vector.sparse_fit import GAMMA, fit_sparse
from expfam.families.vector.sparse_precision import Edges, allowed, checked_graph, completed
from expfam.fitting.expected import Expected
from expfam.results.fit import Fit
from expfam.solvers.base import Solver
from expfam.solvers.em import EM
from expfam.solvers.objective import Loss, Term, term
from expfam.summaries.scatter import Scatter

WIDEST_GRAPH_WITH_ERRORS = 60  # columns. The errors of cov need a matrix of d⁴ entries.


class Filled(NamedTuple):
    """Rows whose gaps hold conditional means."""

    rows: Floats
    log_gains: Floats  # a row's marginal log density, less the log density of the filled row
    spread: Floats  # the weighted sum of the conditional covariances; only with weights


class MultivariateNormal(
    NormalWithGaps, SimpleExponentialFamily[Scatter], Gaussian, HasFloor, FlatGaussian, HasLinks
):
    """The Normal distribution of a vector.

    Its density is exp(-(x - mean)ᵀ cov⁻¹ (x - mean) / 2) / √det(2π cov), with T = (x, x_i x_j for
    i <= j). `fit` takes ``ddof=1`` for the unbiased covariance, and uses EM where rows are partly
    missing. `logpdf` scores such a row by the columns that it has. `fit` with `l1` is the graphical
    lasso, which learns the graph.

    Parameters
    ----------
    mean : array of shape (..., d), optional
        The centre. A parameter that is left out is estimated by `fit`.
    cov : array of shape (..., d, d), optional
        The covariance, which is symmetric and positive definite.
    graph : list of tuples, adjacency matrix or networkx.Graph, optional
        The edges, or cliques, of columns between which the precision may be other than 0. Columns
        go by name or by position. By default, every pair.

    Examples
    --------
    >>> model = ef.MultivariateNormal().fit([[0, 0], [2, 2], [2, 4], [4, 2]]).model
    >>> model
    MultivariateNormal(mean=[2.0, 2.0], cov=[[2.0, 1.0], [1.0, 2.0]])
    >>> model.logpdf([[2, 2], [2, np.nan]]).round(2)
    array([-2.39, -1.27])

    A chain, in which the first and last columns are independent given the middle one:

    >>> x = np.random.default_rng(0).normal(size=(50, 3))
    >>> chain = ef.MultivariateNormal(graph=[(0, 1), (1, 2)]).fit(x).model
    >>> bool(abs(chain.precision[0, 2]) < 1e-9)
    True
    """

    mean = RealVector()
    cov = Covariance()
    graph: Edges | None
    structure_names = ("graph",)
    support_text = "rows of finite numbers"
    _rows_like = RowSpec(ndim=1, block_cells=COMPILED_CELLS, in_place=True)

    def __init__(
        self, *, mean: ArrayLike | None = None, cov: ArrayLike | None = None, graph: Any = None
    ) -> None:
        super().__init__(mean=mean, cov=cov, graph=None if graph is None else checked_graph(graph))

    def _check_together(self) -> None:
        super()._check_together()
        if self.graph is not None and self.cov is not None:
            partial_correlations = correlation_of(inverse(correlation_of(self.cov)))
            off_graph = ~self.allowed_precision(self.cov.shape[-1])
            if (np.abs(partial_correlations[..., off_graph]) > 1e-6).any():
                raise ValueError(
                    "The inverse of cov is not 0 off the graph. Leave out cov=, or graph=."
                )
        if not self.free_parameters() and self.mean.shape[-1] != self.cov.shape[-1]:
            raise ValueError(
                f"mean has shape {self.mean.shape}, but cov has shape {self.cov.shape}"
            )

    def allowed_precision(self, width: int) -> Bools:
        if self.graph is None:
            return np.ones((width, width), bool)
        return allowed(self.graph, self.column_names, width)

    @property
    def columns(self) -> tuple[Hashable, ...] | None:
        """The names of the entries of a row, where they have any.

        Examples
        --------
        >>> ef.MultivariateNormal().fit({"x": [0, 1, 2], "y": [1, 0, 4]}).model.columns
        ('x', 'y')
        """
        return self.column_names

    def condition(self, evidence: Mapping[Any, float]) -> MultivariateNormal:
        """The distribution of the other columns, given some.

        Parameters
        ----------
        evidence : dict
            The values of some columns: by name, or by position where they have no names.

        Returns
        -------
        MultivariateNormal
            Of the columns that are left, in their order.

        Examples
        --------
        >>> given = ef.MultivariateNormal(mean=[0, 0], cov=[[2, 1], [1, 2]]).condition({0: 4})
        >>> given.mean.round(6), given.cov.round(6)
        (array([2.]), array([[1.5]]))
        """
        self.require_set("condition")
        names, evidence = list(self.column_names or range(self.mean.shape[-1])), dict(evidence)
        if unknown := [name for name in evidence if name not in names]:
            raise DataError(f"There is no column {unknown[0]!r}, only {names}")
        row = as_data([evidence.get(name, np.nan) for name in names]).floats()
        rest = np.isnan(row)
        if self.batch_shape:
            raise ValueError("condition needs one model, not a batch. Pick one by fit[key].model.")
        if not rest.any() or np.isinf(row).any():
            raise ValueError(f"condition needs finite values, and a column left over: {evidence}")
        if rest.all():
            return self
        with self.blas_limit():
            filled = self.fill_gaps(row[None], np.ones(1))
        model = MultivariateNormal(mean=filled.rows[0, rest], cov=filled.spread[np.ix_(rest, rest)])
        if self.column_names is None:
            return model
        return model.with_columns(tuple(names[j] for j in np.flatnonzero(rest)))

    # Canonical form

    @property
    def precision(self) -> Floats:
        """The inverse of cov, which is exactly 0 off any graph.

        Examples
        --------
        >>> ef.MultivariateNormal(mean=[2, 8], cov=[[1, 0], [0, 4]]).precision.tolist()
        [[1.0, 0.0], [0.0, 0.25]]
        """
        return self._over_batch("precision", self._precision, 2)

    def _precision(self) -> Floats:
        return np.where(self.allowed_precision(self.cov.shape[-1]), inverse(self.cov), 0)

    def links(self) -> Links:
        self.require_set("to_networkx")
        if self.batch_shape:
            raise ValueError("A batch has a graph for each group. Pick one by fit[key].model.")
        names, partials = self.column_names or range(len(self.cov)), -correlation_of(self.precision)
        first, second = np.nonzero(np.triu(partials, 1))
        edges = [(names[i], names[j]) for i, j in zip(first.tolist(), second.tolist(), strict=True)]
        links = Links.weighted(names, edges, partials[first, second])
        return links._replace(quantity="partial correlation")

    @property
    def canonical(self) -> tuple[Floats, Floats]:
        """The precision, and the precision times the mean.

        Examples
        --------
        >>> ef.MultivariateNormal(mean=[2, 8], cov=[[1, 0], [0, 4]]).canonical[1]
        array([2., 2.])
        """
        precision = self.precision
        return precision, times(precision, self.mean)

    def from_canonical(self, precision: ArrayLike, precision_mean: ArrayLike) -> Self:
        """The model with this precision, and this precision times its mean.

        Parameters
        ----------
        precision : array of shape (..., d, d)
            The inverse of the covariance.
        precision_mean : array of shape (..., d)
            The precision times the mean.

        Returns
        -------
        MultivariateNormal

        Examples
        --------
        >>> ef.MultivariateNormal().from_canonical([[1, 0], [0, 0.25]], [2, 2])
        MultivariateNormal(mean=[2.0, 8.0], cov=[[1.0, 0.0], [0.0, 4.0]])
        """
        matrix = type(self).cov.checked("precision", precision)
        shift = type(self).mean.checked("precision_mean", precision_mean)
        if matrix.shape[-1] != shift.shape[-1]:
            raise ValueError(f"Shapes {matrix.shape} and {shift.shape} do not go together")
        with np.errstate(all="ignore"):
            values = _values_from_canonical(matrix, shift)
            return self._with_valid_values(values, ValueError, "this canonical form")

    # Distribution

    @cached_property
    def _whitener_and_peak(self) -> tuple[Floats, Floats]:
        """W with W cov Wᵀ = I, and the log density at the mean. Every block needs them."""
        whitener, half_log_det = whitening(self.cov)
        return whitener, -half_log_det - self.cov.shape[-1] * LOG_ROOT_TWO_PI

    def _onto_support(self, x: Floats) -> tuple[Floats, Bools]:
        return x, np.asarray(np.isfinite(x).all(axis=-1))

    def log_density(self, x: Floats) -> Floats:
        whitener, peak = self._whitener_and_peak
        z = times(whitener, x - self.mean)
        squared_length: Floats = np.einsum("...i,...i->...", z, z)
        return peak - 0.5 * squared_length

    def fill_gaps(self, x: Floats, weights: Floats | None = None) -> Filled:
        """A copy of the rows, with each NaN replaced by its mean given the rest of its row."""
        whitener, rows = self._whitener_and_peak[0], np.array(x, np.float64, order="C")
        precision = whitener.T @ whitener
        return Filled(rows, *kernels.fill_gaussian(rows, np.array(self.mean), precision, weights))

    def logpdf_rows(self, data: Data) -> Floats:
        x = self._rows(data)
        if self.batch_shape or x.ndim != 2:
            return super().logpdf_rows(data)
        if x.shape[1] <= kernels.WIDEST_WITHOUT_BLAS:
            mean, whitener, peak = (np.array([a]) for a in (self.mean, *self._whitener_and_peak))
            table, stage = np.empty((1, len(x))), kernels.Stage.SCORES
            done = kernels.gaussian_pass(x, None, mean, whitener, peak, stage, table)
            if done is not None and not np.isnan(table.sum()):
                return table.reshape(-1)
        if not (gaps := np.isnan(x)).any():
            return super().logpdf_rows(data)
        filled = self.fill_gaps(x)
        scores = self.log_density(filled.rows) + filled.log_gains
        scores = np.where(np.isinf(x).any(axis=1), -np.inf, scores)
        return np.where(gaps.all(axis=1), 0, scores)

    def marginal_log_density(self, x: Floats, observed: Bools) -> Floats:
        mean, cov = self.mean[..., observed], self.cov[..., observed, :][..., observed]
        marginal = self.with_values({"mean": mean, "cov": cov})
        return np.where(np.isfinite(x).all(axis=-1), marginal.log_density(x), -np.inf)

    def draw(self, rng: np.random.Generator, size: Shape) -> Floats:
        z = rng.standard_normal((*size, self.cov.shape[-1]))
        return self.mean + times(np.asarray(np.linalg.cholesky(self.cov), np.float64), z)

    def _var(self) -> Floats:
        return np.diagonal(self.cov, axis1=-2, axis2=-1)

    def _scipy(self) -> tuple[str, Values]:
        return "multivariate_normal", {"mean": self.mean, "cov": self.cov}

    # Fitting

    def fit(self, data: Any, *, l1: Any = 0, gamma: float | None = None, **options: Any) -> Fit:
        """Estimate the parameters that were left out and, with `l1`, the graph.

        Parameters
        ----------
        data : array, frame, scan, stream, Dask collection or Stats
            The rows, which may have gaps.
        l1 : float or "ebic"
            The graphical lasso: subtract l1 Σ|precision| over the pairs i < j from the total. That
            works with more columns than rows, and is scikit-learn's with ``alpha = l1 / n``. "ebic"
            chooses the graph by the extended BIC, whatever the columns' units, and fits it with no
            penalty.
        gamma : float, optional
            Of the extended BIC, 0.5 by default. 0 is the plain BIC, and more gives fewer edges.
        **options
            Those of any family's `fit`. With `l1`, only `sample_weight`, `workers`, `progress` and
            `max_memory`.

        Returns
        -------
        Fit
            With `l1`, its model's `graph` has the edges that are left, and it has `l1` and
            `penalties` too.

        Examples
        --------
        >>> walks = np.random.default_rng(0).normal(size=(500, 4)).cumsum(axis=1)
        >>> ef.MultivariateNormal().fit(walks, l1="ebic").model.graph
        ((0, 1), (1, 2), (2, 3))
        """
        gamma = ebic_gamma(l1, gamma, GAMMA)
        if gamma is None and not l1:
            return super().fit(data, **options)
        if "cov" not in self.require_free() or self.batch_shape:
            raise ValueError("l1 needs one model, whose cov is left to be estimated")
        options.pop("rng", None)
        if others := options.keys() - {"sample_weight", "workers", "progress", "max_memory"}:
            raise ValueError(f"A fit with l1 takes no {min(others)}=")
        with np.errstate(all="ignore"):
            return fit_sparse(self, data, l1, gamma, options)

    def special_options(self) -> frozenset[str]:
        return frozenset({"ddof"})

    def _checked_solver(self, solver: Solver | EM) -> Solver | EM:
        return solver if isinstance(solver, EM) else super()._checked_solver(solver)

    def fit_data(self, data: Any, options: Options, **reading: Any) -> Fit:
        if isinstance(data, Stats):
            return super().fit_data(data, options, **reading)
        if not isinstance(options.solver, EM):
            with suppress(IncompleteRows):
                return super().fit_data(data, options, **reading)
        if reading.get("by") is not None or reading.get("axis") is not None:
            raise ValueError(
                "EM fits one group at a time, with no by= or axis=. Fit each group's rows alone."
            )
        with np.errstate(all="ignore"):
            reader = self.open_rows(data, **reading)
            if not options.free:
                return Fit(self, expect(self, reader), (), "fixed", 0)
            with blas_for(reader.width):
                return fit_incomplete(self, reader, options)

    def summarise(self, block: Block) -> Scatter:
        return Scatter.of(block)

    # The rows may have gaps, which a Scatter alone cannot stand for.
    def summarise_all(self, rows: Rows) -> Expected[Scatter]:  # type: ignore[override]
        return expect(self, rows)

    def _about_mean(self, summary: Scatter) -> Floats:
        """The rows' second moments about the model's mean, or about their own if that is free."""
        if self.mean is None:
            return summary.cov
        return summary.cov + outer((summary.centre - self.mean) + summary.offset)

    def estimate(self, summary: Scatter, options: Options) -> Solution:
        factor = np.where(summary.overflowed, np.nan, options.inflation(summary.n))
        cov = self._about_mean(summary) * factor[..., None, None]
        if self.graph is not None and self.cov is None:
            if isinstance(options.solver, Solver):
                raise ValueError("A MultivariateNormal with a graph takes no solver=: leave it out")
            mask = self.allowed_precision(cov.shape[-1])
            each = [completed(matrix, mask) for matrix in cov.reshape(-1, *mask.shape)]
            cov = np.reshape(each, cov.shape)
        return Solution({"mean": summary.centre, "cov": cov})

    def why_no_mle(self, summary: Scatter, options: Options) -> str:
        cov = self._about_mean(summary)
        names = np.array(self.column_names or range(len(cov)), dtype=object)
        if (constant := np.diag(cov) <= 0).any():
            cause = f"the columns {names[constant].tolist()} are constant"
        else:
            loadings = np.abs(np.linalg.eigh(correlation_of(cov))[1][:, 0])
            cause = f"the columns {names[loadings > 1e-6].tolist()} are collinear"
        return f"{cause}, so the covariance is singular. Drop a column, add rows, or hold cov fixed"

    def log_likelihood(self, summary: Scatter | Expected[Scatter]) -> Floats:
        if isinstance(summary, Expected):
            return summary.loglik_near(self)
        return super().log_likelihood(summary)

    def mean_log_likelihood(self, summary: Scatter) -> Floats:
        whitener, peak = self._whitener_and_peak
        trace: Floats = ((whitener @ self._about_mean(summary)) * whitener).sum(axis=(-2, -1))
        return peak - 0.5 * trace

    def compiled_losses(self, summary: Scatter) -> list[Term]:
        whitener = self._whitener_and_peak[0]
        shift = whitener @ ((summary.centre - self.mean) + summary.offset)
        size = self.count_parameters(("mean", "cov"))
        return term(Loss.GAUSSIAN, size, shift, whitener @ summary.cov @ whitener.T)

    def count_parameters(self, free: tuple[str, ...]) -> int:
        count = super().count_parameters(free)
        if self.graph is not None and "cov" in free:
            count -= int((~self.allowed_precision(self.cov.shape[-1])).sum()) // 2
        return count

    def fills_chart(self) -> bool:
        return self.graph is None

    def step_unit(self, name: str) -> Floats:
        return cholesky(self.cov)

    # Uncertainty

    def _scatter_covariance(self, correlation: Floats) -> Floats:
        """Between all the entries of one row's estimate. Off a graph they follow those on it."""
        d = correlation.shape[-1]
        size = 24 * d**2 * correlation.size
        require_memory(size, MAX_MEMORY, "The covariance of cov", "Use fewer columns.")
        whole = pair_covariance(correlation, *np.indices((d, d)).reshape(2, -1))
        if self.graph is None:
            return whole
        kept = np.flatnonzero(np.triu(self.allowed_precision(d)))
        inner = np.nan_to_num(whole[..., kept[:, None], kept])
        return whole[..., kept] @ np.linalg.pinv(inner, hermitian=True) @ whole[..., kept, :]

    def _unit_stderr(self, summary: Scatter, free: tuple[str, ...]) -> Values:
        sd = np.sqrt(self._var())
        if self.graph is None:
            return {"mean": sd, "cov": np.hypot(outer(sd), self.cov)}
        if "cov" not in free or self.cov.shape[-1] > WIDEST_GRAPH_WITH_ERRORS:
            return {"mean": sd}
        covariance = self._scatter_covariance(correlation_of(self.cov))
        variances = np.diagonal(covariance, axis1=-2, axis2=-1)
        return {"mean": sd, "cov": np.sqrt(variances).reshape(self.cov.shape) * outer(sd)}

    def estimate_dependence(self, summary: Scatter, free: tuple[str, ...]) -> Floats:
        correlation = correlation_of(self.cov)
        blocks = [correlation] if "mean" in free else []
        if "cov" in free:
            blocks.append(self._scatter_covariance(correlation))
        return block_diagonal(blocks)

    # As a component

    def expected_summary(self, block: Block) -> Scatter:
        if not (gaps := block.data.missing()).any():
            return self.summarise(block)
        weights = np.where(gaps.all(axis=1), 0.0, 1.0)
        if block.weights is not None:
            weights *= block.weights
        filled = self.fill_gaps(block.data.floats(), weights)
        summary = Scatter.of(block.weighing(weights).holding_numbers(filled.rows))
        summary.cov += filled.spread / max(summary.n[0], 1e-300)
        summary.tally[1] = gaps.sum(axis=1) @ block.counted(np.ones(len(gaps), bool))
        return summary

    def spread_names(self) -> tuple[str, ...]:
        return ("cov",)

    def covariance_forms(self) -> tuple[str, ...]:
        return super().covariance_forms() if self.graph is None else ("full",)

    def whitened(self, diagonal: bool) -> Whitened:
        factors, peaks = self._whitener_and_peak
        # A start, or a model that a user built, may not have the form that its fit will.
        if diagonal and np.count_nonzero(self.cov) == self.mean.size:
            factors = np.einsum("kii->ki", factors)
        return Whitened(np.array(self.mean), factors, peaks)

    def summary_of_sums(self, sums: GaussianSums) -> Scatter:
        cov = diagonal(sums.spread) if sums.spread.ndim == 2 else sums.spread
        return Scatter(sums.tally, sums.centre, sums.offset, cov)

    def floored(self, values: Values, counts: Floats, covariance: str, floors: Floats) -> Floored:
        if "cov" not in values:
            return Floored(values, np.zeros((len(counts), len(floors)), np.int8))
        cov, d = values["cov"], len(floors)
        if covariance == "tied":
            cov = pooled(cov, counts)
        elif covariance == "diag":
            cov = cov * np.eye(d)
        elif covariance == "spherical":
            cov = np.einsum("kii->k", cov)[:, None, None] * np.eye(d) / d
        cov, at_floor = kernels.floored_covariances(cov, np.ascontiguousarray(floors))
        return Floored(values | {"cov": cov}, at_floor)

    def floored_name(self, column: int, flag: int) -> str:
        name = self.column_names[column] if self.column_names else column
        return f"variance of {name!r}" if flag == LOW else "cov"

    def is_flat(self) -> bool:
        return self.graph is None

    def flat_entries(self, width: int, is_diagonal: bool) -> Entries:
        mean = np.full(width, np.nan) if self.mean is None else self.mean
        if self.cov is None:
            root = np.full(width if is_diagonal else width**2, np.nan)
        else:
            root = np.sqrt(np.diagonal(self.cov)) if is_diagonal else cholesky(self.cov).ravel()
        return np.append(mean, root)

    def with_flat_entries(self, entries: Entries, width: int) -> Self:
        mean, root = np.array(entries[:width]), np.reshape(entries[width:], (width, -1))
        cov = np.diag(root[:, 0] ** 2) if root.shape[1] == 1 else COVARIANCE.tidy(root @ root.T)
        values = {"mean": mean, "cov": cov}
        return self.with_values({name: values[name] for name in self.free_parameters()})

    # Natural parameters

    @property
    def natural_size(self) -> int | None:
        d = self.row_spec.width
        return None if d is None else d * (d + 3) // 2

    def _statistic(self, x: Floats) -> Floats:
        i, j = np.triu_indices(x.shape[-1])
        return np.concatenate([x, x[..., i] * x[..., j]], axis=-1)

    def _log_base(self, x: Floats) -> float:
        width: int = x.shape[-1]
        return -width * LOG_ROOT_TWO_PI

    def _natural(self) -> Floats:
        precision, shift = self.canonical
        return packed(shift, -precision / (1 + np.eye(shift.shape[-1])))

    def values_from_natural(self, eta: Floats) -> Values:
        return _values_from_canonical(*canonical_of(eta))

    def unchecked_in_domain(self, eta: Floats) -> Bools:
        is_positive_definite: Bools = type(self).cov.contains(canonical_of(eta)[0])
        return is_positive_definite

    def unchecked_log_partition(self, eta: Floats) -> Floats:
        precision, shift = canonical_of(eta)
        whitener, half_log_det = whitening(precision)
        squared_length: Floats = (times(whitener, shift) ** 2).sum(axis=-1)
        return 0.5 * squared_length - half_log_det

    def _moments(self) -> Floats:
        return packed(self.mean, self.cov + outer(self.mean))

    def values_from_moments(self, mu: Floats) -> Values:
        mean, second = unpacked(mu)
        return {"mean": mean, "cov": second - outer(mean)}

    def _fisher(self) -> Floats:
        # T is a linear map of z = x - mean, plus the products z_i z_j, uncorrelated with z.
        d = self.cov.shape[-1]
        (i, j), identity = np.triu_indices(d), np.eye(d)
        of_products = self.mean[..., i, None] * identity[j] + self.mean[..., j, None] * identity[i]
        of_x = np.broadcast_to(identity, (*of_products.shape[:-2], d, d))
        linear = np.concatenate([of_x, of_products], axis=-2)
        fisher: Floats = linear @ self.cov @ linear.swapaxes(-1, -2)
        fisher[..., d:, d:] += pair_covariance(self.cov, i, j)
        return fisher

    def _entropy(self) -> Floats:
        width: int = self.cov.shape[-1]
        return width / 2 - self._whitener_and_peak[1]

    def _kl(self, other: Self) -> Floats:
        own_moments = Scatter(np.ones(3), self.mean, np.zeros(1), self.cov)
        return -self._entropy() - other.mean_log_likelihood(own_moments)


def _values_from_canonical(precision: Floats, shift: Floats) -> Values:
    cov = inverse(precision)
    return {"mean": times(cov, shift), "cov": cov}
