"""The multivariate Normal distribution."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from contextlib import suppress
from math import isqrt
from typing import Any, NamedTuple

import numpy as np

from expfam._build import kernels
from expfam._types import Floats, Values
from expfam.core.domains import Covariance, RealVector, cholesky, correlation_of
from expfam.core.options import Options, Solution
from expfam.core.reading import Reader
from expfam.core.stats import Stats
from expfam.data.blas import blas_for
from expfam.data.block import Block
from expfam.data.columns import Data, as_data
from expfam.data.limits import MAX_MEMORY, require_memory
from expfam.data.row_spec import COMPILED_CELLS, RowSpec
from expfam.errors import DataError, IncompleteRows
from expfam.families.continuous.normal import LOG_ROOT_TWO_PI
from expfam.families.matrices import block_diagonal, diagonal, outer
from expfam.families.natural import SimpleExponentialFamily
from expfam.families.vector.base import Vector
from expfam.families.vector.incomplete import expect, fit_incomplete
from expfam.families.vector.sparse_precision import Edges, allowed, checked_graph, completed
from expfam.fitting.latent import Expected
from expfam.results.fit import Fit
from expfam.solvers.base import Solver
from expfam.solvers.em import EM
from expfam.solvers.objective import Loss, Term, term
from expfam.summaries.scatter import Scatter


def _whitener(cov: np.ndarray) -> tuple[np.ndarray, Any]:
    """W with W cov Wᵀ = I, and half the log determinant. NaN where cov is not a covariance."""
    usable = MultivariateNormal.cov.contains(cov)[..., None, None]
    cov = np.where(usable, cov, np.eye(cov.shape[-1]))
    sd = np.sqrt(np.diagonal(cov, axis1=-2, axis2=-1))
    with blas_for(cov.shape[-1]):
        factor = np.linalg.cholesky(correlation_of(cov))
        inverse = np.linalg.inv(factor)
    half_log_det = np.log(np.diagonal(factor, axis1=-2, axis2=-1) * sd).sum(axis=-1)
    return np.where(usable, inverse / sd[..., None, :], np.nan), half_log_det


def _inverse(matrix: np.ndarray) -> np.ndarray:
    whitener = _whitener(matrix)[0]
    inverse = whitener.swapaxes(-1, -2) @ whitener
    return inverse / 2 + inverse.swapaxes(-1, -2) / 2


def _apply(matrix: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return (
        vectors @ matrix.T if matrix.ndim == 2 else np.einsum("...ij,...j->...i", matrix, vectors)
    )


def _pair_covariance(cov: np.ndarray, i: np.ndarray, j: np.ndarray) -> np.ndarray:
    """Cov(z_i z_j, z_k z_l) between the listed pairs, for centred Normal z."""
    return (
        cov[..., i[:, None], i] * cov[..., j[:, None], j]
        + cov[..., i[:, None], j] * cov[..., j[:, None], i]
    )


def _packed(first: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """A vector, then the upper triangle of a matrix by rows."""
    triangle = matrix[..., *np.triu_indices(first.shape[-1])]
    batch = np.broadcast_shapes(first.shape[:-1], triangle.shape[:-1])
    return np.concatenate(
        [np.broadcast_to(p, (*batch, p.shape[-1])) for p in (first, triangle)], -1
    )


def _unpacked(packed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    size = packed.shape[-1]
    d = (isqrt(9 + 8 * size) - 3) // 2
    if d == 0 or d * (d + 3) != 2 * size:
        raise ValueError(f"In d dimensions there are d(d + 3)/2 natural parameters, never {size}")
    i, j = np.triu_indices(d)
    matrix = np.empty((*packed.shape[:-1], d, d))
    matrix[..., i, j] = matrix[..., j, i] = packed[..., d:]
    return packed[..., :d], matrix


def _canonical(eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    shift, quadratic = _unpacked(eta)
    return -quadratic * (1 + np.eye(shift.shape[-1])), shift


class Filled(NamedTuple):
    """Rows whose gaps hold conditional means."""

    rows: Floats
    log_gains: Floats  # a row's marginal log density, less the log density of the filled row
    spread: Floats  # the weighted sum of the conditional covariances; only with weights


class MultivariateNormal(Vector, SimpleExponentialFamily):
    """exp(-(x - mean)ᵀ cov⁻¹ (x - mean) / 2) / √det(2π cov), with T = (x, x_i x_j for i <= j).

    `graph` lists the edges, or cliques, of columns between which the precision may be other than 0.
    """

    mean = RealVector()
    cov = Covariance()
    support_text = "rows of finite numbers"
    _rows_like = RowSpec(ndim=1, block_cells=COMPILED_CELLS, in_place=True)
    _expects = True
    structure_names = ("graph",)
    graph: Edges | None

    def __init__(self, *, mean: Any = None, cov: Any = None, graph: Any = None) -> None:
        super().__init__(mean=mean, cov=cov, graph=None if graph is None else checked_graph(graph))

    def allowed_precision(self, width: int) -> np.ndarray:
        """Where the graph lets the precision be other than 0."""
        assert self.graph is not None
        return allowed(self.graph, self.column_names, width)

    def condition(self, evidence: Mapping[Hashable, float]) -> MultivariateNormal:
        """The distribution of the other columns, given some by name or by position."""
        self.require_set("condition")
        names, evidence = list(self.column_names or range(self.mean.shape[-1])), dict(evidence)
        if unknown := [name for name in evidence if name not in names]:
            raise DataError(f"There is no column {unknown[0]!r}, only {names}")
        row = as_data([evidence.get(name, np.nan) for name in names]).floats()
        rest = np.isnan(row)
        if self.batch_shape or not rest.any() or np.isinf(row).any():
            raise ValueError("condition needs one model, finite values, and a column left over")
        if rest.all():
            return self
        with self.blas_limit():
            filled, _, spread = self.fill_gaps(row[None], np.ones(1))
        columns = self.column_names and tuple(
            name for name, kept in zip(names, rest, strict=True) if kept
        )
        return MultivariateNormal(
            mean=filled[0, rest], cov=spread[np.ix_(rest, rest)]
        ).with_columns(columns)

    @property
    def columns(self) -> tuple[Hashable, ...] | None:
        """The names of the entries of a row, where they have any."""
        return self.column_names

    def _check_together(self) -> None:
        super()._check_together()
        if self.graph is not None and self.cov is not None:
            partial = correlation_of(_inverse(self.cov))
            if (np.abs(partial[..., ~self.allowed_precision(self.cov.shape[-1])]) > 1e-6).any():
                raise ValueError("The inverse of cov is not 0 off the graph")
        if not self.free_parameters() and self.mean.shape[-1] != self.cov.shape[-1]:
            raise ValueError(
                f"mean has shape {self.mean.shape}, but cov has shape {self.cov.shape}"
            )

    # Canonical form

    @property
    def precision(self) -> np.ndarray:
        """The inverse of cov."""
        return self._over_batch("precision", lambda: _inverse(self.cov), 2)

    @property
    def canonical(self) -> tuple[np.ndarray, np.ndarray]:
        """The precision, and the precision times the mean."""
        precision = self.precision
        return precision, _apply(precision, self.mean)

    def from_canonical(self, precision: Any, precision_mean: Any) -> MultivariateNormal:
        """The model with this precision, and this precision times its mean."""
        precision = type(self).cov.checked("precision", precision)
        precision_mean = type(self).mean.checked("precision_mean", precision_mean)
        if precision.shape[-1] != precision_mean.shape[-1]:
            raise ValueError(
                f"Shapes {precision.shape} and {precision_mean.shape} do not go together"
            )
        with np.errstate(all="ignore"):
            return self._with_valid_values(
                self._from_canonical(precision, precision_mean), ValueError, "this canonical form"
            )

    @staticmethod
    def _from_canonical(precision: np.ndarray, shift: np.ndarray) -> Values:
        cov = _inverse(precision)
        return {"mean": _apply(cov, shift), "cov": cov}

    # Distribution

    def _factored(self) -> tuple[np.ndarray, Any]:
        """The whitener, and the log density at the mean. Kept, since every block needs them."""
        cached = self.__dict__.get("_factors")
        if cached is None or cached[0] is not self.cov:
            whitener, half_log_det = _whitener(self.cov)
            cached = self.cov, whitener, -half_log_det - self.cov.shape[-1] * LOG_ROOT_TWO_PI
            self.__dict__["_factors"] = cached
        return cached[1], cached[2]

    def _onto_support(self, x: np.ndarray) -> tuple[np.ndarray, Any]:
        return x, np.isfinite(x).all(axis=-1)

    def log_density(self, x: np.ndarray) -> Any:
        whitener, peak = self._factored()
        z = _apply(whitener, x - self.mean)
        return peak - 0.5 * np.einsum("...i,...i->...", z, z)

    def fill_gaps(self, x: Floats, weights: Floats | None = None) -> Filled:
        """A copy of the rows, with each NaN replaced by its mean given the rest of its row."""
        whitener, rows = self._factored()[0], np.array(x, np.float64, order="C")
        precision = whitener.T @ whitener
        return Filled(rows, *kernels.fill_gaussian(rows, np.array(self.mean), precision, weights))

    def logpdf_rows(self, data: Data) -> Any:
        x = self._rows(data)
        if self.batch_shape or x.ndim != 2:
            return super().logpdf_rows(data)
        if x.shape[1] <= kernels.WIDEST_WITHOUT_BLAS:
            mean, whitener, peak = (np.array([part]) for part in (self.mean, *self._factored()))
            table = np.empty((1, len(x)))
            found = kernels.gaussian_pass(
                x, None, mean, whitener, peak, kernels.Stage.SCORES, table
            )
            if found is not None and not np.isnan(table.sum()):
                return table[0]
        if not (gaps := np.isnan(x)).any():
            return super().logpdf_rows(data)
        filled, gains, _ = self.fill_gaps(x)
        scores = np.where(np.isinf(x).any(axis=1), -np.inf, self.log_density(filled) + gains)
        return np.where(gaps.all(axis=1), 0, scores)

    def marginal_log_density(self, x: np.ndarray, observed: np.ndarray) -> Any:
        marginal = self.with_values(
            {"mean": self.mean[..., observed], "cov": self.cov[..., observed, :][..., observed]}
        )
        return np.where(np.isfinite(x).all(axis=-1), marginal.log_density(x), -np.inf)

    def draw(self, rng: np.random.Generator, size: tuple[int, ...]) -> Any:
        z = rng.standard_normal((*size, self.cov.shape[-1]))
        return self.mean + _apply(np.linalg.cholesky(self.cov), z)

    def _var(self) -> Any:
        return np.diagonal(self.cov, axis1=-2, axis2=-1)

    def _scipy(self) -> tuple[str, Values]:
        return "multivariate_normal", {"mean": self.mean, "cov": self.cov}

    # Fitting

    def special_options(self) -> frozenset[str]:
        return frozenset({"ddof"})

    def summarise(self, block: Block) -> Scatter:
        return Scatter.of(block)

    def fit_data(self, data: Any, options: Options, **reading: Any) -> Fit:
        if isinstance(data, Stats):
            return super().fit_data(data, options, **reading)
        with suppress(IncompleteRows):
            if not isinstance(options.solver, EM):
                return super().fit_data(data, options, **reading)
        if reading.get("by") is not None or reading.get("axis") is not None:
            raise ValueError("EM fits one group at a time")
        with np.errstate(all="ignore"):
            reader = self.open_rows(data, **reading)
            if not options.free:
                return Fit(self, expect(self, reader), (), "fixed", 0)
            with blas_for(reader.width):
                return fit_incomplete(self, reader, options)

    def _checked_solver(self, solver: Solver | EM) -> Solver | EM:
        return solver if isinstance(solver, EM) else super()._checked_solver(solver)

    def summarise_all(self, reader: Reader) -> Expected:
        return expect(self, reader)

    def _expect(self, block: Block) -> Scatter:
        if self.free_parameters() or not (gaps := block.data.missing()).any():
            return self.summarise(block)
        weights = ~gaps.all(axis=1) * (
            1.0 if block.weights is None else block.weights.astype(np.float64)
        )
        filled, _, spread = self.fill_gaps(block.data.floats(), weights)
        summary = Scatter.of(block.weighing(weights).holding_numbers(filled))
        summary.cov += spread / max(summary.n[0], 1e-300)
        summary.tally[1] = gaps.sum(axis=1) @ block.counted(np.ones(len(gaps), bool))
        return summary

    def _nearly_singular(self) -> bool:
        return bool(np.linalg.eigvalsh(correlation_of(self.cov))[0] < 1e-12)

    def expected_log_likelihood(self, summary: Scatter) -> Any:
        return super().log_likelihood(summary)

    def log_likelihood(self, summary: Any) -> Any:
        return (
            summary.loglik_near(self)
            if isinstance(summary, Expected)
            else super().log_likelihood(summary)
        )

    def estimate_covariance(self, summary: Any, free: tuple[str, ...]) -> Any:
        return summary.covariance

    def _as_gaussians(self, diagonal: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        whitener, peak = self._factored()
        return np.array(self.mean), np.einsum("kii->ki", whitener) if diagonal else whitener, peak

    def _from_gaussian_sums(self, tally: Any, centre: Any, offset: Any, spread: Any) -> Scatter:
        return Scatter(tally, centre, offset, diagonal(spread) if spread.ndim == 2 else spread)

    def _about_mean(self, summary: Scatter) -> np.ndarray:
        if self.mean is None:
            return summary.cov
        return summary.cov + outer((summary.centre - self.mean) + summary.offset)

    def estimate(self, summary: Scatter, options: Options) -> Solution:
        factor = np.where(summary.overflowed, np.nan, options.inflation(summary.n))
        cov = self._about_mean(summary) * factor[..., None, None]
        if self.graph is not None and self.cov is None:
            if isinstance(options.solver, Solver):
                raise ValueError("A MultivariateNormal with a graph takes no solver")
            mask = self.allowed_precision(cov.shape[-1])
            cov = np.reshape([completed(c, mask) for c in cov.reshape(-1, *mask.shape)], cov.shape)
        return Solution({"mean": summary.centre, "cov": cov})

    def count_parameters(self, free: tuple[str, ...]) -> int:
        absent = (
            0
            if self.graph is None or "cov" not in free
            else (~self.allowed_precision(self.cov.shape[-1])).sum() // 2
        )
        return super().count_parameters(free) - int(absent)

    def fills_chart(self) -> bool:
        return self.graph is None

    def _scatter_covariance(self, correlation: np.ndarray) -> np.ndarray:
        """Between all the entries of one row's estimate. Off a graph they follow those on it."""
        d = correlation.shape[-1]
        require_memory(
            24 * d**2 * correlation.size, MAX_MEMORY, "The covariance of cov", "Use fewer columns."
        )
        whole = _pair_covariance(correlation, *np.indices((d, d)).reshape(2, -1))
        if self.graph is None:
            return whole
        kept = np.flatnonzero(np.triu(self.allowed_precision(d)))
        inner = np.nan_to_num(whole[..., kept[:, None], kept])
        return whole[..., kept] @ np.linalg.pinv(inner, hermitian=True) @ whole[..., kept, :]

    def why_no_mle(self, summary: Scatter, options: Options) -> str:
        cov = self._about_mean(summary)
        names = np.array(self.column_names or range(len(cov)), dtype=object)
        if (constant := np.diag(cov) <= 0).any():
            cause = f"the columns {names[constant].tolist()} are constant"
        else:
            loadings = np.abs(np.linalg.eigh(correlation_of(cov))[1][:, 0])
            cause = f"the columns {names[loadings > 1e-6].tolist()} are collinear"
        return f"{cause}, so the covariance is singular. Drop a column, add rows, or hold cov fixed"

    def mean_log_likelihood(self, summary: Scatter) -> Any:
        whitener, peak = self._factored()
        return peak - 0.5 * ((whitener @ self._about_mean(summary)) * whitener).sum(axis=(-2, -1))

    def compiled_losses(self, summary: Scatter) -> list[Term]:
        whitener = self._factored()[0]
        shift = whitener @ ((summary.centre - self.mean) + summary.offset)
        return term(
            Loss.GAUSSIAN,
            self.count_parameters(("mean", "cov")),
            shift,
            whitener @ summary.cov @ whitener.T,
        )

    def step_unit(self, name: str) -> Any:
        return cholesky(self.cov)

    def _unit_stderr(self, summary: Any, free: tuple[str, ...]) -> Values | None:
        if isinstance(summary, Expected):
            return None
        sd = np.sqrt(self._var())
        if self.graph is None:
            return {"mean": sd, "cov": np.hypot(outer(sd), self.cov)}
        if self.cov.shape[-1] > 60:
            return {"mean": sd}
        variances = np.diagonal(
            self._scatter_covariance(correlation_of(self.cov)), axis1=-2, axis2=-1
        )
        return {"mean": sd, "cov": np.sqrt(variances).reshape(self.cov.shape) * outer(sd)}

    def estimate_dependence(self, summary: Any, free: tuple[str, ...]) -> Any:
        if isinstance(summary, Expected):
            return summary.covariance
        correlation = correlation_of(self.cov)
        blocks = [correlation] if "mean" in free else []
        if "cov" in free:
            blocks.append(self._scatter_covariance(correlation))
        return block_diagonal(blocks)

    # Natural parameters

    @property
    def natural_size(self) -> int | None:
        return (
            None
            if self.row_spec.width is None
            else self.row_spec.width * (self.row_spec.width + 3) // 2
        )

    def _statistic(self, x: Any) -> np.ndarray:
        i, j = np.triu_indices(x.shape[-1])
        return np.concatenate([x, x[..., i] * x[..., j]], axis=-1)

    def _log_base(self, x: Any) -> Any:
        return -x.shape[-1] * LOG_ROOT_TWO_PI

    def _natural(self) -> np.ndarray:
        precision, shift = self.canonical
        return _packed(shift, -precision / (1 + np.eye(shift.shape[-1])))

    def values_from_natural(self, eta: np.ndarray) -> Values:
        return self._from_canonical(*_canonical(eta))

    def unchecked_in_domain(self, eta: np.ndarray) -> Any:
        return type(self).cov.contains(_canonical(eta)[0])

    def unchecked_log_partition(self, eta: np.ndarray) -> Any:
        precision, shift = _canonical(eta)
        whitener, half_log_det = _whitener(precision)
        return 0.5 * (_apply(whitener, shift) ** 2).sum(axis=-1) - half_log_det

    def _moments(self) -> np.ndarray:
        return _packed(self.mean, self.cov + outer(self.mean))

    def values_from_moments(self, mu: np.ndarray) -> Values:
        mean, second = _unpacked(mu)
        return {"mean": mean, "cov": second - outer(mean)}

    def _fisher(self) -> np.ndarray:
        # T is a linear map of z = x - mean, plus the products z_i z_j, uncorrelated with z.
        d = self.cov.shape[-1]
        i, j = np.triu_indices(d)
        identity = np.eye(d)
        products = self.mean[..., i, None] * identity[j] + self.mean[..., j, None] * identity[i]
        linear = np.concatenate(
            [np.broadcast_to(identity, (*products.shape[:-2], d, d)), products], -2
        )
        fisher = linear @ self.cov @ linear.swapaxes(-1, -2)
        fisher[..., d:, d:] += _pair_covariance(self.cov, i, j)
        return fisher

    def _entropy(self) -> Any:
        return self.cov.shape[-1] / 2 - self._factored()[1]

    def _kl(self, other: MultivariateNormal) -> Any:
        expected = Scatter(np.ones(3), self.mean, np.zeros(1), self.cov)
        return -self._entropy() - other.mean_log_likelihood(expected)
