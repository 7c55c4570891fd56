"""A family whose mean is a function of other columns."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from expfam.core.domains import Real, RealVector, correlation_of
from expfam.core.model import Values, listed
from expfam.core.reading import Reader
from expfam.core.request import METHODS, Request
from expfam.core.stats import Fault, Stats
from expfam.data.axes import Axes
from expfam.data.blas import blas_for
from expfam.data.block import Block
from expfam.data.columns import Data, FrameData
from expfam.data.indexed import is_pandas
from expfam.data.pointwise import map_rows
from expfam.errors import DataError
from expfam.families.base import Family
from expfam.families.natural import block_diagonal
from expfam.regression.expansion import BASE, MISFIT, MOVED, OFFSET, WRONG_WAY, Expansion
from expfam.regression.responses import RESPONSES, NormalResponse, Response
from expfam.regression.scoring import Scoring
from expfam.results.fit import Fit
from expfam.solvers.newton import Newton
from expfam.summaries.scatter import Scatter
from expfam.summaries.totals import Totals


class Regression(Family):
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
    _structure = ("family", "target", "on", "link", "offset")
    _event_ndim = 1
    _stacks = False
    _cells = 2**18

    def __init__(
        self, family: Family, target: Hashable, on: Sequence[Hashable], link: str | None = None, *,
        offset: Hashable = None, intercept: Any = None, coef: Any = None,
    ) -> None:  # fmt: skip
        kind = RESPONSES.get(type(family))
        if kind is None:
            raise TypeError(
                f"Regression takes {listed(f.__name__ for f in RESPONSES)}, not {family!r}"
            )
        if set_by_link := [
            n for n in family._domains if n not in (*family._free(), kind.dispersion)
        ]:
            raise ValueError(f"The columns set the family's {listed(set_by_link)}: leave it out")
        link = kind.links[0] if link is None else link
        if link not in kind.links:
            raise ValueError(f"The links of {type(family).__name__} are {kind.links}, not {link!r}")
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
        domains = {name: domain for name, domain in self._domains.items() if on or name != "coef"}
        response = kind(family.unset(), link)
        vars(self).update(
            _domains=domains | {name: family._domains[name] for name in own},
            _columns=tuple(dict.fromkeys([*on, target, *([] if offset is None else [offset])])),
            _response=response, _measure=f"{family._measure} of {target!r} given other columns",
            _is_local=kind is not NormalResponse or link != "identity",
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
        if name is None or self._dispersion is None or self._batch_shape:
            return shown
        family = repr(self.family._with({name: self._dispersion}))
        return shown[: shown.rindex(f", {name}=")].replace(repr(self.family), family, 1) + ")"

    def _blas(self) -> AbstractContextManager[None]:
        return blas_for(len(self.on))

    def _axis_labels(self, name: str) -> tuple[Hashable, ...]:
        return self.on

    @property
    def _dispersion(self) -> Any:
        name = self._response.dispersion
        return name and getattr(self, name)

    def _coefficients(self) -> np.ndarray:
        """The intercept and then `coef`, with NaN for what is free."""
        both = np.full((*self._batch_shape, 1 + len(self.on)), np.nan)
        if self.intercept is not None:
            both[..., 0] = self.intercept
        if self.coef is not None:
            both[..., 1:] = self.coef
        return both

    # Data

    def _aligned(self, data: Data) -> Data:
        if not isinstance(data, FrameData):
            raise DataError("Regression needs a data frame, or a dict of columns")
        assert self._columns is not None
        return data.select(
            [c for c in self._columns if c != self.target or c in data.names] or data.names[:1]
        )

    def _checked_width(self, data: Data) -> int:
        assert isinstance(data, FrameData) and self._columns is not None
        return data.select(self._columns).shape[1]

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
        bad = ~(self.family._support.contains(y) | np.isnan(y))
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
        for name, value in member._values().items():
            if not np.all(inside := member._domains[name].contains(value)):
                raise DataError(
                    f"Row {np.argmin(inside)} has a missing column, or a mean out of range"
                )
        if not is_pandas(data):
            return member
        return member._labelled_as(None, Axes.of_labels(data.index.to_numpy()))

    def _dispersion_in(self, data: Any, by: Any) -> Any:
        if not np.ndim(self._dispersion):
            return self._dispersion
        return map_rows(lambda model, _: model._dispersion, self, data, by, None, 1)

    def sample(
        self, data: Any, *, by: Any = None, rng: Any = None, workers: int | None = None
    ) -> Any:
        """A draw of the target for each row of the data."""
        return self.given(data, by=by).sample(1, rng=rng, workers=workers)[0]

    def _sample(self, rng: np.random.Generator, size: tuple[int, ...]) -> Any:
        raise TypeError("A Regression draws only its target, given data: use sample(data)")

    def _logpdf_rows(self, data: Data) -> Any:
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

    def _statistic_name(self) -> str:
        return (
            f"Regression({self.family!r}, {self.target!r}, {self.on}, {self.link}, {self.offset!r})"
        )

    def _linear_twin(self) -> Regression:
        """The same rows, summarised as for least squares."""
        return self._replace(_response=NormalResponse(None, "identity"), _is_local=False)

    def _fit(self, data: Any, request: Request, **options: Any) -> Fit:
        if request.method in METHODS[1:] or options.get("axis") is not None:
            raise ValueError("Regression takes neither method= nor axis=. Group its rows with by=.")
        if options.get("by") is not None and not isinstance(request.solver, Newton | None):
            raise ValueError("A Regression with by= is fitted by Newton() only")
        if isinstance(data, Stats):
            return super()._fit(data, request, **options)
        reader = Reader(self, data, **options)
        if reader.repeatable:
            return self._fit_rows(reader, request)
        if self._is_local or request.solver is not None:
            reader.require_passes("This regression")
        return super()._fit_rows(reader, request)

    @np.errstate(all="ignore")
    def _fit_rows(self, reader: Any, request: Request) -> Fit:
        with self._blas():
            return Scoring(self, reader, request).run()

    def _expansion_point(self, block: Block) -> tuple[np.ndarray, Any]:
        """The coefficients of each of the block's groups, and the step that led to them."""
        size = block.n_groups, 1 + len(self.on)
        if self._expanding is None:
            return np.broadcast_to(self._coefficients() if self._is_local else 0.0, size), None
        groups, at, step = self._expanding
        places = None if groups is None else groups.find(block.groups)
        return at[places], None if step is None else step[places]

    @np.errstate(all="ignore")
    def _summarise(self, block: Block) -> Expansion:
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
        if self._is_local:
            weight = np.maximum(weight, 1e-100 * np.abs(score))
        table[-1] = score / weight
        usable = ~(missing | bad)
        weights = None if usable.all() and block.weights is None else usable * 1.0
        if block.weights is not None:
            weights = weights * block.weights
        sums = block.weighing(weights).sums(terms.T)
        if self._is_local:
            weights = weight if weights is None else np.where(weights > 0, weight * weights, 0)
        working = Scatter.of(block.weighing(weights).holding_numbers(table.T))
        return Expansion(Totals(block.tally(missing, bad), sums), working, np.array(at))

    def _first_fault(self, block: Block) -> Fault | None:
        row = int(block.counted(self._sorted_rows(*self._table(block.data))[1]).argmax())
        values = dict(
            zip(
                block.data.names or (),
                block.data.box((slice(row, row + 1),)).floats()[0],
                strict=True,
            )
        )
        column = next((name for name, value in values.items() if np.isinf(value)), self.target)
        rule = self.family._rule if column == self.target else "finite numbers"
        return Fault(block.position(row), float(values[column]), f"Regression needs {rule}", column)

    def _completed(self, coefficients: np.ndarray, misfit: Any, n: Any, request: Request) -> Values:
        values = {"intercept": coefficients[..., 0], "coef": coefficients[..., 1:]}
        if (name := self._response.dispersion) in request.free:
            values[name] = self._response.estimate(misfit, n, request)
        return {name: values[name] for name in request.free}

    def _estimate(self, summary: Expansion, request: Request) -> Values:
        """One Newton step, which is all the way for a linear model."""
        held = np.broadcast_to(self._coefficients(), summary.at.shape)
        found = (
            summary.at + summary.step(held, "intercept" in request.free, "coef" in request.free)[0]
        )
        if self._is_local:
            return self._completed(found, summary.mean(MISFIT), summary.n, request)
        misfit = summary.misfit(found, True)
        resolved = misfit > 1e-14 * summary.working.cov[..., -1, -1]
        return self._completed(found, np.where(resolved, misfit, np.nan), summary.n, request)

    def _runaways(self, following: Regression) -> list[str]:
        before, after = (np.abs(each._coefficients()).max(axis=-1) for each in (self, following))
        grows = self._is_local and np.any((before > 5) & (after > 1.001 * before))
        return ["coef" if self.on else "intercept"] if grows else []

    def _why_no_mle(self, summary: Expansion, request: Request) -> str:
        matrix = summary.normal_matrix("intercept" in request.free)
        names = np.array(self.on, object)
        if (
            "coef" not in request.free
            or np.isfinite(summary.whitener("intercept" in request.free, True)).all()
        ):
            return "the columns predict the target exactly. Hold the dispersion fixed"
        if (constant := np.diag(matrix) <= 0).any():
            return f"the columns {names[constant].tolist()} are constant. Drop them"
        loadings = np.abs(np.linalg.eigh(correlation_of(matrix))[1][:, 0])
        return f"the columns {names[loadings > 1e-6].tolist()} are collinear. Drop one, or add rows"

    def _no_dispersion(self, summary: Expansion, request: Request) -> str:
        cause = (
            self._why_no_mle(summary, request) if summary.n > request.ddof else "ddof is too large"
        )
        return f"Regression has no estimate of {self._response.dispersion}: {cause}."

    def _mean_logpdf(self, summary: Expansion) -> Any:
        misfit = summary.misfit(self._coefficients(), not self._is_local)
        return self._log_density(summary.mean(BASE), misfit)

    def _whitener(self, summary: Expansion, free: tuple[str, ...]) -> np.ndarray:
        moves = "intercept" in free, "coef" in free
        rows = np.repeat(moves, [1, len(self.on)])
        scale = np.sqrt(self._response.precision(self._dispersion) * summary.curvature)
        blocks = [summary.whitener(*moves)[..., rows, :] / np.asarray(scale)[..., None, None]]
        return block_diagonal(blocks + [np.eye(1)] * (self._response.dispersion in free))

    def _covariances(self, summary: Expansion, free: tuple[str, ...]) -> Any:
        root = self._whitener(summary, free)
        if self._response.dispersion in free:
            root[..., -1, -1] = np.sqrt(self._response.unit_variance(self._dispersion))
        return root @ root.swapaxes(-1, -2) / np.asarray(summary.n)[..., None, None]

    _dependence = _covariances
