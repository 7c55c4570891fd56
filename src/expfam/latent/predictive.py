"""What a hidden Markov chain expects of a step from other steps: residuals, and forecasts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
from scipy import special

from expfam._types import Floats
from expfam.data.block import Block
from expfam.data.columns import ArrayData, Data
from expfam.families.univariate import Univariate
from expfam.latent.smoothing import Smoother, edges_in

FAINT = 1e-150  # below this, a total may have lost terms to underflow in the compiled passes


def given_earlier(smoother: Smoother, block: Block, filtered: Floats) -> Floats:
    """Each state's probability at each step, given the rows before it."""
    predicted = np.empty(filtered.shape)
    predicted[1:] = filtered[:-1] @ smoother.transition
    predicted[edges_in(block)[:-1]] = smoother.initial
    return predicted


def given_others(smoother: Smoother, block: Block, filtered: Floats) -> Floats:
    """Each state's probability at each step, given all the other rows of its sequence.

    Dividing a row's own density out of the smoothed probabilities would give 0 / 0 at an outlier.
    So the later rows are weighed apart, by a forward pass through them in reverse.
    """
    k, edges, scores = len(smoother.initial), edges_in(block), smoother.scores(block)
    backwards = replace(smoother, initial=np.full(k, 1 / k), transition=smoother.transition.T)
    table, reversed_block = scores[::-1].copy(), replace(block, edges=edges[-1] - edges[::-1])
    backwards.forward_backward(table, reversed_block, None)
    later = given_earlier(backwards, reversed_block, table[:, :k])[::-1]
    joint = given_earlier(smoother, block, filtered) * later
    is_faint = ~(joint.sum(axis=1) > FAINT)
    if is_faint.any():
        for start, stop in pairwise(edges):
            if is_faint[start:stop].any():
                joint[start:stop] = _given_others_in_logs(smoother, scores[start:stop, :k])
    probabilities: Floats = joint / joint.sum(axis=1, keepdims=True)
    return probabilities


def _given_others_in_logs(smoother: Smoother, scores: Floats) -> Floats:
    """Of one sequence, whose earlier and later rows all but rule out each other's states."""
    log_transition = np.log(smoother.transition)
    earlier, later = np.empty(scores.shape), np.zeros(scores.shape)
    earlier[0] = np.log(smoother.initial)
    for t in range(1, len(scores)):
        ahead, behind = earlier[t - 1] + scores[t - 1], later[-t] + scores[-t]
        earlier[t] = np.logaddexp.reduce(log_transition.T + (ahead - ahead.max()), axis=1)
        later[-t - 1] = np.logaddexp.reduce(log_transition + (behind - behind.max()), axis=1)
    return special.softmax(earlier + later, axis=1)


def mixed_tail(
    components: Sequence[Univariate], weights: Floats, data: Data, upper: bool, left: bool
) -> Floats:
    """A tail at each row, or just to its left, of the mixture with that row's weights."""
    total = np.zeros(len(weights))
    for component, own in zip(components, weights.T, strict=True):
        if not left:
            tail = component.tail_rows(data, upper)
        elif component.row_spec.has_labels:
            mass = component.pdf_rows(data)
            tail = component.tail_rows(data, upper) + (mass if upper else -mass)
        else:
            tail = component.tail_rows(ArrayData(np.nextafter(data.floats(), -np.inf)), upper)
        total += own * tail
    return np.clip(total, 0, 1)


def steps_ahead(following: Floats, transition: Floats, steps: int) -> Floats:
    """The states' probabilities at each step, from those at the first: shape (..., steps, k)."""
    ahead, power = following[..., None, :], transition
    while (known := ahead.shape[-2]) < steps:
        ahead = np.concatenate([ahead, ahead[..., : steps - known, :] @ power], axis=-2)
        power = power @ power
        power /= power.sum(axis=1, keepdims=True)  # or each squaring would double its rounding
    return ahead
