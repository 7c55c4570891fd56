"""The tables that are left on some variables when all the others are summed out."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from expfam._build import kernels
from expfam._types import Codes, Floats
from expfam.data.labels import ABSENT
from expfam.graphs.inference.answers import Answers
from expfam.graphs.inference.graph import FactorGraph
from expfam.graphs.inference.ordering import adjacency


def summed_out(
    graph: FactorGraph,
    log_tables: Floats,
    evidence: Codes,
    kept: Sequence[int],
    infer: Callable[[FactorGraph, Floats, Codes], Answers],
) -> tuple[FactorGraph, Floats]:
    """A graph of the same variables, in which only the kept and the observed ones have tables.

    Each connected group of the others becomes one table, over the kept variables that it touches.
    """
    from scipy.sparse.csgraph import connected_components

    is_summed = evidence == ABSENT
    is_summed[list(kept)] = False
    n_groups, groups = connected_components(adjacency(graph, is_summed), directed=False)
    # The factors that touch no summed variable go in a last group, and stay as they are.
    of_places = np.where(is_summed, groups, n_groups)[graph.scopes]
    of_factors = np.minimum.reduceat(of_places, graph.edges[:-1]).astype(np.int32)
    order, starts = kernels.group_order(of_factors, n_groups + 1)
    tables, scope_list = graph.split(log_tables), graph.scope_list
    untouched = order[starts[n_groups] :].tolist()
    scopes, logs = [scope_list[f] for f in untouched], [tables[f].reshape(-1) for f in untouched]
    for group in np.unique(of_factors[of_factors < n_groups]):
        factors = order[starts[group] : starts[group + 1]].tolist()
        members = sorted({v for f in factors for v in scope_list[f]})
        place = {v: i for i, v in enumerate(members)}
        border = [v for v in members if not is_summed[v] and evidence[v] == ABSENT]
        if border:
            own_scopes = [[place[v] for v in scope_list[f]] for f in factors]
            own_tables = np.concatenate([tables[f].reshape(-1) for f in factors])
            own = infer(
                FactorGraph.of(graph.cards[members], own_scopes), own_tables, evidence[members]
            )
            scopes.append(border)
            logs.append(np.log(own.joint([place[v] for v in border])).reshape(-1))
    # So that there is a table, whatever was kept.
    scopes.append([kept[0]])
    logs.append(np.zeros(graph.cards[kept[0]]))
    return FactorGraph.of(graph.cards, scopes), np.concatenate(logs)
