"""From a table to the fit of its best graph: one search or, where it has gaps, structural EM."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from math import inf, log, prod
from typing import Any

import numpy as np

from expfam._types import Seed
from expfam.data.labels import shortened
from expfam.errors import ConvergenceWarning, DataError
from expfam.families.base import BaseFamily
from expfam.families.continuous.normal import Normal
from expfam.graphs.directed.base import Directed
from expfam.graphs.directed.dag import DEFAULT_FAMILY
from expfam.graphs.directed.driver import Settings, fit_network
from expfam.graphs.directed.linked import group_keys, linked_groups
from expfam.graphs.directed.structure.completion import completed
from expfam.graphs.directed.structure.exact import best_forest, best_of_all
from expfam.graphs.directed.structure.orders import OrderSearch
from expfam.graphs.directed.structure.proposals import proposed_parents
from expfam.graphs.directed.structure.rules import Rules
from expfam.graphs.directed.structure.scores import Scores
from expfam.graphs.directed.structure.sets import members
from expfam.graphs.directed.structure.table import Table
from expfam.regression.regression import Regression
from expfam.results.figures import UNFINISHED
from expfam.results.fit import Fit
from expfam.solvers.em import EM

SCORES = ("bic", "bdeu")
ALWAYS_EXACT, EVER_EXACT = 6, 10  # nodes; between these, if all their sets are cheap to count
EXACT_WORK = 2**25  # rows times sets
MOST_EM_ROUNDS = 30
EM_PATIENCE = 2  # rounds that gain nothing, after which structural EM ends
MOST_LINKED_CELLS = 256  # each of which costs a pass over some rows in every step of EM
# The pseudocount lets any gap be filled.
ROUGH = Settings(pseudocount=0.1, solver=EM(tol=1e-5, max_iter=20), pools=True)


class Learner:
    """`network` is the constructor, and `settings` and `reading` are those of the last fit."""

    def __init__(
        self,
        table: Table,
        rules: Rules,
        score: str,
        network: Callable[..., Directed],
        settings: Settings,
        reading: Mapping[str, Any],
        rng: Seed,
    ) -> None:
        if score == "bdeu" and not table.is_labelled.all():
            numbers = [name for name, own in zip(table.names, table.states, strict=True) if not own]
            raise ValueError(
                f'score="bdeu" is for labels, but {shortened(numbers)} hold numbers. Use "bic".'
            )
        self._table, self._rules, self._score, self._network = table, rules, score, network
        self._settings, self._reading = settings._replace(pools=True), reading
        self._workers = reading.get("workers")
        self._rng = np.random.default_rng(0 if rng is None else rng)
        self._barred = 0  # the set of columns that structural EM may not use as parents

    def learn(self) -> Fit:
        """The fit of the graph that it finds, with notes on how."""
        table, start = self._table, None
        how = "BIC" if self._score == "bic" else "BDeu"
        if table.has_gaps.any():
            parents, start = self._structural_em()
            how += " and structural EM, from all the rows"
        else:
            parents = self._search(self._scores(table), self._rules)
        fit = self._fit(parents, table, self._settings._replace(start=start))
        fit.notes += (f"The graph was learned by {how}. The errors take it as given.", *table.notes)
        if barred := [table.names[column] for column in members(self._barred)]:
            fit.notes += (
                f"{shortened(barred)} were allowed no children, since their gaps would link too "
                "many labels for an exact fit. Fill or drop some gaps to lift that.",
            )
        return fit

    def _scores(self, table: Table) -> Scores:
        """A parameter has the price that all the rows set, in any part or filling of them."""
        if self._score == "bdeu":
            return Scores(table, prior=self._settings.equivalent_sample_size or 1)
        price = log(self._table.n) / 2
        return Scores(table, price=price, skips_hopeless=not any(self._rules.required))

    def _search(self, scores: Scores, rules: Rules) -> list[int]:
        table, n_nodes = scores.table, len(rules.allowed)
        for node, parents in enumerate(rules.required):
            if parents and scores.family(node, members(parents)) == -inf:
                raise DataError(
                    f"{table.names[node]!r} cannot be fitted with the parents that are required: "
                    "they have too many combinations for the rows. Put fewer in require=."
                )
        if not rules.most_parents:
            return rules.required
        if rules.most_parents == 1 and rules.has_no_direction:
            return best_forest(scores)
        n_rows_read = table.n_rows if table.is_labelled.any() else 1
        if n_nodes <= ALWAYS_EXACT or (
            n_nodes <= EVER_EXACT and n_rows_read << n_nodes <= EXACT_WORK
        ):
            return best_of_all(scores, rules)
        return OrderSearch(scores, rules, self._rng, self._workers).run()

    def _blank(self, parents: Sequence[int]) -> Directed:
        """The network with this graph, and no values."""
        table, names, edges = self._table, self._table.names, []
        nodes: dict[Hashable, BaseFamily] = {}
        for name, states, own in zip(names, table.states, map(members, parents), strict=True):
            edges += [(names[parent], name) for parent in own]
            inputs = [names[parent] for parent in own if not table.is_labelled[parent]]
            nodes[name] = DEFAULT_FAMILY if states else _normal_on(name, inputs)
        declared = {name: own for name, own in zip(names, table.states, strict=True) if own}
        return self._network(edges, nodes, declared)

    def _fit(self, parents: Sequence[int], table: Table, settings: Settings) -> Fit:
        reading = {**self._reading, "sample_weight": table.row_weights}
        return fit_network(self._blank(parents), table.frame(), settings, reading)

    def _structural_em(self) -> tuple[list[int], Directed]:
        """Fill the gaps from the network, search on those rows, and fit the new graph to the real
        ones. The graphs are compared on the real rows, which the filling cannot flatter.
        """
        table, rules = self._table, self._rules
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model = self._fit([0] * len(table.names), table, ROUGH).model
            best, best_score, idle = (rules.required, model), -inf, 0
            settled = None  # the last graph, if its fit has nothing more to gain
            for round_number in range(MOST_EM_ROUNDS):
                whole = completed(table, model, self._rng, self._workers)
                scores, unpriced = self._scores(whole), Scores(whole)
                if round_number:
                    parents = self._tractable_search(scores, rules)
                else:
                    parents = self._tractable_search(unpriced, self._first_rules(unpriced))
                if parents != settled:
                    start = self._fit(parents, whole, ROUGH).model
                    fit = self._fit(parents, table, ROUGH._replace(start=start))
                    settled = None if fit.status in UNFINISHED else parents
                model, penalty = fit.model, unpriced.total(parents) - scores.total(parents)
                score = fit.loglik - penalty
                idle = 0 if score > best_score + 0.5 else idle + 1
                if score > best_score:
                    best, best_score = (parents, model), score
                if idle == EM_PATIENCE:
                    break
                rules = rules._replace(start=parents)
        return best

    def _first_rules(self, unpriced: Scores) -> Rules:
        """They allow only the user's start, or else a forest of the pairs that pay."""
        rules = self._rules
        if any(rules.start):
            return rules.within(rules.start)
        most_parents = max(min(rules.most_parents, 1), *(own.bit_count() for own in rules.required))
        proposed = proposed_parents(self._table, unpriced, rules, self._scores)
        return rules.within(proposed)._replace(most_parents=most_parents)

    def _tractable_search(self, scores: Scores, rules: Rules) -> list[int]:
        """Bar more columns from being parents until the best graph's gaps can be summed out."""
        while True:
            parents = self._search(scores, rules.within([~self._barred] * len(rules.allowed)))
            if not (costly := self._costly_parents(parents)):
                return parents
            self._barred |= sum(1 << column for column in costly[: (len(costly) + 1) // 2])

    def _costly_parents(self, parents: list[int]) -> list[int]:
        """The numbers whose gaps link too many labels, with those of most gaps first."""
        table = self._table
        if not (table.is_labelled.any() and (table.has_gaps & ~table.is_labelled).any()):
            return []
        network, costly = self._blank(parents), 0
        for group in linked_groups(network.dag, table.frame()):
            cards = network.variables.cards[group_keys(network.dag, group)]
            if prod(cards.tolist()) > MOST_LINKED_CELLS:
                for child in map(table.names.index, group):
                    costly |= parents[child] & ~self._rules.required[child]
        gapped = [c for c in members(costly) if table.has_gaps[c] and not table.is_labelled[c]]
        return sorted(gapped, key=lambda column: -np.isnan(table.columns[column]).sum())


def _normal_on(name: Hashable, inputs: list[Hashable]) -> BaseFamily:
    # A name that is a tuple would be read as an interaction.
    terms = [(each,) if isinstance(each, tuple) else each for each in inputs]
    return Regression(Normal(), name, terms) if terms else Normal()
