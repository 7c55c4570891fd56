"""An exponential family from its statistic, its support and its base measure."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from expfam.core.domains import RealVector
from expfam.core.history import Recorded
from expfam.core.model import Values
from expfam.core.natural import ExponentialFamily
from expfam.core.request import Request
from expfam.core.univariate import Univariate
from expfam.custom.cumulative import Cumulative
from expfam.custom.matching import (
    UNREACHABLE,
    Region,
    independent_part,
    match,
    match_moments,
    whitening,
)
from expfam.custom.quadrature import Form, Grid, Normalised, normalise
from expfam.custom.supports import Interval, Points
from expfam.data.block import Block
from expfam.data.columns import Data
from expfam.data.labels import distinct
from expfam.data.support import REAL
from expfam.errors import NoMLEError, RedundancyWarning, warn
from expfam.summaries.base import collapsing
from expfam.summaries.extremes import Extremes
from expfam.summaries.gaps import Gap, Gaps
from expfam.summaries.joint import Joint


@lru_cache(maxsize=8)
@np.errstate(all="ignore")
def _grid(form: Form, around: tuple[float, float]) -> Grid:
    return Grid.around(form, *around)


@lru_cache(maxsize=32)
def _member(form: Form, around: tuple[float, float], eta: tuple[float, ...]) -> Normalised | None:
    member = normalise(_grid(form, around), np.array(eta)) if np.isfinite(eta).all() else None
    return member and member.checked()


class Custom(Univariate, ExponentialFamily):
    """p(x) = h(x) exp(natural·T(x) − A(natural)) on a support.

    `statistic` is T: from an array of shape (n,) it gives shape (n, p), or (n,). `support` is an
    `Interval`, `Integers`, or a list of points. `log_base` is log h, and 0 by default.
    """

    natural = RealVector()
    _form: Form
    _around: tuple[float, float]  # where the grid is finest to begin with
    _span: np.ndarray
    _name: str
    _stacks = False
    _cells = 2**16
    _reads_in_place = False
    _no_mle = UNREACHABLE

    def __init__(
        self, statistic: Callable[[np.ndarray], Any], support: Any,
        log_base: Callable[[np.ndarray], Any] | None = None, *, natural: Any = None,
    ) -> None:  # fmt: skip
        support = support if isinstance(support, Interval) else Points(support)
        form = Form(statistic, support, log_base)
        grid = _grid(form, support.typical())
        with np.errstate(all="ignore"):
            span = independent_part(grid, *support.typical())
            # Two families are the same where they agree on the grid, in any process.
            values = np.arcsinh(np.append(grid.t, grid.base)[::7]).round(6) + 0.0
            digest = hashlib.sha256(np.nan_to_num(values).tobytes()).hexdigest()[:12]
        vars(self).update(
            _form=form, _around=support.typical(), _span=span, _natural_size=len(span),
            _support=support.limits, _name=f"Custom({digest}, {support!r})",
            _measure="density" if type(support) is Interval else "mass",
        )  # fmt: skip
        super().__init__(natural=None if natural is None else np.atleast_1d(natural))

    def _check_together(self) -> None:
        if not np.all(self.in_domain(self.natural)):
            raise ValueError(f"natural = {self.natural} is outside the domain: the total diverges")

    @property
    def support(self) -> Any:
        """The values that x can take."""
        support = self._form.support
        return support.values.copy() if isinstance(support, Points) else support

    def _identity(self) -> tuple[Any, ...]:
        return self._form, super()._identity()

    def _statistic_name(self) -> str:
        return self._name

    def _axis_labels(self, name: str) -> None:
        return None

    def _count_parameters(self, free: tuple[str, ...]) -> int:
        return self._span.shape[1] * len(free)

    def _unit(self, name: str) -> Any:
        member = _member(self._form, self._around, tuple(self.natural))
        assert member is not None
        basis = whitening(member.weighed.t, member.weighed.mass, self._span)[0]
        redundant = np.linalg.svd(self._span)[0][:, self._span.shape[1] :]
        return np.column_stack([basis, redundant])

    # Members

    def _each(
        self, function: Callable[[Normalised], Any], eta: Any = None, absent: Any = np.nan
    ) -> Any:
        """function(member) for each η of a batch, worked out once for each distinct one."""
        eta = self.natural if eta is None else eta
        rows, codes = _distinct_rows(eta)
        members = (_member(self._form, self._around, tuple(row)) for row in rows)
        found = [absent if member is None else function(member) for member in members]
        return np.array(np.broadcast_arrays(*found))[codes]

    def _by_member(self, function: Callable[[Cumulative, np.ndarray], Any], values: Any) -> Any:
        rows, codes = _distinct_rows(self.natural)
        values, codes = np.broadcast_arrays(values, codes)
        out = np.full(values.shape, np.nan)
        for code, row in enumerate(rows):
            if member := _member(self._form, self._around, tuple(row)):
                out[codes == code] = function(Cumulative(member), values[codes == code])
        return out

    def _exponent(self, t: Any, extra: Any = 0) -> Any:
        """η·T − A, about a typical T so that little cancels."""
        blank = np.full(self._natural_size + 1, np.nan)
        both = self._each(lambda m: np.append(m.reference, m.weighed.log_total), absent=blank)
        return (((t - both[..., :-1]) + extra) * self.natural).sum(axis=-1) - both[..., -1]

    # Distribution

    def _at(self, x: Any) -> tuple[Any, Any, Any]:
        """T, log h, and whether x is in the support. The user's functions see only such x."""
        support = self._form.support
        inside = support.contains(x)
        if not np.all(inside):
            grid = _grid(self._form, support.typical())
            x = np.where(inside, x, grid.x[len(grid.x) // 2, 0])
        t, base = self._form.at(x)
        return t, base, inside & (base > -np.inf)

    @property
    def _rule(self) -> str:
        return f"{self._support.text}, at which the statistic and log_base are finite"

    def _screen(self, data: Data) -> tuple[Any, Any, Any]:
        x = data.floats()
        return x, self._at(x)[2], np.isnan(x)

    def _logpdf(self, x: Any) -> Any:
        t, base, inside = self._at(x)
        return np.where(inside, base + self._exponent(t), np.where(np.isnan(x), 0.0, -np.inf))

    def _logpdf_rows(self, data: Data) -> Any:
        return self._logpdf(data.floats())

    def _cdf(self, x: Any) -> Any:
        return self._by_member(lambda member, x: member.tail(x, upper=False), x)

    def _sf(self, x: Any) -> Any:
        return self._by_member(lambda member, x: member.tail(x, upper=True), x)

    def _ppf(self, q: Any) -> Any:
        return self._by_member(Cumulative.quantile, q)

    def _sample(self, rng: np.random.Generator, size: tuple[int, ...]) -> Any:
        x = self._ppf(np.maximum(rng.random(size), 2.0**-54))
        return x.astype(np.int64) if self._support.whole and np.all(np.abs(x) < 2**62) else x

    def _mean(self) -> Any:
        return self._each(lambda member: _moment_of_x(member, 1, 0))

    def _var(self) -> Any:
        return self._each(lambda member: _moment_of_x(member, 2, _moment_of_x(member, 1, 0)))

    def _scipy(self) -> tuple[str, Values]:
        raise TypeError("SciPy has no counterpart of a Custom family")

    # Fitting

    def _summarise(self, block: Block) -> Joint:
        return collapsing(self._summarise_rows, block)

    def _summarise_rows(self, block: Block) -> Joint:
        x = block.data.floats()
        t, base, inside = self._at(x)
        columns = np.vstack([x, base, t.T])
        if not inside.all():
            columns = np.where(inside, columns, np.where(np.isnan(x), np.nan, np.inf))
        extremes = Extremes.of(block.holding_numbers(columns[0]), REAL)
        return Joint([extremes, Gaps.of_columns(Gap.SQUARE, block, REAL, columns)])

    def _region(self, summary: Joint) -> Region:
        extremes, means = summary.parts
        support, centre = self._form.support, float(means.centre[0])
        if type(support) is Interval and not support.low < centre < support.high:
            raise NoMLEError(UNREACHABLE)
        scale = max(float(means.gap[0]), 0.5 * support.whole) or abs(centre) / 8 or 1.0
        return Region(centre, scale, float(extremes.least), float(extremes.greatest))

    def _adopt(self, summary: Joint) -> tuple[Custom, Joint]:
        if self.natural is not None or np.ndim(summary.n) or not summary.parts[1].gap[0] > 0:
            return self, summary
        around = self._region(summary)[:2]
        span = independent_part(_grid(self._form, around), *around)
        return self._replace(_around=around, _span=max(span, self._span, key=np.size)), summary

    def _estimate(self, summary: Joint, request: Request) -> Values:
        if request.method == "moments":
            raise ValueError("Custom is fitted by maximum likelihood, which matches the mean of T")
        if request.max_steps and request.start is None and self._span.shape[1] < len(self._span):
            warn(
                f"The statistic is redundant: its {len(self._span)} columns hold only "
                f"{self._span.shape[1]} independent ones. The distribution is unique, but "
                "`natural` is one of many, and has no standard errors.",
                RedundancyWarning,
            )
        return request.group_by_group(
            self, summary, {"natural": np.zeros(len(self._span))}, Custom._match
        )

    def _match(self, summary: Joint, request: Request) -> Values:
        means, start = summary.parts[1], request.start and request.start.natural
        try:
            found = match(
                self._form, means.centre[2:], means.offset[2:], self._region(summary), start
            )
        except NoMLEError as error:
            raise NoMLEError(f"Custom has no maximum-likelihood estimate: {error}.") from None
        request.report(len(found.trace) - 1, "converged")
        request.history = Recorded(
            summary.n * (means.centre[1] - found.trace), {"natural": found.path}
        )
        return {"natural": found.member.eta if request.max_steps else found.path[0]}

    def _mean_logpdf(self, summary: Joint) -> Any:
        means = summary.parts[1]
        return means.centre[..., 1] + self._exponent(means.centre[..., 2:], means.offset[..., 2:])

    def _covariance(self, summary: Joint, free: tuple[str, ...]) -> Any:
        if self._span.shape[1] < len(self._span):
            return None
        basis = self._unit("natural")
        return basis @ basis.T / summary.n

    # Natural parameters

    def _statistic(self, x: Any) -> np.ndarray:
        return self._at(x)[0]

    def _log_base(self, x: Any) -> Any:
        return self._at(x)[1]

    def _natural(self) -> np.ndarray:
        return self.natural

    def _from_natural(self, eta: np.ndarray) -> Values:
        return {"natural": eta}

    def _in_domain(self, eta: np.ndarray) -> Any:
        return self._each(lambda member: True, eta, False)

    def _log_partition(self, eta: np.ndarray) -> Any:
        return self._each(lambda member: member.log_partition, eta)

    def _moments(self) -> np.ndarray:
        blank = np.full(self._natural_size, np.nan)
        return self._each(lambda m: m.reference + m.weighed.moments()[0], absent=blank)

    def _from_moments(self, mu: np.ndarray) -> Values:
        rows, codes = _distinct_rows(mu)
        found = []
        for row in rows:
            try:
                if not (np.abs(row) < 1e150).all():
                    raise NoMLEError("they are not finite, or too large to square")
                member = match_moments(self._form, row)
            except NoMLEError as error:
                raise NoMLEError(f"No Custom has the moments {row}: {error}.") from None
            found.append(member.eta)
        return {"natural": np.array(found)[codes]}

    def _fisher(self) -> np.ndarray:
        blank = np.full((self._natural_size,) * 2, np.nan)
        return self._each(lambda member: member.weighed.moments()[1], absent=blank)

    def _entropy(self) -> Any:
        def mean_base(member: Normalised) -> float:
            mass = member.node_mass
            return float(mass[mass > 0] @ member.grid.base[mass > 0])

        return -self._exponent(self._moments()) - self._each(mean_base)

    def _kl(self, other: Custom) -> Any:
        moments = self._moments()
        return self._exponent(moments) - other._exponent(moments)


def _distinct_rows(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    size = vectors.shape[-1]
    rows, codes = distinct(np.ascontiguousarray(vectors).view(f"S{8 * size}").reshape(-1))
    return rows.view(np.float64).reshape(-1, size), codes.reshape(vectors.shape[:-1])


def _moment_of_x(member: Normalised, power: int, about: float) -> float:
    endless = [
        tail.side**power * np.inf
        for tail in member.grid.tails
        if tail.endless and tail.rise @ member.eta + tail.base_rise + power > -1e-9
    ]
    if endless:
        return float(sum(endless))
    ends = np.array([tail.x for tail in member.grid.tails])
    mass, x = np.append(member.node_mass, member.tail_mass()), np.append(member.grid.x, ends)
    return float(mass[mass > 0] @ (x[mass > 0] - about) ** power)
