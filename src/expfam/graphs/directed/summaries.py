"""What the fit of a Bayesian network keeps of the data."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import TypeAlias

from expfam._types import Floats
from expfam.fitting.expected import Expected
from expfam.results.fit import Fit
from expfam.summaries.base import Summary, Tallied
from expfam.summaries.scatter import Scatter


@dataclass(eq=False)
class Counted(Tallied):
    """Of whole rows: the tables' counts, and each other node's own fit."""

    tally: Floats
    counts: Floats
    fits: dict[Hashable, Fit]  # each a batch over the combinations of the node's keys
    pooled_loglik: float = 0  # of a node's rows in any combination that has no fit of its own


# The counts of the tables' cells, and a summary for each of `Dag.others`, with a batch axis over
# its combinations. It is saved, as a plain tuple.
NodeStatistics: TypeAlias = tuple[Floats, list[Summary]]
# What an E-step gives. A linear-Gaussian network has the moments of all its nodes together.
Statistics: TypeAlias = NodeStatistics | Scatter
NetworkSummary: TypeAlias = Counted | Expected[Statistics]
