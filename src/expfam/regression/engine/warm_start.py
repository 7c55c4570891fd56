"""A start for many rows: the fit of a sample, from which three passes over all of them suffice."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from expfam._types import Floats
from expfam.fitting.smooth.newton import climb
from expfam.regression.engine.ascent import Ascent
from expfam.regression.engine.passes import Passes
from expfam.regression.engine.problem import Problem
from expfam.regression.engine.starts import guessed_rows
from expfam.regression.engine.sums import WEIGHT, Sums

FEWEST_SAMPLED = 2**12
SAMPLED_SHARE = 1 / 50  # of the rows, up to MOST_SAMPLED
MOST_SAMPLED = 2**17
SAMPLED_PER_COEFFICIENT = 60
TOLERANCE, MOST_STEPS = 1e-3, 12  # on the sample, whose own error is larger than that leaves


def _size_of_sample(passes: Passes, n_coefficients: int) -> int | None:
    """None unless there is one group, and a sample of it would be much smaller."""
    count = int(passes.counts[0])
    size = max(FEWEST_SAMPLED, min(int(SAMPLED_SHARE * count), MOST_SAMPLED))
    size = max(size, SAMPLED_PER_COEFFICIENT * n_coefficients)
    return size if len(passes.counts) == 1 and count >= 6 * size else None


def sample_of(passes: Passes, n_coefficients: int) -> Passes:
    """One pass at most, for the rows in memory from which the search begins."""
    if (size := _size_of_sample(passes, n_coefficients)) is None:
        return passes.thinned(guessed_rows(len(passes.counts)))
    return passes.thinned(size).in_one_sheet()


def on_sample(problem: Problem, sample: Passes) -> Problem:
    """The problem itself, unless the sample is one that is worth a fit."""
    if (
        _size_of_sample(problem.passes, problem.arrangement.size) is None
        or problem.response.has_edges
    ):
        return problem
    share = sample.counts[0] / problem.passes.counts[0]
    return replace(problem, passes=sample, l1=share * problem.l1, l2=share * problem.l2)


def ridge_for(sample: Problem, products: Sums) -> Floats:
    """A part of one row for each slope, since a sample may lack a level or be separated."""
    count, arrangement = sample.passes.counts[0], sample.arrangement
    is_indicator = sample.layout.are_indicators[arrangement.order]
    ridge: Floats = 0.1 * np.where(is_indicator, 1, products.squares[0] / count)
    ridge *= products.totals[0, WEIGHT] / count
    ridge[arrangement.intercepts] = 0
    return ridge


def warm_start(sample: Problem, guess: Floats, ridge: Floats) -> Floats | None:
    """None if the sample has no fit."""
    is_held_back = ~sample.layout.have_units[sample.arrangement.owners]
    held_back = replace(sample, l2=sample.l2 + ridge * is_held_back)
    ascent = Ascent(held_back, TOLERANCE, is_rough=True)
    summit = climb(ascent, guess, np.ones(1, bool), MOST_STEPS)
    if summit.status[0] == "converged":
        return summit.point + ascent.step
    return summit.point if summit.status[0] == "max_iter" else None
