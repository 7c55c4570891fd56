"""A family cut down to an interval."""

from __future__ import annotations

from functools import cached_property
from typing import Any, Self

import numpy as np

from expfam._build import kernels
from expfam._types import Array, Floats, Shape
from expfam.core.chances import LOG_HALF, log_between, log_complement
from expfam.core.forms import Form
from expfam.core.options import Options, Solution
from expfam.core.protocols import Contradiction, Summarised
from expfam.core.wrapping import Wrapping
from expfam.data.block import Block
from expfam.data.columns import ArrayData
from expfam.data.partly_known import require_order
from expfam.data.row_spec import RowSpec, measure_with_atoms
from expfam.data.support import Support
from expfam.families.family import Family
from expfam.families.supports import Interval, checked_bound, interval_of
from expfam.families.univariate import Univariate
from expfam.fitting.smooth.compiled.derivatives import differentiate
from expfam.fitting.smooth.compiled.stand_ins import StandIns
from expfam.fitting.smooth.on_summary import derivatives_on_summary, maximise_from
from expfam.summaries.base import Summary


def _bound(name: str, given: object, open_end: float) -> float | None:
    is_open = given is None or (isinstance(given, float) and given == open_end)
    return None if is_open else checked_bound(name, given)


class Truncated(Wrapping, Family):
    """A family whose values outside some bounds are never seen.

    Its density is the family's, divided by the chance of lying from `low` to `high`. It has the
    family's parameters under the same names, and what the family holds fixed stays so.

    Parameters
    ----------
    family : model of single numbers
        Built in or your own, or a mixture of those.
    low, high : float, optional
        The bounds, which belong to the support. They are structure, and are never estimated.

    Attributes
    ----------
    family : model
        The distribution before it was truncated, with the same parameters.

    Notes
    -----
    A family with sufficient statistics is still fitted in one pass, and has `stats`.

    `mean` and `var` are those of the truncated distribution. A parameter that is called `mean` is
    ``fit.params["mean"]``, or ``model.family.mean``.

    For a bound that differs between rows, pass `entry=` to the plain family's `fit`.

    Examples
    --------
    Groups of size 0 are never counted:

    >>> fit = ef.Truncated(ef.Poisson(), low=1).fit([1, 1, 1, 2, 2, 3, 4])
    >>> round(fit.params["rate"], 3), round(fit.model.mean, 3)
    (1.594, 2.0)
    >>> round(fit.model.family.pdf(0).item(), 3)
    0.203
    """

    family: Univariate
    low: float | None
    high: float | None
    structure_names = ("low", "high")

    def __init__(self, family: Any, low: float | None = None, high: float | None = None) -> None:
        if not isinstance(family, Univariate):
            raise TypeError(
                f"Truncated needs a model of single numbers, such as Gamma(), not {family!r}"
            )
        require_order(family.row_spec, "Truncated")
        self.low = _bound("low", low, -np.inf)
        self.high = _bound("high", high, np.inf)
        self._wrap(family)
        if not self.limits.low < self.limits.high:
            raise ValueError(
                f"low={low} and high={high} must leave more than one value of "
                f"{family.model_name}, which has {family.limits.text}"
            )
        with np.errstate(all="ignore"):
            if not self.free_parameters() and np.any(self._log_mass == -np.inf):
                raise ValueError(f"{family!r} has no mass between low={low} and high={high}")

    @property
    def full_name(self) -> str:
        return f"Truncated {self.family.full_name}"

    def __getattr__(self, name: str) -> Floats | None:
        if name.startswith("_") or name not in self.domains:
            raise AttributeError(f"Truncated has no attribute {name!r}")
        return self.parameter_values()[name]

    def __repr__(self) -> str:
        bounds = (
            f", {name}={end}" for name, end in self.fixed_settings().items() if end is not None
        )
        return f"Truncated({self.family!r}{''.join(bounds)})"

    def structure(self) -> dict[str, object]:
        return {"family": self.family, **self.fixed_settings()}

    # The support

    @cached_property
    def limits(self) -> Support:
        own = self.family.limits
        low = own.low if self.low is None else max(own.low, self.low)
        high = own.high if self.high is None else min(own.high, self.high)
        if own.whole:
            low, high = float(np.ceil(low)), float(np.floor(high))
        ends = ((" from", self.low), (" up to", self.high))
        bounds = "".join(f"{word} {end:.15g}" for word, end in ends if end is not None)
        return Support(f"{own.text}, and only those{bounds}", low, high, own.whole).advising(
            if_below="Fit only the values from low=, or lower it."
            if low > own.low
            else own.if_below,
            if_above="Fit only the values up to high=, or raise it."
            if high < own.high
            else own.if_above,
        )

    @property
    def support(self) -> Interval:  # type: ignore[override]  # only a user's class assigns it
        """The `Interval` or `Integers` that is left.

        Examples
        --------
        >>> ef.Truncated(ef.Gamma(), high=5).support
        Interval(low=0.0, high=5.0)
        """
        return interval_of(self.limits)

    @cached_property
    def row_spec(self) -> RowSpec:
        spec = self.family.row_spec
        atoms = tuple(atom for atom in spec.atoms if self.limits.low <= atom <= self.limits.high)
        if not spec.atoms:
            return RowSpec(measure=spec.measure)
        return RowSpec(measure=measure_with_atoms(atoms) if atoms else "density", atoms=atoms)

    @cached_property
    def _ends(self) -> tuple[Floats, Floats]:
        """Its values are those in (first, second]."""
        low = np.asarray(-np.inf if self.low is None else self.low)
        if self.family.row_spec.has_mass_at(low):
            low = np.asarray(np.nextafter(low, -np.inf))
        return low, np.asarray(np.inf if self.high is None else self.high)

    @cached_property
    def _log_mass(self) -> Floats:
        own = self.family.limits
        if own.whole and (self.limits.low, self.limits.high) == (own.low + 1, own.high):
            # Only the least count is cut off, as in a hurdle, and a mass is cheaper than a tail.
            return log_complement(self.family.logpdf_rows(ArrayData(np.asarray(own.low))))
        return log_between(self.family, *self._ends)

    # Distribution

    def log_density(self, x: Floats) -> Floats:
        return self.family.logpdf_rows(ArrayData(np.asarray(x))) - self._log_mass

    def broadcast_log_density(self, x: Floats) -> Floats:
        return self.log_density(x)

    def log_tail(self, x: Floats, upper: bool) -> Floats:
        def share(is_upper: bool) -> Floats:
            low, high = (x, self._ends[1]) if is_upper else (self._ends[0], x)
            return np.minimum(log_between(self.family, low, high) - self._log_mass, 0)

        tail = share(upper)
        if np.any(near_one := tail > -0.1):
            return np.where(near_one, log_complement(share(not upper)), tail)
        return tail

    def _rough_quantile(self, p: Floats, upper: bool) -> Floats:
        """The family's own quantile, in whichever of its tails has the digits."""
        family, (low, high) = self.family, self._ends
        below, above = (1 - p, p) if upper else (p, 1 - p)
        mass = np.exp(self._log_mass)
        cdf = family.tail_rows(ArrayData(low), upper=False) + below * mass
        sf = family.tail_rows(ArrayData(high), upper=True) + above * mass
        x = np.zeros(np.shape(cdf))
        for side, tail, chosen in ((False, cdf, cdf <= sf), (True, sf, ~(cdf <= sf))):
            if np.any(chosen):
                level = ArrayData(np.where(chosen, np.minimum(tail, 1), 0.5))
                x = np.where(chosen, family.quantile_rows(level, side), x)
        return np.clip(x, self.limits.low, self.limits.high)

    def draw(self, rng: np.random.Generator, size: Shape) -> Array:
        """The family's own draws are quicker, and are kept where they fall within the bounds."""
        with np.errstate(all="ignore"):
            if not np.all(self._log_mass > 4 * LOG_HALF):
                return super().draw(rng, size)
        x = np.array(self.family.draw(rng, size))
        while len((cells := np.nonzero(~self.limits.contains(x)))[0]):
            family = self.family
            if self.batch_shape:
                family = family.broadcast_to(size).members_at(cells)
            x[cells] = family.draw(rng, (len(cells[0]),))
        return x

    def _mean(self) -> Floats:
        return self._moments()[0]

    def _var(self) -> Floats:
        return self._moments()[1]

    def _moments(self) -> tuple[Floats, Floats]:
        if self.row_spec.atoms:
            raise ValueError(
                f"{self!r} has a mass beside its density, so its moments cannot be integrated. "
                "Take them from sample()."
            )
        return self._numerical.moments

    def to_scipy(self) -> Any:
        """Raise TypeError, since SciPy's frozen distributions cannot be truncated."""
        raise TypeError("Truncated has no SciPy form. Use its own pdf, cdf, ppf and sample.")

    # Fitting. The statistics of the family are its own too.

    def as_form(self) -> Form | None:
        form, (low, high) = self.family.as_form(), self._ends
        if form is None or not form.has_tails:
            return None
        return form._replace(low=max(form.low, float(low)), high=min(form.high, float(high)))

    @property
    def _sufficient(self) -> Summarised | None:
        family = self.family.as_sufficient()
        return family if isinstance(family, Summarised) else None

    def as_sufficient(self) -> Self | None:
        return None if self._sufficient is None else self

    def statistic_name(self) -> str:
        return f"Truncated({self.family.statistic_name()}, low={self.low}, high={self.high})"

    def summarise(self, block: Block) -> Summary:
        if (family := self._sufficient) is None:
            form = self.as_form()
            return super().summarise(block) if form is None else differentiate(self, form, block)
        x = block.data.numbers()
        if not kernels.all_within(x, self.limits.bounds):
            # Every family counts an infinite value as bad.
            is_fine = self.limits.contains(x) | np.isnan(x)
            block = block.holding_numbers(np.where(is_fine, x, np.inf))
        summary: Summary = family.summarise(block)
        return summary

    def lacks_structure(self) -> bool:
        return self._sufficient is not None and self._sufficient.lacks_structure()

    def adopt(self, summary: Summary) -> tuple[Self, Summary]:
        if self._sufficient is None:
            return self, summary
        family, summary = self._sufficient.adopt(summary)
        assert isinstance(family, Univariate)
        return self.around(family), summary

    def contradiction(self, summary: Summary) -> Contradiction | None:
        return None if self._sufficient is None else self._sufficient.contradiction(summary)

    def mean_log_likelihood(self, summary: Summary) -> Floats:
        if self._sufficient is None:
            return super().mean_log_likelihood(summary)
        return self._sufficient.mean_log_likelihood(summary) - self._log_mass

    def _stand_ins(self, summary: Summary) -> StandIns | None:
        form, rows = self.as_form(), self.stand_ins(summary)
        return None if form is None or rows is None else StandIns(form, summary, rows)

    def stand_ins(self, summary: Summary) -> Floats | None:
        return self.family.stand_ins(summary)

    def why_no_mle(self, summary: Summary, options: Options) -> str:
        return (
            "the likelihood keeps rising as the family's bulk moves beyond a bound, or the values "
            "are all equal. Hold a parameter fixed, or use a family with a heavier tail"
        )

    def estimate(self, summary: Summary, options: Options) -> Solution:
        if (family := self._sufficient) is None:
            return super().estimate(summary, options)
        if options.method == "moments":
            raise ValueError("Truncated is fitted by maximum likelihood only")
        if (stand_ins := self._stand_ins(summary)) is not None:
            return stand_ins.solution(self, options)
        if options.start is not None:
            guess = options.start.parameter_values()
        else:
            guess = family.estimate(summary, Options(options.free)).values
        return maximise_from(self, summary, options, guess)

    def estimate_covariances(self, summary: Summary, free: tuple[str, ...]) -> Floats | None:
        if (stand_ins := self._stand_ins(summary)) is not None:
            summary = stand_ins.derivatives(self)
        elif self._sufficient is not None:
            summary = derivatives_on_summary(self, summary, free)
        return super().estimate_covariances(summary, free)
