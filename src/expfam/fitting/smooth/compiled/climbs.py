"""Takes every group's ascent to its verdict.

A small group is solved where its rows lie, or else once they have been gathered. Any other starts
from the fit of a sample, and then takes a pass over the data for each step.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from expfam._build import kernels
from expfam._types import Array, Bools, Floats, Records, Values
from expfam.core.forms import Form
from expfam.core.options import Options
from expfam.core.protocols import Smooth
from expfam.core.rows import Rows
from expfam.data.block import Block
from expfam.data.chunks import chained
from expfam.fitting.smooth.compiled.runs import AT_PEAK, CLIMBING, Runs
from expfam.fitting.smooth.passes import Passes, Piece, passes_over, sample_by_group
from expfam.fitting.smooth.survey import Survey

SMALL = 2**15  # rows of a group that one thread solves in its cache
MOST_GATHERED = 2**20  # rows that are copied together
FEWEST_SAMPLED, MOST_SAMPLED = 24, 2**17  # rows of one group
THINNING = 8  # the least, from the rows to a sample
# The length of a last step, which leaves an error of about its square. With many rows the middle
# one is a thousandth of a standard error at most, and saves a pass.
EXACT, FOR_MANY_ROWS, FOR_A_START = 1e-6, 1e-4, 0.2


class Setting(NamedTuple):
    """What each group's ascent starts from. It holds no rows, so can be sent to a worker."""

    form: Form
    free: tuple[str, ...]
    given: Floats  # a point for each group
    extremes: Floats

    def solved(
        self, runs: Runs, tolerance: float, workers: int | None, route: list[bytes] | None = None
    ) -> Records:
        """The finished ascent of each run."""
        given, extremes = self.given[runs.places], self.extremes[runs.places]
        ascents = runs.start(self.form, given, self.free, extremes, tolerance)
        runs.finish(self.form, ascents, workers, route)
        return ascents


class Climbs:
    """Its constructor does the work. `route` has the states that a single fit went through."""

    def __init__(self, survey: Survey, form: Form, rows: Rows) -> None:
        options, n_groups = survey.options, len(survey.active)
        self._survey, self._rows, self._form = survey, rows, form
        given = form.points(_given_values(survey, options), n_groups)
        extremes = np.column_stack([survey.least, survey.greatest])
        self._setting = Setting(form, options.free, given, extremes)
        self._is_small = survey.n_rows <= SMALL
        self.route: list[bytes] | None = None if survey.is_batch else []
        self.ascents = np.zeros(n_groups, kernels.ASCENT)

        in_place = survey.active & self._is_small & (survey.n_blocks == 1)
        if in_place.any():
            solve = partial(_solve_in_place, self._setting, survey.reader_of_pieces, in_place)
            for places, ascents, route in rows.collect(solve):
                self._keep(places, ascents)
                self.route = route or self.route
        if (left := survey.active & ~in_place).any():
            passes = passes_over(rows, survey.reader_of_pieces, int(survey.n_rows.sum()))
            self._solve_by_passes(passes, left)

    def _fit_in_memory(self, groups: Bools) -> bool:
        small = groups & self._is_small
        return bool(small.any() and self._survey.n_rows[small].sum() <= MOST_GATHERED)

    def _gathered(self, passes: Passes, groups: Bools) -> Runs:
        return Runs.of(sample_by_group(passes, groups.astype(np.intp)))

    def _solve_by_passes(self, passes: Passes, groups: Bools) -> None:
        workers = self._rows.workers
        if self._fit_in_memory(groups):
            runs = self._gathered(passes, groups & self._is_small)
            self._keep(runs.places, self._setting.solved(runs, EXACT, workers, self.route))
            groups = groups & ~self._is_small
        if groups.any():
            passes = passes.mapped(Piece.by_group) if self._survey.is_batch else passes
            self._start_from_samples(passes, groups)
        while (groups := groups & (self.ascents["verdict"] == CLIMBING)).any():
            if self._fit_in_memory(groups):
                # The few that are slow should not cost passes over all the others.
                runs = self._gathered(passes, groups & self._is_small)
                ascents = self._of(runs.places)
                runs.finish(self._form, ascents, workers)
                self._keep(runs.places, ascents)
            else:
                self._step(passes, groups)

    def _start_from_samples(self, passes: Passes, groups: Bools) -> None:
        """The fit of a small sample starts that of a larger. Two whole passes then suffice."""
        setting, n_rows = self._setting, self._survey.n_rows
        size = np.clip(MOST_GATHERED // 2 // groups.sum(), FEWEST_SAMPLED, MOST_SAMPLED)
        strides = np.where(groups, np.maximum(n_rows // size, THINNING), 0).astype(np.intp)
        sample = sample_by_group(passes, strides)
        samples = [sample]
        if sample.places is None and len(sample.x) > SMALL:
            samples.insert(0, sample.thinned(2 * THINNING))
        given = setting.given.copy()
        for runs in map(Runs.of, samples if self._survey.options.start is None else ()):
            found = setting._replace(given=given).solved(runs, FOR_A_START, self._rows.workers)
            has_peak = found["verdict"] == AT_PEAK
            given[runs.places[has_peak]] = found["end"][has_peak]
        runs = Runs.of(sample)
        given, extremes = given[runs.places], setting.extremes[runs.places]
        ascents = runs.start(self._form, given, setting.free, extremes, EXACT)
        ascents["tolerance"] = np.where(self._is_small[runs.places], EXACT, FOR_MANY_ROWS)
        self._keep(runs.places, ascents)

    def _keep(self, groups: Array, ascents: Records) -> None:
        _as_bytes(self.ascents)[groups] = _as_bytes(ascents)

    def _of(self, groups: Array) -> Records:
        copies: Records = _as_bytes(self.ascents)[groups].view(kernels.ASCENT)
        return copies

    def _step(self, passes: Passes, groups: Bools) -> None:
        trials = np.ascontiguousarray(self.ascents["trial"])
        work = partial(_expanded, self._form, trials, groups)
        [(places, sums)] = passes.fold(work, _pooled)
        ascents = self._of(places)
        kernels.advance_ascents(self._form.for_kernels, ascents, sums)
        self._keep(places, ascents)
        if self.route is not None:
            self.route.append(ascents.tobytes())


def _as_bytes(records: Records) -> Records:
    """NumPy copies records a field at a time, which is many times slower."""
    return records.view(f"V{records.itemsize}")


def _given_values(survey: Survey, options: Options) -> Values:
    """The fixed parameters and any start, each for all the groups or flat over them."""
    values = survey.family.set_values()
    if options.start is not None:
        values = options.start.parameter_values() | values
    return {name: np.ravel(value) for name, value in values.items()}


def _solve_in_place(
    setting: Setting, read: Callable[[Block], Piece], wanted: Bools, block: Block
) -> tuple[Array, Records, list[bytes] | None]:
    piece = read(block)
    if piece.places is not None:
        piece = piece.of_groups(wanted)
    elif not len(piece.x):
        return np.zeros(0, np.intp), np.zeros(0, kernels.ASCENT), None
    runs, route = Runs.of(piece), None if piece.places is not None else list[bytes]()
    return runs.places, setting.solved(runs, EXACT, block.workers, route), route


def _expanded(
    form: Form, trials: Floats, wanted: Bools, piece: Piece
) -> list[tuple[Array, Records]]:
    runs = Runs.of(piece if piece.places is None else piece.of_groups(wanted))
    return [(runs.places, runs.expand(form, trials[runs.places]))]


def _pooled(parts: list[list[tuple[Array, Records]]]) -> list[tuple[Array, Records]]:
    """The sums of each group over several pieces."""
    places, sums = map(np.concatenate, zip(*chained(parts), strict=True))
    distinct, codes = np.unique(places, return_inverse=True)
    table = sums.view(np.float64).reshape(len(sums), kernels.SUMS.itemsize // 8)
    totals = kernels.group_sums(table, None, codes.astype(np.int32), len(distinct))
    return [(distinct, np.ascontiguousarray(totals).view(kernels.SUMS).reshape(-1))]


def first_guesses(family: Smooth, form: Form, sample: Block) -> Values:
    """Where the ascents of these rows would begin, for an engine that takes its own steps."""
    places = None if sample.groups is None else np.arange(sample.n_groups, dtype=np.int32)
    runs = Runs.of(Piece.of(sample, family, places))
    x, is_empty = runs.columns[0], np.diff(runs.edges) == 0
    assert x is not None
    starts = np.minimum(runs.edges[:-1], len(x))
    ends = [pick.reduceat(np.append(x, np.nan), starts) for pick in (np.fmin, np.fmax)]
    extremes = np.where(is_empty[:, None], np.nan, np.column_stack(ends))
    free, given = family.free_parameters(), form.points(family.set_values(), sample.n_groups)
    return form.values_at(runs.start(form, given, free, extremes, EXACT)["trial"], free)
