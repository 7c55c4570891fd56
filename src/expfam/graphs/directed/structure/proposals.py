"""The edges from which structural EM begins.

Gaps that are filled from a graph with no edges hide a link between two columns, the more so the
fewer rows have both. So each likely pair is scored on just those rows.
"""

from __future__ import annotations

from collections.abc import Callable
from math import inf

import numpy as np

from expfam.errors import NoMLEError
from expfam.graphs.directed.structure.rules import Rules
from expfam.graphs.directed.structure.scores import Scores
from expfam.graphs.directed.structure.table import Table

TRIED = 2  # parents of each column


def proposed_parents(
    table: Table, unpriced: Scores, rules: Rules, scores_of: Callable[[Table], Scores]
) -> list[int]:
    """For each column, a set of those that pay for an edge into it where both are present.

    `unpriced` scores rows that were filled with no edges, by their log-likelihood alone.
    """
    is_present = ~table.frame().missing()
    present = is_present.astype(np.float32)
    n_together, proposed = present.T @ present, [0] * len(table.names)
    gains_of = unpriced.pair_gains()
    for child in range(len(table.names)):
        others = np.flatnonzero(rules.may_be_parents(child) & (n_together[child] > 0))
        if not len(others):
            continue
        # A filled gain goes as the square of the rows that have both, and a real one as those rows.
        gains = gains_of(child, others) / n_together[child, others]
        for parent in others[np.argsort(-gains, kind="stable")[:TRIED]].tolist():
            pair = table.part([child, parent], is_present[:, child] & is_present[:, parent])
            if _gain(pair, scores_of) > 0:
                proposed[child] |= 1 << parent
                proposed[parent] |= 1 << child & rules.allowed[parent]
    return proposed


def _gain(pair: Table, scores_of: Callable[[Table], Scores]) -> float:
    """Of the first column, from the second as its parent."""
    try:
        scores = scores_of(pair)
        return scores.family(0, [1]) - scores.family(0, [])
    except NoMLEError:  # a few rows may be alike by chance
        return -inf
