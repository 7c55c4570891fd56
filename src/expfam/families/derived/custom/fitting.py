"""The fit of a Custom family, which matches the mean of T.

Its summary has two parts: the extremes of x, and the means of the columns x, log h and T.
"""

from __future__ import annotations

from contextlib import suppress
from typing import Self

import numpy as np

from expfam._types import Floats
from expfam.core.options import Options, Solution
from expfam.core.protocols import Contradiction, Sufficient, solve_each_group
from expfam.data.block import Block
from expfam.data.support import REAL
from expfam.errors import NoMLEError, RedundancyWarning, warn
from expfam.families.derived.custom.bases import complement, independent_part, whitening, wider
from expfam.families.derived.custom.distribution import CustomDistribution
from expfam.families.derived.custom.form import NAME_BREAKS, Form, Terms
from expfam.families.derived.custom.landmarks import (
    BASE,
    STATISTIC,
    Landmarked,
    X,
    find_landmarks,
    landmarks_of,
)
from expfam.families.derived.custom.matching import UNREACHABLE, Match, Region, match, match_nearby
from expfam.families.derived.custom.panels import Focus
from expfam.families.derived.custom.points import Points
from expfam.families.derived.custom.probing import constant_columns, hidden_features, unforeseen
from expfam.families.derived.custom.quadrature import first_grid
from expfam.families.derived.custom.weighing import Target
from expfam.results.history import Recorded
from expfam.summaries.base import collapsing
from expfam.summaries.extremes import Extremes
from expfam.summaries.gaps import Gap, Gaps
from expfam.summaries.joint import Joint


class CustomFitting(CustomDistribution, Sufficient[Joint]):
    """The fit's side of a `Custom`."""

    no_mle_reason = UNREACHABLE

    # Statistics

    def summarise(self, block: Block) -> Joint:
        return collapsing(self._summarise_rows, block)

    def _summarise_rows(self, block: Block) -> Joint:
        x = block.data.floats()
        (t, base), inside = self._terms_at(x)
        columns = np.vstack([x, base, t.T])
        if not inside.all():
            # The kernels count NaN as missing, and an infinity as outside the support.
            columns = np.where(inside, columns, np.where(np.isnan(x), np.nan, np.inf))
        extremes = Extremes.of(block.holding_numbers(columns[X]), REAL)
        joint = Joint([extremes, Gaps.of_columns(Gap.SQUARE, block, REAL, columns)])
        counted = block.counted(inside)
        rows = columns if counted.all() else columns[:, counted]
        return Landmarked.of(joint, find_landmarks(self.form, rows))

    def stack_key(self) -> None:
        return None

    @np.errstate(all="ignore")
    def contradiction(self, summary: Joint) -> Contradiction | None:
        rows = landmarks_of(summary)
        terms = Terms(rows[STATISTIC].T, rows[BASE])
        if not rows.size or self.form.agrees(rows[X], terms, tolerance=1e-6):
            return None
        message = "These are the statistics of a Custom with another statistic or log_base"
        return Contradiction(np.array(True), message)

    def mean_log_likelihood(self, summary: Joint) -> Floats:
        means = _means(summary)
        exponent = self.exponent_at(means.centre[..., STATISTIC], means.offset[..., STATISTIC])
        return means.centre[..., BASE] + exponent

    # What the data show of T

    def lacks_structure(self) -> bool:
        return bool(self.free_parameters()) and not isinstance(self.form.support, Points)

    @np.errstate(all="ignore")
    def adopt(self, summary: Joint) -> tuple[Self, Joint]:
        """The model with its grid centred on the data, and cut where they show features of T."""
        if not self.free_parameters():
            return self, summary
        focus = self._focus
        if not np.ndim(summary.n) and _means(summary).gap[X] > 0:
            focus = self._region(summary).focus
        form = self._with_features(summary, focus)
        if (form, focus) == (self.form, self._focus):
            return self, summary
        span = wider(independent_part(first_grid(form, focus), focus), self._span)
        return self._replace(form=form, _focus=focus, _span=span), summary

    def with_breaks_of(self, other: Self) -> Self:
        """This member, with what data have shown another model of the same form."""
        if not other.form.breaks:
            return self
        return self._replace(form=self.form.with_breaks(np.array(other.form.breaks)))

    def _region(self, summary: Joint) -> Region:
        """Where one group's data lie."""
        extremes, means, rule = _extremes(summary), _means(summary), self.form.rule
        centre = float(means.centre[X])
        if rule.continuous and not rule.low < centre < rule.high:
            raise NoMLEError(UNREACHABLE)
        scale = max(float(means.gap[X]), rule.least_scale)
        if not scale:
            scale = abs(centre) / 8 or 1.0
        return Region(Focus(centre, scale), float(extremes.least), float(extremes.greatest))

    def _with_landmarks(self, summary: Joint, focus: Focus) -> Form:
        """The form with a break in each feature of T that lies at a landmark."""
        grid = first_grid(self.form, focus)
        return self.form.with_breaks(unforeseen(grid, landmarks_of(summary)[X]))

    def _with_features(self, summary: Joint, focus: Focus) -> Form:
        """The same, and in each that a search finds among the data."""
        form, extremes = self._with_landmarks(summary, focus), _extremes(summary)
        grid = first_grid(form, focus)
        among = (grid.high >= np.min(extremes.least)) & (grid.low <= np.max(extremes.greatest))
        if not constant_columns(grid).any() or not among.any():
            return form  # the search of the bulk finds the rest, and `_span` is already right
        return form.with_breaks(hidden_features(grid, among / among.sum()))

    # The estimate

    @property
    def _rank(self) -> int:
        """How many columns of T are independent."""
        return int(self._span.shape[1])

    def count_parameters(self, free: tuple[str, ...]) -> int:
        return self._rank * len(free)

    def estimate(self, summary: Joint, options: Options) -> Solution:
        if options.method == "moments":
            raise ValueError("Custom is fitted by maximum likelihood, which matches the mean of T")
        if options.max_steps and options.start is None and self._rank < self.natural_size:
            warn(
                f"The statistic is redundant: its {self.natural_size} columns hold only "
                f"{self._rank} independent ones. The distribution is unique, but "
                f"`natural` is one of many, and has no standard errors. Drop the columns that "
                f"follow from the others. {NAME_BREAKS}",
                RedundancyWarning,
            )
        like: dict[str, Floats] = {"natural": np.zeros(self.natural_size)}
        return solve_each_group(self, summary, options, like, CustomFitting.estimate_one_group)

    def estimate_one_group(self, summary: Joint, options: Options) -> Solution:
        """`estimate` for a summary with no batch."""
        means = _means(summary)
        target = Target(means.centre[STATISTIC], means.offset[STATISTIC])
        start = None if options.start is None else options.start.parameter_values()["natural"]
        try:
            region = self._region(summary)
            found = None if start is None else self._match_nearby(summary, target, start)
            member, path, trace = found or self._match_anew(summary, target, region, start)
        except NoMLEError as error:
            raise NoMLEError(f"Custom has no maximum-likelihood estimate: {error}.") from None
        history = Recorded(summary.n * (means.centre[BASE] - trace), {"natural": path})
        natural = member.eta if options.max_steps else path[0]
        return Solution({"natural": natural}, len(trace) - 1, "converged", history)

    def _match_nearby(self, summary: Joint, target: Target, start: Floats) -> Match | None:
        """None where the search must begin anew, which also explains any failure."""
        with suppress(ValueError), np.errstate(all="ignore"):
            found = match_nearby(self._member, target, self._span, start)
            if found and not len(unforeseen(found.member.grid, landmarks_of(summary)[X])):
                return found
        return None

    def _match_anew(
        self, summary: Joint, target: Target, region: Region, start: Floats | None
    ) -> Match:
        # A part of a composite may not have been shown the data.
        found = match(self._with_landmarks(summary, region.focus), target, region, start)
        self._require_same_total(found.member)
        return found

    def step_unit(self, name: str) -> Floats:
        member = self._member(self.natural)
        assert member is not None
        basis = whitening(member.weighed.t, member.weighed.mass, self._span).basis
        return np.column_stack([basis, complement(self._span)])

    def estimate_covariance(self, summary: Joint, free: tuple[str, ...]) -> Floats | None:
        if self._rank < self.natural_size:
            return None
        basis = self.step_unit("natural")
        return basis @ basis.T / summary.n


def _extremes(summary: Joint) -> Extremes:
    return summary.part(0, Extremes)


def _means(summary: Joint) -> Gaps:
    return summary.part(1, Gaps)
