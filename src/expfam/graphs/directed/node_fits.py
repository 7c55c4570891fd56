"""The fit of a node that is not labelled: its family's own, with a group for each combination."""

from __future__ import annotations

import warnings
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from math import prod
from typing import NamedTuple, TypeVar

import numpy as np

from expfam._types import Floats, Shape, Values
from expfam.core.composite import prefixed
from expfam.core.options import Options
from expfam.core.reading import Reader
from expfam.core.rows import Rows, RowsView
from expfam.data.block import Block
from expfam.data.groups import Groups
from expfam.errors import NOTHING, ConvergenceWarning, DataError, GroupWarning, NoMLEError
from expfam.families.base import BaseFamily
from expfam.fitting.sufficient import gather
from expfam.graphs.directed.base import Directed
from expfam.graphs.directed.rows import own_columns
from expfam.results.fit import Fit
from expfam.solvers.newton import Newton

ROUGH_STEPS = 2  # from the first guess, where there is no maximum to go on to

D = TypeVar("D", bound=Directed)


class NodeRows(RowsView):
    """A network's rows as one node's family sees them.

    If `grouped`, they are a batch over the combinations of its keys, and a row that lacks a key
    has no weight.
    """

    def __init__(self, rows: Reader, model: Directed, name: Hashable, grouped: bool) -> None:
        rows = rows.for_few_columns(1 + len(model.dag.parents[name]))
        key_shape = model.key_shape(name)
        self._shape = (prod(key_shape),) if grouped and key_shape else None
        change = partial(_by_combination if self._shape else _ungrouped, model, name)
        head = None if rows.head is None else own_columns(model.dag, name, rows.head)
        super().__init__(rows, change, head)

    @property
    def shape(self) -> Shape | None:
        return self._shape


def _ungrouped(model: Directed, name: Hashable, block: Block) -> Block:
    return block.holding(own_columns(model.dag, name, block.data))


def _by_combination(model: Directed, name: Hashable, block: Block) -> Block:
    codes = model.combinations_in(name, block.data)
    n_groups = prod(model.key_shape(name))
    return replace(
        block,
        data=own_columns(model.dag, name, block.data),
        weights=(codes >= 0) * (1.0 if block.weights is None else block.weights),
        codes=np.maximum(codes, 0),
        n_groups=n_groups,
        groups=Groups((np.arange(n_groups),), ("index",)),
    )


class NodeFit(NamedTuple):
    """One node's estimate."""

    values: Values  # its free parameters, as the network names and shapes them
    fit: Fit  # its family's, which is a batch if the node has keys
    lacking: list[int]  # the combinations with no estimate, which take that of all the rows
    pooled_loglik: float  # of the rows in those


def fit_node(
    model: Directed, name: Hashable, rows: Reader, for_start: bool = False, pools: bool = False
) -> NodeFit:
    """From the rows that have all its keys.

    A combination whose rows give no estimate is an error, unless it `pools` or is a start for EM.
    """
    try:
        return _fit_node(model, name, rows, for_start or pools)
    except (DataError, NoMLEError) as error:
        cause = str(error)
        if for_start and cause == NOTHING:
            cause = "no row has it with all its inputs. Pass start="
        raise type(error)(f"Node {name!r}: {cause}") from None


def _fit_node(model: Directed, name: Hashable, rows: Reader, pools: bool) -> NodeFit:
    node = model.named_parts[name]
    options = Options(node.free_parameters(), workers=rows.workers)
    family = node.flat if node.family.batch_shape else node.family
    with warnings.catch_warnings(action="ignore", category=GroupWarning):
        fit = family.fit_rows(NodeRows(rows, model, name, grouped=True), options)
    values = {key: np.array(fit.flat_params[key]) for key in options.free}
    lacking, pooled_loglik = np.flatnonzero(fit.failed).tolist(), 0.0
    if lacking:
        pooled = _pooled_fit(
            node.first_member(), NodeRows(rows, model, name, grouped=False), options
        )
        unfitted = np.flatnonzero(fit.failed & (fit.status != "no_data")).tolist()
        if unfitted and not pools:
            where = model.combinations_in_words(name, unfitted)
            raise NoMLEError(
                f"its rows with {where} have no finite estimate of its {family.model_name}. Merge "
                "those states with others, drop their rows, or hold a parameter fixed."
            )
        if unfitted:
            of_block = partial(_loglik_within, pooled.model, unfitted)
            pooled_loglik = sum(NodeRows(rows, model, name, grouped=True).collect(of_block))
        for key, value in values.items():
            value[lacking] = pooled.flat_params[key]
    if shape := model.key_shape(name):
        values = {key: _over_keys(value, shape) for key, value in values.items()}
    return NodeFit(prefixed(name, values), fit, lacking, pooled_loglik)


def _loglik_within(family: BaseFamily, combinations: list[int], block: Block) -> float:
    """Of the whole rows that have any of these."""
    assert block.codes is not None
    weights = block.row_weights()
    rows = np.flatnonzero(np.isin(block.codes, combinations) & (weights > 0))
    return float(np.nansum(weights[rows] * family.logpdf_rows(block.data.take(rows))))


def _pooled_fit(family: BaseFamily, rows: Rows, options: Options) -> Fit:
    """The fit of all the rows, which stands in for that of a combination that has none."""
    try:
        return family.fit_rows(rows, options)
    except NoMLEError:
        if family.as_sufficient() is not None or family.row_spec.target is not None:
            raise
    # Groups that each have a maximum may have none together, as Student's t with two modes. Then
    # any member that describes the rows fairly will do.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return family.fit_rows(rows, options._replace(solver=Newton(max_iter=ROUGH_STEPS)))


def stacked_values(members: Sequence[BaseFamily], names: Iterable[str], key_shape: Shape) -> Values:
    """Some parameters of a node, from its member for each combination."""
    each = [member.parameter_values() for member in members]
    return {name: _over_keys(np.array([own[name] for own in each]), key_shape) for name in names}


def _over_keys(value: Floats, key_shape: Shape) -> Floats:
    """A value whose first axis is over the combinations, with an axis for each key instead."""
    return value.reshape(key_shape + value.shape[1:])


def adopt_structure(model: D, rows: Reader) -> D:
    """With what only the data can tell a node's family, such as where a statistic has steps."""
    nodes = dict(model.named_parts)
    for name in model.dag.others:
        node = nodes[name]
        if node.family.lacks_structure():
            member = node.first_member()
            part = gather(member, NodeRows(rows, model, name, grouped=False)).part
            assert part is not None
            adopted, _ = member.adopt(part.summary.take(0))
            nodes[name] = node.with_family(adopted.with_values(node.parameter_values()))
    return model.with_parts(list(nodes.values()))
