"""An exponential family from its statistic, its support and its base measure."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from expfam._types import Values
from expfam.core.domains import RealVector
from expfam.core.options import Options, Solution
from expfam.core.parameters import short
from expfam.core.protocols import solve_each_group
from expfam.data.block import Block
from expfam.data.columns import Data, as_data
from expfam.data.labels import distinct
from expfam.data.row_spec import RowSpec
from expfam.data.support import REAL
from expfam.errors import NoMLEError, RedundancyWarning, warn
from expfam.families.closed_form import ClosedFormFamily
from expfam.families.derived.custom.cumulative import quantile, tail_probability
from expfam.families.derived.custom.landmarks import Landmarked, find_landmarks, landmarks_of
from expfam.families.derived.custom.matching import (
    NAME_BREAKS,
    UNREACHABLE,
    Region,
    independent_part,
    match,
    match_moments,
    whitening,
)
from expfam.families.derived.custom.normalising import Normalised, member_at
from expfam.families.derived.custom.points import Points
from expfam.families.derived.custom.probing import constant_columns, hidden_features, unforeseen
from expfam.families.derived.custom.quadrature import Form, first_grid
from expfam.families.natural import SimpleExponentialFamily
from expfam.families.supports import Interval
from expfam.results.history import Recorded
from expfam.summaries.base import collapsing
from expfam.summaries.extremes import Extremes
from expfam.summaries.gaps import Gap, Gaps
from expfam.summaries.joint import Joint

MAX_BREAKS = 10_000


class UnseenColumn(ValueError):
    """A fault in a family's definition, and so no sign that η is outside its domain."""


class Custom(ClosedFormFamily, SimpleExponentialFamily):
    """p(x) = h(x) exp(natural·T(x) − A(natural)) on a support.

    Parameters
    ----------
    statistic : callable
        T. From an array of shape (n,) it gives shape (n, p), or (n,).
    support : Interval, Integers or list of numbers
        The values that x can take.
    log_base : callable, optional
        log h, which is 0 by default. It may be -inf.
    natural : array_like, optional
        η. If it is left out, `fit` estimates it.
    breaks : list of numbers, optional
        Points at which T or log h has a step, a kink or a spike. They are needed only for a
        feature that is too narrow or too remote to be found.

    Examples
    --------
    An exponential whose density is doubled on a window:

    >>> def statistic(x):
    ...     return np.column_stack([x, (1 < x) & (x < 2)])
    >>> model = ef.Custom(statistic, ef.Interval(0, np.inf), natural=[-1, np.log(2)], breaks=[1, 2])
    >>> round(float(model.cdf(2) - model.cdf(1)), 4)
    0.3773
    """

    natural = RealVector()
    _form: Form
    _around: tuple[float, float]  # where the grid is finest to begin with
    _span: np.ndarray
    _name: str
    no_mle_reason = UNREACHABLE

    def __init__(
        self, statistic: Callable[[np.ndarray], Any], support: Any,
        log_base: Callable[[np.ndarray], Any] | None = None, *, natural: Any = None,
        breaks: Sequence[float] | None = None,
    ) -> None:  # fmt: skip
        support = support if isinstance(support, Interval) else Points(support)
        form = Form(statistic, support, log_base)
        with np.errstate(all="ignore"):
            digest = _digest(form)
            if breaks is not None:
                form = form.with_breaks(_checked_breaks(breaks, support))
            span = independent_part(
                first_grid(form, form.rule.default_focus()), *form.rule.default_focus()
            )
        vars(self).update(
            _form=form, _around=form.rule.default_focus(), _span=span,
            limits=support.limits, _name=f"Custom({digest}, {support!r})",
            row_spec=RowSpec(measure="density" if form.rule.continuous else "mass", block_cells=2**16),
        )  # fmt: skip
        super().__init__(natural=None if natural is None else np.atleast_1d(natural))

    def _check_together(self) -> None:
        if not np.all(self.in_domain(self.natural)):
            raise ValueError(f"natural = {self.natural} is outside the domain: the total diverges")
        self._require_seen(self.natural)

    def _require_seen(self, eta: np.ndarray) -> None:
        """A column that η gives weight to, and that is 0 everywhere, hides a window."""

        def unseen(member: Normalised) -> np.ndarray:
            grid = member.grid
            has_gaps = grid.interpolated().any()
            return has_gaps & ~grid.t.any(axis=(0, 1)) & (np.abs(member.eta) > 1e-9)

        if not self._form.breaks and (columns := self._each(unseen, eta).nonzero()[-1]).size:
            raise UnseenColumn(
                f"Column {columns[0]} of the statistic is 0 wherever it was tried. {NAME_BREAKS}"
            )

    @property
    def support(self) -> Any:
        """The values that x can take."""
        support = self._form.support
        return support.values.copy() if isinstance(support, Points) else support

    def identity(self) -> tuple[Any, ...]:
        # Breaks help to work a distribution out, and are no part of it.
        form = self._form
        return form.statistic, form.support, form.log_base, super().identity()

    def statistic_name(self) -> str:
        return self._name

    def stack_key(self) -> None:
        return None

    def parameter_labels(self, name: str) -> None:
        return None

    def count_parameters(self, free: tuple[str, ...]) -> int:
        return self._span.shape[1] * len(free)

    def step_unit(self, name: str) -> Any:
        member = self._member(self.natural)
        assert member is not None
        basis = whitening(member.weighed.t, member.weighed.mass, self._span)[0]
        redundant = np.linalg.svd(self._span)[0][:, self._span.shape[1] :]
        return np.column_stack([basis, redundant])

    # Members

    def _member(self, eta: np.ndarray) -> Normalised | None:
        return member_at(self._form, self._around, tuple(eta))

    @np.errstate(all="ignore")
    def has_form_of(self, other: Custom) -> bool:
        """Whether T, log h and the support agree, at every node that either model relies on."""
        ours, theirs = self._form, other._form
        if ours.support != theirs.support or self.natural_size != other.natural_size:
            return False
        if (ours.statistic, ours.log_base) == (theirs.statistic, theirs.log_base):
            return True
        for model, form in ((self, theirs), (other, ours)):
            is_single = model.natural is not None and not model.batch_shape
            member = model._member(model.natural) if is_single else None
            grid = member.grid if member else first_grid(model._form, model._around)
            if not form.agrees(grid.x, grid.t, grid.base):
                return False
        return True

    def with_breaks_of(self, other: Custom) -> Custom:
        """This member, with what data have shown another model of the same form."""
        if not other._form.breaks:
            return self
        return self._replace(_form=self._form.with_breaks(np.array(other._form.breaks)))

    def _each(
        self, function: Callable[[Normalised], Any], eta: Any = None, absent: Any = np.nan
    ) -> Any:
        """function(member) for each η of a batch, worked out once for each distinct one."""
        eta = self.natural if eta is None else eta
        rows, codes = _distinct_rows(eta)
        members = map(self._member, rows)
        found = [absent if member is None else function(member) for member in members]
        return np.array(np.broadcast_arrays(*found))[codes]

    def _by_member(self, function: Callable[[Normalised, np.ndarray], Any], values: Any) -> Any:
        rows, codes = _distinct_rows(self.natural)
        values, codes = np.broadcast_arrays(values, codes)
        out = np.full(values.shape, np.nan)
        for code, row in enumerate(rows):
            if member := self._member(row):
                out[codes == code] = function(member, values[codes == code])
        return out

    def _exponent(self, t: Any, extra: Any = 0) -> Any:
        """η·T − A, about a typical T so that little cancels."""
        blank = np.full(self.natural_size + 1, np.nan)
        both = self._each(lambda m: np.append(m.reference, m.weighed.log_total), absent=blank)
        return (((t - both[..., :-1]) + extra) * self.natural).sum(axis=-1) - both[..., -1]

    # Distribution

    def _at(self, x: Any) -> tuple[Any, Any, Any]:
        """T, log h, and whether x is in the support. The user's functions see only such x."""
        support = self._form.support
        inside = support.contains(x)
        if not np.all(inside):
            grid = first_grid(self._form, self._form.rule.default_focus())
            x = np.where(inside, x, grid.x[len(grid.x) // 2, 0])
        t, base = self._form.at(x)
        return t, base, inside & (base > -np.inf)

    @property
    def support_text(self) -> str:
        return f"{self.limits.text}, at which the statistic and log_base are finite"

    def screen(self, data: Data) -> tuple[Any, Any, Any]:
        x = data.floats()
        return x, self._at(x)[2], np.isnan(x)

    def log_density(self, x: Any) -> Any:
        t, base, inside = self._at(x)
        return np.where(inside, base + self._exponent(t), np.where(np.isnan(x), 0.0, -np.inf))

    def logpdf_rows(self, data: Data) -> Any:
        return self.log_density(data.floats())

    def _cdf(self, x: Any) -> Any:
        return self._by_member(lambda member, x: tail_probability(member, x, side=-1), x)

    def _sf(self, x: Any) -> Any:
        return self._by_member(lambda member, x: tail_probability(member, x, side=1), x)

    def _ppf(self, q: Any) -> Any:
        return self._by_member(quantile, q)

    def draw(self, rng: np.random.Generator, size: tuple[int, ...]) -> Any:
        x = self._ppf(np.maximum(rng.random(size), 2.0**-54))
        return x.astype(np.int64) if self.limits.whole and np.all(np.abs(x) < 2**62) else x

    def _mean(self) -> Any:
        return self._each(lambda member: member.moment_of_x(1))

    def _var(self) -> Any:
        return self._each(lambda member: member.moment_of_x(2, about=member.moment_of_x(1)))

    def _scipy(self) -> tuple[str, Values]:
        raise TypeError("SciPy has no counterpart of a Custom family")

    # Fitting

    def summarise(self, block: Block) -> Joint:
        return collapsing(self._summarise_rows, block)

    def _summarise_rows(self, block: Block) -> Joint:
        x = block.data.floats()
        t, base, inside = self._at(x)
        columns = np.vstack([x, base, t.T])
        if not inside.all():
            columns = np.where(inside, columns, np.where(np.isnan(x), np.nan, np.inf))
        extremes = Extremes.of(block.holding_numbers(columns[0]), REAL)
        joint = Joint([extremes, Gaps.of_columns(Gap.SQUARE, block, REAL, columns)])
        counted = block.counted(inside)
        rows = columns if counted.all() else columns[:, counted]
        return Landmarked.of(joint, find_landmarks(self._form, rows))

    def _region(self, summary: Joint) -> Region:
        extremes, means = summary.parts
        support, centre = self._form.support, float(means.centre[0])
        if self._form.rule.continuous and not support.low < centre < support.high:
            raise NoMLEError(UNREACHABLE)
        scale = max(float(means.gap[0]), 0.5 * support.whole) or abs(centre) / 8 or 1.0
        return Region(centre, scale, float(extremes.least), float(extremes.greatest))

    def lacks_structure(self) -> bool:
        return self.natural is None and not isinstance(self._form.support, Points)

    @np.errstate(all="ignore")
    def adopt(self, summary: Joint) -> tuple[Custom, Joint]:
        """The model with its grid centred on the data, and cut where they show features of T."""
        if self.natural is not None:
            return self, summary
        around = self._around
        if not np.ndim(summary.n) and summary.parts[1].gap[0] > 0:
            around = self._region(summary)[:2]
        form = self._surveyed(summary, around)
        if (form, around) == (self._form, self._around):
            return self, summary
        span = max(independent_part(first_grid(form, around), *around), self._span, key=np.size)
        return self._replace(_form=form, _around=around, _span=span), summary

    def _surveyed(self, summary: Joint, around: tuple[float, float]) -> Form:
        """The form with a break in each feature that lies at a landmark, or among the data."""
        form, extremes = self._form, summary.parts[0]
        form = form.with_breaks(unforeseen(first_grid(form, around), landmarks_of(summary)[0]))
        grid = first_grid(form, around)
        among = (grid.high >= np.min(extremes.least)) & (grid.low <= np.max(extremes.greatest))
        if not constant_columns(grid).any() or not among.any():
            return form  # the search of the bulk finds the rest, and `_span` is already right
        return form.with_breaks(hidden_features(grid, among / among.sum()))

    @np.errstate(all="ignore")
    def contradiction(self, summary: Joint) -> tuple[Any, str] | None:
        rows = landmarks_of(summary)
        if not rows.size or self._form.agrees(rows[0], rows[2:].T, rows[1], tolerance=1e-6):
            return None
        return np.True_, "These are the statistics of a Custom with another statistic or log_base"

    def estimate(self, summary: Joint, options: Options) -> Solution:
        if options.method == "moments":
            raise ValueError("Custom is fitted by maximum likelihood, which matches the mean of T")
        if options.max_steps and options.start is None and self._span.shape[1] < len(self._span):
            warn(
                f"The statistic is redundant: its {len(self._span)} columns hold only "
                f"{self._span.shape[1]} independent ones. The distribution is unique, but "
                f"`natural` is one of many, and has no standard errors. {NAME_BREAKS}",
                RedundancyWarning,
            )
        return solve_each_group(
            self, summary, options, {"natural": np.zeros(len(self._span))}, Custom._match
        )

    def _match(self, summary: Joint, options: Options) -> Solution:
        means, start = summary.parts[1], options.start and options.start.natural
        try:
            region = self._region(summary)
            # A part of a composite may not have been shown the data.
            grid = first_grid(self._form, region[:2])
            form = self._form.with_breaks(unforeseen(grid, landmarks_of(summary)[0]))
            found = match(form, means.centre[2:], means.offset[2:], region, start)
        except NoMLEError as error:
            raise NoMLEError(f"Custom has no maximum-likelihood estimate: {error}.") from None
        self._confirm(found.member)
        history = Recorded(summary.n * (means.centre[1] - found.trace), {"natural": found.path})
        natural = found.member.eta if options.max_steps else found.path[0]
        return Solution({"natural": natural}, len(found.trace) - 1, "converged", history)

    def _confirm(self, solved: Normalised) -> None:
        """The model will work the total out again on its own grid, which must give the same."""
        own = self._member(solved.eta)
        if own is not None:
            shift = (own.reference - solved.reference) @ own.eta
            difference = own.weighed.log_total + shift - solved.weighed.log_total
            if abs(difference) < 1e-6 + 10 * (own.total_error() + solved.total_error()):
                return
        raise ValueError(f"The total over the support depends on the grid. {NAME_BREAKS}")

    def mean_log_likelihood(self, summary: Joint) -> Any:
        means = summary.parts[1]
        return means.centre[..., 1] + self._exponent(means.centre[..., 2:], means.offset[..., 2:])

    def estimate_covariance(self, summary: Joint, free: tuple[str, ...]) -> Any:
        if self._span.shape[1] < len(self._span):
            return None
        basis = self.step_unit("natural")
        return basis @ basis.T / summary.n

    # Natural parameters

    def _statistic(self, x: Any) -> np.ndarray:
        return self._at(x)[0]

    def _log_base(self, x: Any) -> Any:
        return self._at(x)[1]

    @property
    def natural_size(self) -> int:
        return len(self._span)

    def _natural(self) -> np.ndarray:
        return self.natural

    def values_from_natural(self, eta: np.ndarray) -> Values:
        self._require_seen(eta)
        return {"natural": eta}

    def unchecked_in_domain(self, eta: np.ndarray) -> Any:
        return self._each(lambda member: True, eta, False)

    def unchecked_log_partition(self, eta: np.ndarray) -> Any:
        return self._each(lambda member: member.log_partition, eta)

    def _moments(self) -> np.ndarray:
        blank = np.full(self.natural_size, np.nan)
        return self._each(lambda m: m.reference + m.weighed.moments()[0], absent=blank)

    def values_from_moments(self, mu: np.ndarray) -> Values:
        rows, codes = _distinct_rows(mu)
        found = []
        for row in rows:
            try:
                if not (np.abs(row) < 1e150).all():
                    raise NoMLEError("they are not finite, or too large to square")
                member = match_moments(self._form, row)
            except NoMLEError as error:
                raise NoMLEError(f"No Custom has the moments {row}: {error}.") from None
            self._confirm(member)
            found.append(member.eta)
        return {"natural": np.array(found)[codes]}

    def _fisher(self) -> np.ndarray:
        blank = np.full((self.natural_size,) * 2, np.nan)
        return self._each(lambda member: member.weighed.moments()[1], absent=blank)

    def _entropy(self) -> Any:
        def mean_base(member: Normalised) -> float:
            mass = member.node_mass
            return float(mass[mass > 0] @ member.grid.base[mass > 0])

        return -self._exponent(self._moments()) - self._each(mean_base)

    def _kl(self, other: Custom) -> Any:
        if not self.has_form_of(other):
            raise ValueError("kl needs the same statistic, support and log_base in both models")
        moments = self._moments()
        return self._exponent(moments) - other._exponent(moments)


def _digest(form: Form) -> str:
    """A name for the form in any process. Saved statistics hold it, so it must not change."""
    grid = first_grid(form, form.rule.default_focus())
    values = np.arcsinh(np.append(grid.t, grid.base)[::7]).round(6) + 0.0
    return hashlib.sha256(np.nan_to_num(values).tobytes()).hexdigest()[:12]


def _checked_breaks(breaks: Any, support: Interval) -> np.ndarray:
    points = as_data(breaks).floats()
    within = np.isfinite(points) & (support.low <= points) & (points <= support.high)
    if points.ndim > 1 or points.size > MAX_BREAKS or not within.all():
        raise ValueError(
            f"breaks must be a list of up to {MAX_BREAKS} finite numbers from {support.low} to "
            f"{support.high}, not {short(points)}"
        )
    return points.reshape(-1)


def _distinct_rows(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    size = vectors.shape[-1]
    rows, codes = distinct(np.ascontiguousarray(vectors).view(f"S{8 * size}").reshape(-1))
    return rows.view(np.float64).reshape(-1, size), codes.reshape(vectors.shape[:-1])
