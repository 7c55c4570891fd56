"""The two steps of EM for a Bayesian network."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from expfam._types import Floats, Values
from expfam.core.composite import prefixed
from expfam.core.reading import Reader
from expfam.core.stats import Part
from expfam.data.block import Block
from expfam.families.vector.incomplete import expect as expect_normal
from expfam.fitting.expected import Expected
from expfam.fitting.latent import Ascent
from expfam.graphs.directed.base import Directed
from expfam.graphs.directed.counting import estimate_tables
from expfam.graphs.directed.gaussian import rows_with_moments
from expfam.graphs.directed.node_fits import fit_node, stacked_values
from expfam.graphs.directed.row_graph import RowGraph
from expfam.graphs.directed.rows import own_columns
from expfam.graphs.directed.summaries import Statistics
from expfam.graphs.directed.survey import Survey
from expfam.graphs.rows import CodedRows, expected_counts
from expfam.latent.emissions import Weighed
from expfam.latent.floors import Floors
from expfam.latent.updates import Constraints, update_set, why_unsettled
from expfam.solvers.em import Held
from expfam.summaries.base import Summary
from expfam.summaries.scatter import Scatter
from expfam.summaries.totals import Totals


class EStep:
    """A pass over some rows, under any network with the structure and the states of `blank`."""

    def __init__(self, blank: Directed, reader: Reader, tally: Floats) -> None:
        self._reader, self._tally = reader, tally
        self._coded = None if blank.dag.others else CodedRows(reader, blank.variables)

    def __call__(self, model: Directed) -> Expected[Statistics]:
        statistics: Statistics
        if self._coded is not None:
            loglik, counts = expected_counts(model, self._coded, self._reader.max_memory)
            statistics = counts, []
        elif model.dag.is_linear:
            joint = expect_normal(model.joint_normal, self._reader)
            loglik, statistics = joint.loglik, joint.statistics
        else:
            part = self._reader.reduce(lambda block: Part(_expect_block(model, block)), quiet=True)
            assert part is not None and isinstance(part.summary, Weighed)
            sums = part.summary.totals.sums[0]
            loglik, statistics = sums[0], (sums[1:], part.summary.sets)
        return Expected(model, statistics, self._tally, loglik)


def _expect_block(model: Directed, block: Block) -> Weighed:
    """Each other node's summaries; and as totals, the log-likelihood and then the cells' counts."""
    dag, weights = model.dag, block.row_weights()
    rows = RowGraph(model, block.data, weights > 0)
    log_probabilities, counts = rows.expected_counts(block.max_memory, weights)
    summaries = []
    for name, table in zip(dag.others, rows.graph.split(counts)[-len(dag.others) :], strict=True):
        # Each row's weight, shared out between the combinations of the node's keys
        responsibilities = table.reshape(block.n_rows, -1).T
        own = block.holding(own_columns(dag, name, block.data))
        members = model.named_parts[name].members()
        each = [
            member.summarise(own.weighing(shares))
            for member, shares in zip(members, responsibilities, strict=True)
        ]
        summaries.append(each[0].join(each, block.max_memory))
    loglik = weights @ np.where(weights > 0, log_probabilities, 0)
    sums = np.append(loglik, counts[: model.graph.n_cells])
    return Weighed(summaries, Totals(np.zeros((3, 1)), sums[None]))


class NetworkAscent(Ascent[Directed, Statistics]):
    """With prior counts, it climbs the posterior under a Dirichlet prior on each free table."""

    def __init__(
        self, blank: Directed, reader: Reader, found: Survey, prior_counts: Floats | float
    ) -> None:
        super().__init__(blank, EStep(blank, reader, found.tally))
        self._prior_counts, self._least_sd = prior_counts, found.least_sd

    def expect(self, model: Directed) -> Expected[Statistics]:
        expected = self.summarise(model)
        if np.any(self._prior_counts):
            for name, terms in model.split_cells(self._prior_counts * model.log_tables).items():
                if f"{name}.probs" in self.free:
                    expected.objective += terms.sum()
        return expected

    def maximise(
        self, model: Directed, expected: Expected[Statistics]
    ) -> tuple[Directed, tuple[Held, ...]]:
        blank = self.blank
        if isinstance(expected.statistics, Scatter):
            return blank.with_values(self._linear_estimates(expected.statistics)), ()
        counts, summaries = expected.statistics
        values = estimate_tables(blank, counts + self._prior_counts)
        notes: list[Held] = []
        for name, summary, least_sd in zip(
            blank.dag.others, summaries, self._least_sd, strict=True
        ):
            own_values, own_notes = self._update_node(model, name, summary, least_sd[None])
            values |= own_values
            notes += own_notes
        return blank.with_values(values), tuple(notes)

    def _linear_estimates(self, moments: Scatter) -> Values:
        data, weights = rows_with_moments(self.blank.nodes, moments)
        rows = self.blank.open_rows(data, sample_weight=weights)
        values: Values = {}
        for name in self.blank.dag.others:
            values |= fit_node(self.blank, name, rows).values
        return values

    def _update_node(
        self, model: Directed, name: Hashable, summary: Summary, least_sd: Floats
    ) -> tuple[Values, list[Held]]:
        """Its combinations are updated as the components of a mixture are."""
        free, shape = self.blank.named_parts[name].free_parameters(), model.key_shape(name)
        current = model.named_parts[name].members()
        blanks = [member.with_values(dict.fromkeys(free)) for member in current]
        members, held = update_set(blanks, current, summary, Constraints(Floors.plain(least_sd)))
        notes = [each.said_of(_part(model, name, j)) for j, own in enumerate(held) for each in own]
        return prefixed(name, stacked_values(members, free, shape)), notes

    def _divergences(
        self, model: Directed, following: Directed, expected: Expected[Statistics]
    ) -> tuple[Held, ...]:
        notes = list(super()._divergences(model, following, expected))
        if isinstance(expected.statistics, Scatter):
            return tuple(notes)
        for name, summary in zip(model.dag.others, expected.statistics[1], strict=True):
            free = self.blank.named_parts[name].free_parameters()
            before, after = (each.named_parts[name].members() for each in (model, following))
            for j, (last, step) in enumerate(zip(before, after, strict=True)):
                if summary.n[j] > 0 and (held := why_unsettled(last, step, summary.take(j), free)):
                    notes.append(held.said_of(_part(model, name, j)))
        return tuple(notes)


def _part(model: Directed, name: Hashable, combination: int) -> str:
    """A node under one combination of its keys, in words."""
    if not model.key_shape(name):
        return str(name)
    return f"{name} where {model.combinations_in_words(name, [combination])}"
