"""What a Bayesian network says of rows and of evidence: their likelihood, and what they lack."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from expfam._types import Array, Floats
from expfam.core.reading import Reader
from expfam.data.block import Block
from expfam.data.columns import Data, FrameData
from expfam.data.labels import Encoded
from expfam.data.limits import MAX_MEMORY
from expfam.errors import DataError
from expfam.graphs.directed import leaves
from expfam.graphs.directed.base import Directed
from expfam.graphs.directed.dag import is_linear_gaussian
from expfam.graphs.directed.row_graph import RowGraph
from expfam.graphs.directed.rows import BayesRows, evidence_row
from expfam.graphs.factors import Factor

CELLS = 2**18  # in a block of rows that is inferred


def _by_block(
    spec: BayesRows,
    data: Any,
    function: Callable[[Block], Array],
    workers: int | None,
    empty: Array,
) -> Array:
    """The function's results for every row, in order. `empty` is the answer for no rows."""
    with np.errstate(all="ignore"):
        reader = Reader(replace(spec, block_cells=CELLS), data, workers=workers, every_row=True)
        results: Array = reader.by_row(function, empty)
    return results


def _require_known_labels(model: Directed, block: Block) -> None:
    if fault := model.first_fault(block):
        raise DataError(f"{fault.rule}, but has {fault.value!r} at index {fault.position}")


def _require_possible(model: Directed, block: Block, log_probabilities: Floats) -> None:
    impossible = ~(log_probabilities > -np.inf)
    if impossible.any():
        _require_known_labels(model, block)
        position = block.position(int(impossible.argmax()))
        raise DataError(
            f"The row at index {position} is impossible: the network gives it a probability of 0. "
            "A fit with pseudocount=1 has no such cells in its tables."
        )


def logpdf_rows(model: Directed, data: Data) -> Floats:
    """The log probability of each of some aligned rows, with its gaps summed out."""
    if not data.shape[0]:
        return np.zeros(0)
    if model.dag.is_linear and (has_gaps := data.missing().any(axis=1)).any():
        scores = np.empty(data.shape[0])
        scores[has_gaps] = model.joint_normal.logpdf_rows(data.take(np.flatnonzero(has_gaps)))
        scores[~has_gaps] = logpdf_rows(model, data.take(np.flatnonzero(~has_gaps)))
        return scores
    return RowGraph(model, data).log_probabilities()


def logpdf(model: Directed, data: Any, workers: int | None) -> Floats:
    """The same for the user's data, in which a label that is no state is an error."""

    def of_block(block: Block) -> Floats:
        scores = logpdf_rows(model, block.data)
        if scores.min() == -np.inf:
            _require_known_labels(model, block)
        return scores

    return _by_block(model.row_spec, data, of_block, workers, np.zeros(0))


def predict_proba(model: Directed, data: Any, target: Hashable, workers: int | None) -> Floats:
    """The probability of each of the target's states, given the other cells of each row."""
    dag = model.dag
    if dag.checked_node(target) not in dag.place:
        raise ValueError(
            f"predict_proba needs a Categorical target, and {target!r} is not. Use predict."
        )
    if users := [name for name in dag.others if target in dag.inputs(name)]:
        raise ValueError(f"{target!r} cannot be the target: {users[0]!r} regresses on its value")
    place = dag.place[target]
    n_states = model.variables.cards[place]

    def of_block(block: Block) -> Floats:
        totals, probabilities = RowGraph(model, block.data).probabilities([place], MAX_MEMORY)
        _require_possible(model, block, totals)
        return probabilities

    without_target = replace(model.row_spec, latent=(*model.latent, target))
    return _by_block(without_target, data, of_block, workers, np.zeros((0, n_states)))


def predict(model: Directed, data: Any, target: Hashable, workers: int | None) -> Array:
    """The target's likeliest state, or else its mean, given the other cells of each row."""
    dag = model.dag
    if dag.checked_node(target) in dag.place:
        likeliest = predict_proba(model, data, target, workers).argmax(axis=1)
        return model.variables.column(dag.place[target], likeliest)

    def of_block(block: Block) -> Floats:
        if dag.is_linear:
            return _with_means(model, block.data)[:, dag.names.index(target)]
        totals, means = leaves.means(model, target, block.data)
        _require_possible(model, block, totals)
        return means

    without_target = replace(model.row_spec, latent=(*model.latent, target))
    return _by_block(without_target, data, of_block, workers, np.zeros(0))


def _with_means(model: Directed, rows: Data) -> Floats:
    """Those of a linear-Gaussian network, with conditional means in their gaps."""
    numbers = rows.floats()
    if np.isinf(numbers).any():
        raise DataError("A linear-Gaussian network needs finite numbers")
    return model.joint_normal.fill_gaps(numbers).rows


def filled_columns(
    model: Directed, rows: FrameData, workers: int | None
) -> Mapping[Hashable, Array | Encoded]:
    """The columns that `impute` fills, with no gaps."""
    dag = model.dag
    if dag.is_linear:
        return dict(zip(dag.names, _with_means(model, rows).T, strict=True))
    gapped = [name for name in dag.others if rows.column_named(name).missing().any()]
    if refused := [name for name in gapped if not is_linear_gaussian(dag.families[name])]:
        raise DataError(
            f"impute fills Categorical nodes and linear Normal ones, but {refused[0]!r} has gaps. "
            "Fill those first, as by predict, or drop their rows."
        )

    def of_block(block: Block) -> Floats:
        graph = RowGraph(model, block.data, wanted=gapped)
        totals, codes = graph.likeliest_states(MAX_MEMORY)
        _require_possible(model, block, totals)
        numbers = graph.completed(codes, None)
        return np.column_stack([codes, *(numbers[name] for name in gapped)])

    n_codes = len(model.variables.cards)
    empty = np.zeros((0, n_codes + len(gapped)))
    codes, means = np.split(_by_block(model.row_spec, rows, of_block, workers, empty), [n_codes], 1)
    labels = model.decode_columns(codes.astype(np.int32))
    return {**labels, **dict(zip(gapped, means.T, strict=True))}


@np.errstate(all="ignore")
def split_evidence(
    model: Directed, evidence: Mapping[Hashable, Any] | None
) -> tuple[dict[Hashable, Any], list[Factor]]:
    """The evidence on labelled nodes; and the likelihood of each other one, over its keys."""
    dag = model.dag
    if not dag.labelled:
        raise ValueError(
            "infer gives the probabilities of Categorical nodes, and there are none. For a "
            "linear-Gaussian network use to_multivariate_normal().condition(evidence)."
        )
    given = {dag.checked_node(name): value for name, value in dict(evidence or {}).items()}
    factors = []
    if not given.keys().isdisjoint(dag.others):
        for keys, densities in RowGraph(model, evidence_row(dag, given)).likelihoods:
            # With no keys it is a constant, which any variable can carry.
            scope = keys or [0]
            if densities.any():
                table = np.resize(densities, model.variables.cards[scope])
                factors.append(Factor(scope, table.reshape(-1)))
    return {name: value for name, value in given.items() if name in dag.place}, factors
