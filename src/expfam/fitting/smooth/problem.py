"""One family on some rows: a survey of them, a start, and the search for each group's maximum."""

from __future__ import annotations

from functools import cached_property, partial
from math import prod

import numpy as np

from expfam._types import Bools, Floats
from expfam.core.options import Options
from expfam.core.protocols import Smooth
from expfam.core.rows import Rows
from expfam.data.block import Block
from expfam.errors import resumable
from expfam.fitting.outcomes import opened
from expfam.fitting.smooth.coordinates import Coordinates
from expfam.fitting.smooth.gauge import NARROW_STEP, Gauge
from expfam.fitting.smooth.guesses import Features, likeliest_starts, plausible_values
from expfam.fitting.smooth.maximum import FOUND, Search
from expfam.fitting.smooth.newton import IMPOSSIBLE
from expfam.fitting.smooth.passes import Kept, Piece, passes_over, sample_of
from expfam.fitting.smooth.row_likelihood import RowLikelihood
from expfam.fitting.smooth.stencil import Stencil
from expfam.fitting.sufficient import gather
from expfam.solvers.newton import Newton
from expfam.summaries.extremes import Extremes
from expfam.summaries.gaps import Gap, Gaps
from expfam.summaries.joint import Joint
from expfam.summaries.totals import Totals

SMALL_SAMPLE, LARGE_SAMPLE = 2**10, 2**15  # rows, whose fits start that of many more
MANY = 2**15  # rows, from which a pass is worth saving at the cost of the eighth digit
N_QUANTILES = 256  # that a family's own `first_guess` is shown
N_STARTS = 3  # of which the later are tried only where the first finds no maximum
ONE = np.ones(1, bool)


def _survey(family: Smooth, block: Block) -> Joint:
    """The moments and the extremes of each group, and its share of the rows that are kept."""
    moments, extremes = Gaps.of(Gap.SQUARE, block, family.limits), Extremes.of(block, family.limits)
    n_rows = block.n_rows if block.groups is not None else len(Piece.of(block, family.limits).x)
    shares = np.full((block.n_groups, 1), n_rows / block.n_groups)
    return Joint([moments, extremes, Totals(moments.tally, shares)])


class Problem:
    """Its constructor takes the first pass, which checks the rows and finds the groups."""

    def __init__(self, family: Smooth, rows: Rows, options: Options) -> None:
        self.stats = gather(family, rows, summarise=partial(_survey, family))
        self.family, survey, self.options = opened(family, self.stats, options)
        assert self.stats.part is not None and isinstance(survey, Joint)
        self.is_batch, self.batch = self.stats.part.groups is not None, np.shape(survey.n)
        self.tally, self.active = survey.tally, np.ravel((survey.n > 0) & (survey.n_bad == 0))
        moments, extremes = survey.part(0, Gaps), survey.part(1, Extremes)
        figures = moments.centre, moments.gap, extremes.least, extremes.greatest
        self.features = Features.of(*(np.ravel(figure) for figure in figures))
        self.n_rows = round(survey.part(2, Totals).sums.sum())
        self.passes = passes_over(rows, family.limits, self.stats.part.groups, self.n_rows)
        self._workers = rows.workers
        self.limits = options.solver if isinstance(options.solver, Newton) else Newton()

        shapes = family.parameter_shapes()
        self.coordinates = Coordinates(family.domains, {n: shapes[n] for n in options.free})
        self.flat_family = self.family
        if self.family.batch_shape:
            cells = np.unravel_index(np.arange(prod(self.batch)), self.batch)
            self.flat_family = self.family.members_at(cells)
        if options.free and not self.is_batch:
            self.features = self._robust_features()
        self.likelihood = RowLikelihood(
            self.flat_family,
            self.coordinates,
            self.passes,
            np.ravel(survey.n),
            self.features.units(),
        )

    # Samples

    @cached_property
    def _large_sample(self) -> Piece:
        return sample_of(
            self.passes, max(8 if self.n_rows >= MANY else 1, self.n_rows // LARGE_SAMPLE)
        )

    @cached_property
    def small_sample(self) -> Piece:
        return self._large_sample.thinned(max(1, len(self._large_sample.x) // SMALL_SAMPLE))

    @cached_property
    def quantiles(self) -> Floats:
        """Values that stand for the data, in order and with equal weights."""
        sample = self.small_sample
        order = np.argsort(sample.x)
        if sample.weights is None and len(order) <= N_QUANTILES:
            return sample.x[order]
        totals = np.cumsum(sample.row_weights()[order])
        shares = (np.arange(N_QUANTILES) + 0.5) / N_QUANTILES
        values: Floats = sample.x[order[np.searchsorted(totals, shares * totals[-1])]]
        return values

    def _robust_features(self) -> Features:
        """The median and the quartiles, which a heavy tail does not disturb."""
        low, median, high = self.quantiles[len(self.quantiles) * np.arange(1, 4) // 4, None]
        spread = np.where(high > low, (high - low) / 1.35, self.features.spread)
        return Features.of(median, spread, self.features.least, self.features.greatest)

    def on_sample(self, sample: Piece) -> RowLikelihood:
        """The likelihood of some of a single fit's rows."""
        n = sample.row_weights().sum(keepdims=True)
        likelihood = RowLikelihood(
            self.family,
            self.coordinates,
            Kept.of([sample], self._workers),
            n,
            self.features.units(),
        )
        likelihood.has_derivatives = self.likelihood.has_derivatives
        return likelihood

    # Starts

    def starts(self, likelihood: RowLikelihood) -> Floats:
        """The user's start; or else any guess of the family's own, and the likeliest others."""
        start, coordinates = self.options.start, self.coordinates
        if start is not None:
            point = coordinates.point_of(start.parameter_values(), self.batch)
            if len(at_limit := np.argwhere(coordinates.at_limit(point))):
                name = coordinates.owners[at_limit[0, -1]]
                raise ValueError(f"start's {name} is at a limit, which no step can leave")
            return point.reshape(1, -1, coordinates.size)
        guess = self._own_guess()
        choices = {
            name: [guess[name]]
            if shape
            else plausible_values(self.family.domains[name], self.features)
            for name, shape in coordinates.shapes.items()
        }
        own = {name: [value] for name, value in guess.items()}
        if self.is_batch:
            # One guess for all the groups may suit only some.
            choices = {name: own.get(name, []) + values for name, values in choices.items()}
        others = likeliest_starts(likelihood, choices, self.active, N_STARTS)
        if self.is_batch or not own:
            return others
        return np.concatenate([likeliest_starts(likelihood, choices | own, ONE, 1), others])

    def _own_guess(self) -> dict[str, Floats]:
        blank = self.family.unset() if self.family.batch_shape else self.family
        guess = blank.first_guess(self.quantiles.copy())
        if unknown := [name for name in guess if name not in blank.domains]:
            raise ValueError(f"first_guess gave {unknown[0]!r}, which is not one of the parameters")
        return {n: np.asarray(v, np.float64) for n, v in guess.items() if n in self.options.free}

    # The search

    def search(self) -> tuple[Search, Floats]:
        """Where each group ends, and the start that it first tried."""
        scales = self.features.scales(self.coordinates.is_linear)
        is_large = not self.is_batch and self.n_rows >= 4 * SMALL_SAMPLE
        starts = self.starts(self.on_sample(self.small_sample) if is_large else self.likelihood)
        self._take_own_derivatives(starts[0], scales)
        if is_large and self.options.start is None:
            found = self._from_samples(starts, scales)
            if found.status[0] != IMPOSSIBLE:
                return self._retried(found, starts[1:2], scales), starts[0]
            starts = self.starts(self.likelihood)  # the samples lacked some row
        first = self._on_all_rows(starts[0], scales)
        return self._retried(first, starts[1:], scales), starts[0]

    def search_from(self, point: Floats) -> Search:
        """The same for a single fit, which tries a point nearby before any guess."""
        if not self.coordinates.at_limit(point).any():
            scales = self.features.scales(self.coordinates.is_linear)
            near = self._on_all_rows(point, scales)
            near.cross_inflections(scales, self.active)
            if near.status[0] in FOUND:
                return near
            return max(near, self.search()[0], key=lambda search: float(search.value[0]))
        return self.search()[0]

    def _on_all_rows(self, start: Floats, scales: Floats, is_wide: bool = True) -> Search:
        search = Search(self.likelihood, start, scales, self.limits, is_wide)

        def latest() -> Smooth | None:
            if not search.route:
                return None
            return self.family.with_values(self.coordinates.values_at(search.route[-1][0]))

        with resumable(latest):
            return search.run(self.active)

    def _retried(self, search: Search, starts: Floats, scales: Floats) -> Search:
        """Other starts, unless the user has set limits on the work."""
        varies = self.features.least < self.features.greatest  # one value has no second peak
        may_retry = self.limits == Newton()
        has_ended = search.status == "converged"
        search.cross_inflections(scales, self.active & varies & (may_retry | has_ended))
        for start in starts if may_retry else ():
            search.retry(start, scales, self.active & (varies | (search.status == IMPOSSIBLE)))
        return search

    def _from_samples(self, starts: Floats, scales: Floats) -> Search:
        """Each fit starts the next, on more rows. Two passes over all of them then suffice."""
        loose, small = Newton(tol=1e-2), self.on_sample(self.small_sample)
        first = Search(small, starts[0], scales, loose).run(ONE)
        found = self._retried(first, starts[1:], scales)
        is_many = self.n_rows >= MANY
        if is_many and found.is_regular():
            large = self.on_sample(self._large_sample)
            found = Search(large, found.point, found.scales, loose, is_wide=False).run(ONE)
        if not found.is_regular():
            # A limit may be a chance of the sample, and a kink needs the wide stencil.
            is_inside = (
                found.status[0] == "converged" and not self.coordinates.at_limit(found.point).any()
            )
            is_possible = (
                is_inside and self.likelihood.values(found.point[None], ONE)[0, 0] > -np.inf
            )
            return self._on_all_rows(found.point if is_possible else starts[0], scales)
        if not is_many:
            return self._on_all_rows(found.point, found.scales)
        return self._on_all_rows(self._chord_step(found), found.scales, is_wide=False)

    def _chord_step(self, of_sample: Search) -> Floats:
        """Newton's step by the sample's Hessian, which needs only one-sided slopes."""
        steps = NARROW_STEP * of_sample.scales[0]
        offsets = np.vstack([np.zeros(len(steps)), steps.T])[:, None]
        values = self.likelihood.values(self.coordinates.moved(of_sample.point, offsets), ONE)[:, 0]
        if not np.isfinite(values).all():
            return of_sample.point
        information = steps.T @ of_sample.information[0] @ steps
        slopes = values[1:] - values[0] + np.diag(information) / 2
        return self.coordinates.moved(of_sample.point, steps @ np.linalg.solve(information, slopes))

    def _take_own_derivatives(self, start: Floats, scales: Floats) -> None:
        """If the family has any; and if they are wrong, say so."""
        group = int(self.active.argmax())
        member = self.flat_family.members_at(group) if self.family.batch_shape else self.family
        member = member.with_values(self.coordinates.values_at(start[group]))
        if member.derivatives(self.quantiles) is None:
            return
        likelihood = self.likelihood if self.is_batch else self.on_sample(self.small_sample)
        one: Bools = np.arange(len(start)) == group
        differenced = Gauge(likelihood, scales, is_wide=True).measure(
            start, one, np.full(len(one), -np.inf)
        )
        likelihood.has_derivatives = self.likelihood.has_derivatives = True
        exact = likelihood.expand(Stencil(start, differenced.basis, True), one)
        for name in ("gradient", "hessian") if differenced.is_sound[group] else ():
            ours, theirs = (getattr(each, name)[group] for each in (differenced.quadratic, exact))
            allowed = 1e-2 * np.abs(ours).max() + 100 * differenced.quadratic.roughness[group].max()
            if not np.abs(ours - theirs).max() <= allowed + 1e-9:
                raise ValueError(
                    f"The {name} that derivatives gives is not that of log_density, at {member!r}"
                )
