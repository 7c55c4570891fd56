"""A family whose mean is a function of other columns."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from expfam._types import Values
from expfam.core.domains import Real, RealVector, correlation_of
from expfam.core.options import METHODS, Options, Solution
from expfam.core.parameters import listed
from expfam.core.stats import Fault, Stats
from expfam.data.axes import Axes
from expfam.data.blas import blas_for
from expfam.data.block import Block
from expfam.data.columns import Data, FrameData
from expfam.data.indexed import is_pandas
from expfam.data.pointwise import map_rows
from expfam.data.row_spec import RowSpec
from expfam.errors import DataError
from expfam.families.base import BaseFamily
from expfam.families.matrices import block_diagonal
from expfam.regression.expansion import BASE, MISFIT, MOVED, OFFSET, WRONG_WAY, Expansion
from expfam.regression.responses import RESPONSES, NormalResponse, Response
from expfam.regression.scoring import Scoring
from expfam.results.fit import Fit
from expfam.solvers.newton import Newton
from expfam.summaries.scatter import Scatter
from expfam.summaries.totals import Totals


@dataclass(frozen=True, kw_only=True)
class RegressionRows(RowSpec):
    n_inputs: int

    def blas_limit(self) -> AbstractContextManager[None]:
        return blas_for(self.n_inputs)

    def aligned(self, data: Data) -> Data:
        if not isinstance(data, FrameData):
            raise DataError("Regression needs a data frame, or a dict of columns")
        assert self.columns is not None
        return data.select(
            [c for c in self.columns if c != self.target or c in data.names] or data.names[:1]
        )


class Regression(BaseFamily):
    """`target` has this family, with link(mean) = intercept + coef·(the columns `on`) + offset.

    `offset` names a column. A Normal's `sd` and a Gamma's `shape` are parameters too, and are held
    fixed by giving them to the family. A row that lacks any of its columns is left out.
    """

    intercept = Real()
    coef = RealVector()
    family: Any
    target: Hashable
    on: tuple[Hashable, ...]
    link: str
    offset: Hashable
    _response: Response
    _expanding: Any = None  # the groups, their coefficients, and the step that led there
    _observed = False  # whether to take the observed curvature where it is always positive
    structure_names = ("family", "target", "on", "link", "offset")

    def __init__(
        self, family: BaseFamily, target: Hashable, on: Sequence[Hashable], link: str | None = None, *,
        offset: Hashable = None, intercept: Any = None, coef: Any = None,
    ) -> None:  # fmt: skip
        kind = RESPONSES.get(type(family))
        if kind is None:
            raise TypeError(
                f"Regression takes {listed(f.__name__ for f in RESPONSES)}, not {family!r}"
            )
        if set_by_link := [
            n for n in family.domains if n not in (*family.free_parameters(), kind.dispersion)
        ]:
            raise ValueError(f"The columns set the family's {listed(set_by_link)}: leave it out")
        link = kind.links[0] if link is None else link
        if link not in kind.links:
            raise ValueError(f"The links of {family.model_name} are {kind.links}, not {link!r}")
        on = (on,) if isinstance(on, str | int) else tuple(on)
        if not isinstance(offset, Hashable) or not isinstance(target, Hashable):
            raise TypeError("target and offset must be the names of columns")
        if target in (*on, offset) or len(set(on)) < len(on):
            raise ValueError(
                f"The target and the columns must be distinct, not {target!r} and {on}"
            )
        if hasattr(coef, "keys"):
            if set(coef.keys()) != set(on):
                raise ValueError(f"coef has the keys {list(coef.keys())}, but the columns are {on}")
            coef = [coef[column] for column in on]
        own = {} if kind.dispersion is None else {kind.dispersion: getattr(family, kind.dispersion)}
        domains = {name: domain for name, domain in self.domains.items() if on or name != "coef"}
        response = kind(family.unset(), link)
        vars(self).update(
            domains=domains | {name: family.domains[name] for name in own},
            column_names=tuple(dict.fromkeys([*on, target, *([] if offset is None else [offset])])),
            _response=response, _measure=f"{family.row_spec.measure} of {target!r} given other columns",
            _linear=kind is NormalResponse and link == "identity",
            _takes_ddof=kind is NormalResponse,
        )  # fmt: skip
        super().__init__(
            family=family.unset(), target=target, on=on, link=link, offset=offset,
            intercept=intercept, coef=coef if on else np.empty(0), **own,
        )  # fmt: skip

    def _check_together(self) -> None:
        super()._check_together()
        if self.coef is not None and self.coef.shape[-1] != len(self.on):
            raise ValueError(f"coef has {self.coef.shape[-1]} entries for {len(self.on)} columns")

    def __repr__(self) -> str:
        name, shown = self._response.dispersion, super().__repr__()
        if name is None or self._dispersion is None or self.batch_shape:
            return shown
        family = repr(self.family.with_values({name: self._dispersion}))
        return shown[: shown.rindex(f", {name}=")].replace(repr(self.family), family, 1) + ")"

    @cached_property
    def row_spec(self) -> RowSpec:
        return RegressionRows(
            ndim=1,
            columns=self.column_names,
            target=self.target,
            measure=self._measure,
            block_cells=2**18,
            n_inputs=len(self.on),
        )

    def as_sufficient(self) -> Any:
        return self if self._linear else None

    def special_options(self) -> frozenset[str]:
        return frozenset({"ddof"} if self._takes_ddof else ())

    def stack_key(self) -> None:
        return None

    def _has_columns(self) -> bool:
        return True

    def parameter_labels(self, name: str) -> tuple[Hashable, ...]:
        return self.on

    @property
    def _dispersion(self) -> Any:
        name = self._response.dispersion
        return name and getattr(self, name)

    def _coefficients(self) -> np.ndarray:
        """The intercept and then `coef`, with NaN for what is free."""
        both = np.full((*self.batch_shape, 1 + len(self.on)), np.nan)
        if self.intercept is not None:
            both[..., 0] = self.intercept
        if self.coef is not None:
            both[..., 1:] = self.coef
        return both

    # Data

    def checked_width(self, data: Data) -> int:
        assert isinstance(data, FrameData) and self.column_names is not None
        return data.select(self.column_names).shape[1]

    def _table(self, data: Any, with_target: bool = True) -> tuple[np.ndarray, Any]:
        """A row for each of the columns and then the target; and the offset."""
        names = [*self.on, *[self.target] * with_target]
        table = data.select(names).numbers().T if names else np.empty((0, data.shape[0]))
        return table, 0.0 if self.offset is None else data.select([self.offset]).numbers()[:, 0]

    @staticmethod
    def _predictor(coefficients: np.ndarray, columns: np.ndarray) -> Any:
        spelling = "j,jn->n" if coefficients.ndim == 1 else "...j,j...->..."
        return coefficients[..., 0] + np.einsum(spelling, coefficients[..., 1:], columns)

    def _sorted_rows(self, table: np.ndarray, offset: Any) -> tuple[Any, Any]:
        """Which rows are missing, and which are bad."""
        y = table[-1]
        bad = ~(self.family.limits.contains(y) | np.isnan(y))
        total = table.sum(axis=0) + offset
        if np.isfinite(total).all():
            return np.zeros(len(y), bool), bad
        bad |= np.isinf(table).any(axis=0) | np.isinf(offset)
        return np.isnan(total) & ~bad, bad

    # Distribution

    def predict(self, data: Any, *, by: Any = None, workers: int | None = None) -> Any:
        """The target's mean in each row, and NaN where a column is missing."""
        return self._evaluate("predict", Regression._predict_rows, data, by, None, workers)

    def _predict_rows(self, data: Data) -> Any:
        columns, offset = self._table(data, with_target=False)
        eta = self._predictor(self._coefficients(), columns) + offset
        return self._response.trials * self._response.link.mean(eta)

    def given(self, data: Any, *, by: Any = None) -> Any:
        """The target's distribution in each row, as one model with array parameters."""
        member = self._response.member(self.predict(data, by=by), self._dispersion_in(data, by))
        for name, value in member.parameter_values().items():
            if not np.all(inside := member.domains[name].contains(value)):
                raise DataError(
                    f"Row {np.argmin(inside)} has a missing column, or a mean out of range"
                )
        if not is_pandas(data):
            return member
        return member.labelled_as(None, Axes.of_labels(data.index.to_numpy()))

    def _dispersion_in(self, data: Any, by: Any) -> Any:
        if not np.ndim(self._dispersion):
            return self._dispersion
        return map_rows(lambda model, _: model._dispersion, self, data, by, None, 1)

    def sample(
        self, data: Any, *, by: Any = None, rng: Any = None, workers: int | None = None
    ) -> Any:
        """A draw of the target for each row of the data."""
        return self.given(data, by=by).sample(1, rng=rng, workers=workers)[0]

    def draw(self, rng: np.random.Generator, size: tuple[int, ...]) -> Any:
        raise TypeError("A Regression draws only its target, given data: use sample(data)")

    def logpdf_rows(self, data: Data) -> Any:
        (table, offset), response = self._table(data), self._response
        missing, bad = self._sorted_rows(table, offset)
        eta = self._predictor(self._coefficients(), table[:-1]) + offset
        value = self._log_density(response.base(table[-1]), response.terms(table[-1], eta)[0])
        return np.where(missing, 0.0, np.where(bad | np.isnan(value), -np.inf, value))

    def _log_density(self, base: Any, misfit: Any) -> Any:
        response, dispersion = self._response, self._dispersion
        return base + response.peak(dispersion) - response.precision(dispersion) * misfit

    def _mean(self) -> Any:
        raise AttributeError("A Regression's mean and variance depend on the row: use given(data)")

    _var = _mean

    # Fitting

    def statistic_name(self) -> str:
        return (
            f"Regression({self.family!r}, {self.target!r}, {self.on}, {self.link}, {self.offset!r})"
        )

    def _linear_twin(self) -> Regression:
        """The same rows, summarised as for least squares."""
        return self._replace(_response=NormalResponse(None, "identity"), _linear=True)

    def fit_data(self, data: Any, options: Options, **reading: Any) -> Fit:
        if options.method in METHODS[1:] or reading.get("axis") is not None:
            raise ValueError("Regression takes neither method= nor axis=. Group its rows with by=.")
        if reading.get("by") is not None and not isinstance(options.solver, Newton | None):
            raise ValueError("A Regression with by= is fitted by Newton() only")
        if isinstance(data, Stats):
            return super().fit_data(data, options, **reading)
        reader = self.open_rows(data, **reading)
        if reader.repeatable:
            return self.fit_rows(reader, options)
        if (self.as_sufficient() is None) or options.solver is not None:
            reader.require_passes("This regression")
        return super().fit_rows(reader, options)

    @np.errstate(all="ignore")
    def fit_rows(self, reader: Any, options: Options) -> Fit:
        with self.blas_limit():
            return Scoring(self, reader, options).run()

    def _expansion_point(self, block: Block) -> tuple[np.ndarray, Any]:
        """The coefficients of each of the block's groups, and the step that led to them."""
        size = block.n_groups, 1 + len(self.on)
        if self._expanding is None:
            return np.broadcast_to(
                self._coefficients() if (self.as_sufficient() is None) else 0.0, size
            ), None
        groups, at, step = self._expanding
        places = None if groups is None else groups.find(block.groups)
        return at[places], None if step is None else step[places]

    @np.errstate(all="ignore")
    def summarise(self, block: Block) -> Expansion:
        (table, offset), response = self._table(block.data), self._response
        missing, bad = self._sorted_rows(table, offset)
        at, step = self._expansion_point(block)
        rows = 0 if block.codes is None else block.codes
        columns, y = table[:-1], table[-1]
        eta = self._predictor(at[rows], columns) if at.any() else 0.0
        misfit, score, weight = response.terms(y, eta + offset + np.zeros(len(y)))
        terms = np.zeros((WRONG_WAY + 1, len(y)))
        terms[MISFIT], terms[BASE], terms[OFFSET] = misfit, response.base(y), offset
        if step is not None:
            moved = self._predictor(step[rows], columns)
            end = response.link.forward(y / response.trials)
            towards_end = ~np.isfinite(end) & ((moved > 0) == (end > 0))
            terms[MOVED], terms[WRONG_WAY] = moved**2, np.where(towards_end, 0, moved**2)
        if self._observed and response.has_own_curvature:
            weight = np.maximum(1 + score, 1e-8)
        if self.as_sufficient() is None:
            weight = np.maximum(weight, 1e-100 * np.abs(score))
        table[-1] = score / weight
        usable = ~(missing | bad)
        weights = None if usable.all() and block.weights is None else usable * 1.0
        if block.weights is not None:
            weights = weights * block.weights
        sums = block.weighing(weights).sums(terms.T)
        if self.as_sufficient() is None:
            weights = weight if weights is None else np.where(weights > 0, weight * weights, 0)
        working = Scatter.of(block.weighing(weights).holding_numbers(table.T))
        return Expansion(Totals(block.tally(missing, bad), sums), working, np.array(at))

    def first_fault(self, block: Block) -> Fault | None:
        row = int(block.counted(self._sorted_rows(*self._table(block.data))[1]).argmax())
        values = dict(
            zip(
                block.data.names or (),
                block.data.box((slice(row, row + 1),)).floats()[0],
                strict=True,
            )
        )
        column = next((name for name, value in values.items() if np.isinf(value)), self.target)
        rule = self.family.support_text if column == self.target else "finite numbers"
        return Fault(block.position(row), float(values[column]), f"Regression needs {rule}", column)

    def _completed(self, coefficients: np.ndarray, misfit: Any, n: Any, options: Options) -> Values:
        values = {"intercept": coefficients[..., 0], "coef": coefficients[..., 1:]}
        if (name := self._response.dispersion) in options.free:
            values[name] = self._response.estimate(misfit, n, options)
        return {name: values[name] for name in options.free}

    def estimate(self, summary: Expansion, options: Options) -> Values:
        """One Newton step, which is all the way for a linear model."""
        held = np.broadcast_to(self._coefficients(), summary.at.shape)
        found = (
            summary.at + summary.step(held, "intercept" in options.free, "coef" in options.free)[0]
        )
        if self.as_sufficient() is None:
            return Solution(self._completed(found, summary.mean(MISFIT), summary.n, options))
        misfit = summary.misfit(found, True)
        resolved = misfit > 1e-14 * summary.working.cov[..., -1, -1]
        return Solution(
            self._completed(found, np.where(resolved, misfit, np.nan), summary.n, options)
        )

    def diverging_parameters(self, following: Regression) -> list[str]:
        before, after = (np.abs(each._coefficients()).max(axis=-1) for each in (self, following))
        grows = (self.as_sufficient() is None) and np.any((before > 5) & (after > 1.001 * before))
        return ["coef" if self.on else "intercept"] if grows else []

    def why_no_mle(self, summary: Expansion, options: Options) -> str:
        matrix = summary.normal_matrix("intercept" in options.free)
        names = np.array(self.on, object)
        if (
            "coef" not in options.free
            or np.isfinite(summary.whitener("intercept" in options.free, True)).all()
        ):
            return "the columns predict the target exactly. Hold the dispersion fixed"
        if (constant := np.diag(matrix) <= 0).any():
            return f"the columns {names[constant].tolist()} are constant. Drop them"
        loadings = np.abs(np.linalg.eigh(correlation_of(matrix))[1][:, 0])
        return f"the columns {names[loadings > 1e-6].tolist()} are collinear. Drop one, or add rows"

    def _no_dispersion(self, summary: Expansion, options: Options) -> str:
        cause = (
            self.why_no_mle(summary, options) if summary.n > options.ddof else "ddof is too large"
        )
        return f"Regression has no estimate of {self._response.dispersion}: {cause}."

    def mean_log_likelihood(self, summary: Expansion) -> Any:
        misfit = summary.misfit(self._coefficients(), self.as_sufficient() is not None)
        return self._log_density(summary.mean(BASE), misfit)

    def chart_basis(self, summary: Expansion, free: tuple[str, ...]) -> np.ndarray:
        moves = "intercept" in free, "coef" in free
        rows = np.repeat(moves, [1, len(self.on)])
        scale = np.sqrt(self._response.precision(self._dispersion) * summary.curvature)
        blocks = [summary.whitener(*moves)[..., rows, :] / np.asarray(scale)[..., None, None]]
        return block_diagonal(blocks + [np.eye(1)] * (self._response.dispersion in free))

    def estimate_covariances(self, summary: Expansion, free: tuple[str, ...]) -> Any:
        root = self.chart_basis(summary, free)
        if self._response.dispersion in free:
            root[..., -1, -1] = np.sqrt(self._response.unit_variance(self._dispersion))
        return root @ root.swapaxes(-1, -2) / np.asarray(summary.n)[..., None, None]
