"""One family on some rows: a survey of them, a start, and the search for each group's maximum."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from expfam._types import Bools, Floats
from expfam.core.options import Options
from expfam.core.protocols import Smooth
from expfam.core.rows import Rows
from expfam.data.block import Block
from expfam.data.columns import ArrayData
from expfam.errors import resumable
from expfam.fitting.smooth.coordinates import Coordinates
from expfam.fitting.smooth.gauge import NARROW_STEP, Gauge
from expfam.fitting.smooth.guesses import Features, likeliest_starts, plausible_values
from expfam.fitting.smooth.maximum import FOUND, Search
from expfam.fitting.smooth.newton import IMPOSSIBLE
from expfam.fitting.smooth.passes import Kept, Piece, passes_over, sample_by_group, sample_of
from expfam.fitting.smooth.row_likelihood import RowLikelihood
from expfam.fitting.smooth.stencil import Stencil
from expfam.fitting.smooth.survey import Survey
from expfam.solvers.newton import Newton

SMALL_SAMPLE, LARGE_SAMPLE = 2**10, 2**15  # rows, whose fits start that of many more
MANY = 2**15  # rows, from which a pass is worth saving at the cost of the eighth digit
N_QUANTILES = 256  # that a family's own `first_guess` is shown
N_STARTS = 3  # of which the later are tried only where the first finds no maximum
ONE = np.ones(1, bool)
RIVAL_LIMITS = Newton(tol=1e-3, max_iter=60)  # of each of several starts


class Problem:
    """Its constructor takes the first pass, which checks the rows and finds the groups."""

    def __init__(self, family: Smooth, rows: Rows, options: Options) -> None:
        survey = self._survey = Survey(family, rows, options, with_moments=True)
        self.stats, self.family, self.options = survey.stats, survey.family, survey.options
        self.is_batch, self.batch = survey.is_batch, survey.batch
        self.tally, self.active, moments = survey.tally, survey.active, survey.moments
        assert moments is not None
        centre, spread = np.ravel(moments.centre), np.ravel(moments.gap)
        self.features = Features.of(centre, spread, survey.least, survey.greatest)
        self.n_rows = round(survey.n_rows.sum())
        self.passes = passes_over(rows, survey.reader_of_pieces, self.n_rows)
        self._workers, self._is_partly_known = rows.workers, rows.is_partly_known
        self.limits = options.solver if isinstance(options.solver, Newton) else Newton()

        shapes = family.parameter_shapes()
        self.coordinates = Coordinates(family.domains, {n: shapes[n] for n in options.free})
        self.flat_family = survey.flat_family()
        if options.free and not self.is_batch:
            self.features = self._robust_features()
        self.likelihood = RowLikelihood(
            self.flat_family,
            self.coordinates,
            self.passes,
            np.ravel(survey.tally[0]),
            self.features.units(),
        )

    # Samples

    @cached_property
    def _large_sample(self) -> Piece:
        stride = max(8 if self.n_rows >= MANY else 1, self.n_rows // LARGE_SAMPLE)
        if self.is_batch:
            return sample_of(self.passes, stride)
        return sample_by_group(self.passes, np.array([stride]))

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
        """The user's start; or else those of the family's own, and the likeliest guesses."""
        start, coordinates = self.options.start, self.coordinates
        if start is not None:
            point = coordinates.point_of(start.parameter_values(), self.batch)
            if len(at_limit := np.argwhere(coordinates.at_limit(point))):
                name = coordinates.owners[at_limit[0, -1]]
                raise ValueError(f"start's {name} is at a limit, which no step can leave")
            return point.reshape(1, -1, coordinates.size)
        offered = self._offered_starts
        is_possible = np.zeros((len(offered), len(self.active)), bool)
        if len(offered):
            is_possible = likelihood.values(offered, self.active) > -np.inf
        if not (is_possible.any(axis=0) | ~self.active).all() and self._can_guess():
            guessed = self._guessed_starts(likelihood)
            if not len(offered):
                return guessed
            offered = np.concatenate([offered, guessed])
            is_possible = np.concatenate([is_possible, np.ones(guessed.shape[:2], bool)])
        order = np.argsort(~is_possible, axis=0, kind="stable")
        return np.take_along_axis(offered, order[..., None], axis=0)

    @cached_property
    def _offered_starts(self) -> Floats:
        """Those of the family, with shape (count, groups, size). A user's family offers none."""
        n_groups, coordinates = len(self.active), self.coordinates
        if self.is_batch:
            strides = np.ceil(self._survey.n_rows / SMALL_SAMPLE).astype(np.intp)
            rows = sample_by_group(self.passes, strides * self.active)
            codes = rows.row_groups().astype(np.int32)
        else:
            rows, codes = self._large_sample, None
        sample = Block.of_groups(ArrayData(rows.x), rows.weights, n_groups, codes)
        offered = self.flat_family.offered_starts(sample)
        points = [coordinates.point_of(values, (n_groups,)) for values in offered]
        return coordinates.off_limits(np.reshape(points, (-1, n_groups, coordinates.size)))

    def _can_guess(self) -> bool:
        """A parameter that is an array needs a guess from the family itself."""
        arrays = {name for name, shape in self.coordinates.shapes.items() if shape}
        return not (arrays and len(self._offered_starts)) or arrays <= self._own_guess().keys()

    def _guessed_starts(self, likelihood: RowLikelihood) -> Floats:
        """Tails may be dear, so partly known rows first choose by their typical values."""
        if self._is_partly_known:
            starts = self._likeliest_guesses(likelihood.as_exact())
            if (likelihood.values(starts[:1], self.active) > -np.inf)[0, self.active].all():
                return starts
        return self._likeliest_guesses(likelihood)

    def _likeliest_guesses(self, likelihood: RowLikelihood) -> Floats:
        guess, coordinates = self._own_guess(), self.coordinates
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
        if self.options.start is None and len(self._offered_starts) > 1:
            return self._best_of(starts, scales), starts[0]
        if is_large and self.options.start is None:
            found = self._from_samples(starts, scales)
            if found.status[0] != IMPOSSIBLE:
                return self._retried(found, starts[1:2], scales), starts[0]
            starts = self.starts(self.likelihood)  # the samples lacked some row
        first = self._on_all_rows(starts[0], scales)
        return self._retried(first, starts[1:], scales), starts[0]

    def _best_of(self, starts: Floats, scales: Floats) -> Search:
        """The highest peak that any start leads to. A single fit tries them on a sample."""
        likelihood = self.likelihood
        if not self.is_batch and self.n_rows >= 8 * SMALL_SAMPLE:
            stride = max(1, len(self._large_sample.x) // (4 * SMALL_SAMPLE))
            likelihood = self.on_sample(self._large_sample.thinned(stride))
        best = Search(likelihood, starts[0], scales, RIVAL_LIMITS).run(self.active)
        for start in starts[1:]:
            best.compete(start, scales, self.active)
        coordinates = self.coordinates
        values = self.flat_family.in_order(coordinates.values_at(best.point))
        point = coordinates.point_of(values, self.active.shape)
        is_limit = coordinates.at_limit(point)
        if likelihood is not self.likelihood and is_limit.any():
            point = coordinates.off_limits(point)  # which may be a chance of the sample
        return self._on_all_rows(point, scales)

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
