"""The hidden states along an HMM's sequences, at no more steps than a picture can show."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from expfam._types import Floats, Ints
from expfam.core.rows import Rows
from expfam.data.block import Block
from expfam.data.columns import Data, joined
from expfam.errors import DataError
from expfam.latent.hmm import HMM


class Steps(NamedTuple):
    """Evenly spaced steps. The states are inferred from all the rows, and not from these alone."""

    numbers: Ints  # counted through all the sequences
    rows: Data
    path: Ints  # Viterbi's
    probabilities: Floats  # of each state, on average from this step up to the next one
    edges: Ints  # where each sequence starts, and the last ends
    totals: Floats  # the weight of all the steps that each state is expected to have


def steps_of(model: HMM, rows: Rows, most: int) -> Steps:
    """About `most` of them at most."""
    sizes = rows.collect(lambda block: block.n_rows)
    if not sum(sizes):
        raise DataError("There are no rows to plot")
    stride = 1 + (sum(sizes) - 1) // most

    def of_block(block: Block) -> Steps:
        assert block.edges is not None
        kept, path = np.arange(0, block.n_rows, stride), model.decode_block(block)
        smoothed = model.predict_proba(
            block.data, lengths=np.diff(block.edges), workers=1, max_memory=block.max_memory
        )
        means = np.add.reduceat(smoothed, kept) / np.diff(kept, append=block.n_rows)[:, None]
        totals = smoothed.sum(axis=0) if block.weights is None else block.weights @ smoothed
        # A copy, since a stream may use the block's memory again.
        return Steps(kept, joined([block.data.take(kept)]), path[kept], means, block.edges, totals)

    parts, starts = rows.collect(of_block), np.cumsum([0, *sizes[:-1]])
    placed = list(zip(starts, parts, strict=True))
    return Steps(
        np.concatenate([start + part.numbers for start, part in placed]),
        joined([part.rows for part in parts]),
        np.concatenate([part.path for part in parts]),
        np.concatenate([part.probabilities for part in parts]),
        np.concatenate([[0], *(start + part.edges[1:] for start, part in placed)]),
        np.sum([part.totals for part in parts], axis=0),
    )


def expected_shares(model: HMM, n_steps: float) -> Floats:
    """Each state's share of a sequence this long.

    Unlike the stationary distribution, it counts the states that a chain leaves for good.
    """
    visits, leap = np.zeros(len(model.initial)), model.transition
    in_leap, now = np.eye(len(visits)), model.initial
    # The steps are summed in runs of 1, 2, 4 and so on, by the bits of their count.
    for bit in reversed(f"{int(np.clip(n_steps, 1, 2**40)):b}"):
        if bit == "1":
            visits, now = visits + now @ in_leap, now @ leap
        in_leap, leap = in_leap + leap @ in_leap, leap @ leap
    shares: Floats = visits / visits.sum()
    return shares
