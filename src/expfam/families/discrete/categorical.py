"""The categorical distribution over labels of any hashable type."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from numbers import Real as RealNumber
from typing import Any

import numpy as np
from scipy import special

from expfam._types import Values
from expfam.core.options import Options, Solution
from expfam.core.stats import Fault
from expfam.data.block import Block
from expfam.data.columns import Data
from expfam.data.indexed import axis_labels
from expfam.data.labels import (
    ABSENT,
    as_list,
    is_missing,
    narrowed,
    object_array,
    positions,
    sort_order,
)
from expfam.data.row_spec import COUNT_ROWS, RowSpec
from expfam.data.support import SMALLEST
from expfam.errors import DataError
from expfam.families.bisection import bisect
from expfam.families.closed_form import ClosedFormFamily
from expfam.families.proportions import Proportions
from expfam.families.univariate import probabilities
from expfam.solvers.objective import Loss, Term, term
from expfam.summaries.base import collapsing
from expfam.summaries.counts import Counts

_UNKNOWN = -2  # the code of a label that is not a state


def checked_states(states: Any) -> tuple[Hashable, ...]:
    if isinstance(states, str | bytes) or not isinstance(states, Iterable):
        raise ValueError(f"states must be a list of labels, not {states!r}")
    labels = states.to_pylist() if hasattr(states, "to_pylist") else states
    found = tuple(as_list(narrowed(object_array(labels))))
    if not found or len(set(found)) < len(found) or any(map(is_missing, found)):
        raise ValueError(f"states must be distinct labels, none of them missing, not {states!r}")
    return found


class Categorical(ClosedFormFamily, Proportions):
    """probs[j] for the label states[j]. T indicates each state but the last.

    Without `states`, a fit takes those that the column's type declares, or else the labels seen,
    sorted. `probs` may be a mapping from state to probability; a plain vector has states 0, 1, ...
    States that are all numbers have a mean and a variance, and `cdf` goes by their values.
    Other states have neither, and `cdf` goes by their order.
    """

    states: Any
    structure_names = ("states",)

    def __init__(self, *, probs: Any = None, states: Any = None) -> None:
        states = None if states is None else checked_states(states)
        if len(labels := axis_labels(probs)) == 1 and (states is None or any(labels)):
            probs = dict(zip(labels[0] or range(len(probs)), probs.to_numpy(), strict=True))
        if isinstance(probs, Mapping):
            states = states or checked_states(probs)
            if set(states) != set(probs):
                raise ValueError(f"probs has the keys {list(probs)}, but the states are {states}")
            probs = [probs[state] for state in states]
        if states is None and np.ndim(probs):
            states = tuple(range(np.shape(probs)[-1]))
        super().__init__(probs=probs, states=states)

    def _check_together(self) -> None:
        if self.probs.shape[-1] != len(self.states):
            raise ValueError(
                f"probs has {self.probs.shape[-1]} entries for {len(self.states)} states"
            )

    @cached_property
    def row_spec(self) -> RowSpec:
        return replace(COUNT_ROWS, has_labels=True, states=self.states)

    def state_sets(self) -> list[Sequence[Hashable]]:
        return [] if self.states is None else [self.states]

    def parameter_labels(self, name: str) -> Any:
        return self.states

    @property
    def support_text(self) -> str:
        return (
            f"one of its states {list(self.states[:10])}{' ...' if len(self.states) > 10 else ''}"
        )

    def _draws(self) -> int:
        return 1

    def _labels(self) -> np.ndarray:
        return narrowed(object_array(self.states))

    def _numbers(self) -> np.ndarray | None:
        is_numeric = all(isinstance(state, RealNumber) for state in self.states)
        return np.array(self.states, dtype=np.float64) if is_numeric else None

    # Distribution

    def screen(self, data: Data) -> tuple[Any, Any, Any]:
        if self.states is None:
            raise ValueError("This needs the states: give states=, or use fit(data).model")
        found = data.numbered()
        places = positions(as_list(found.labels), self.states)
        codes = found.recoded(np.where(places == ABSENT, _UNKNOWN, places)).reshape(data.shape)
        return np.maximum(codes, 0), codes >= 0, codes == ABSENT

    def _pick(self, table: np.ndarray, codes: Any) -> Any:
        """Each row's entry of a table that has the batch's shape and a last axis."""
        if table.ndim == 1:
            return table[codes]
        shape = np.broadcast_shapes(table.shape[:-1], np.shape(codes))
        table = np.broadcast_to(table, (*shape, table.shape[-1]))
        return np.take_along_axis(table, np.broadcast_to(codes, shape)[..., None], -1)[..., 0]

    def log_density(self, x: Any) -> Any:
        return self._pick(np.log(self.probs), x)

    def _ascending(self) -> np.ndarray:
        numbers = self._numbers()
        return np.arange(len(self.states)) if numbers is None else np.argsort(numbers)

    def tail_rows(self, data: Data, upper: bool) -> Any:
        numbers, probs = self._numbers(), self.probs[..., self._ascending()]
        if numbers is None:
            codes, inside, missing = self.screen(data)
            if not np.all(inside | missing):
                raise DataError(
                    f"A label has no place in the order: cdf and sf need {self.support_text}"
                )
            passed = codes + 1
        else:
            x = data.floats()
            passed, missing = np.searchsorted(np.sort(numbers), x, "right"), np.isnan(x)
        sums = (
            self._running_sums(probs[..., ::-1])[..., ::-1] if upper else self._running_sums(probs)
        )
        return np.where(missing, np.nan, self._pick(sums, passed))

    @staticmethod
    def _running_sums(probs: np.ndarray) -> np.ndarray:
        """From exactly 0 to exactly 1."""
        sums = np.concatenate([np.zeros((*probs.shape[:-1], 1)), np.cumsum(probs, axis=-1)], -1)
        return sums / sums[..., -1:]

    def _state_at(self, q: np.ndarray) -> np.ndarray:
        order = self._ascending()
        sums, q = self._running_sums(self.probs[..., order])[..., 1:], np.maximum(q, SMALLEST)
        if sums.ndim == 1:
            return self._labels()[order[np.searchsorted(sums, q)]]
        below = np.full(np.broadcast_shapes(q.shape, sums.shape[:-1]), -1)
        found = bisect(
            lambda j: self._pick(sums, j.astype(np.intp)) >= q,
            below,
            below + len(order),
            whole=True,
        )
        return self._labels()[order[found.astype(np.intp)]]

    def quantile_rows(self, data: Data, upper: bool) -> Any:
        q = 1 - probabilities(data) if upper else probabilities(data)
        states = self._state_at(np.nan_to_num(q))
        if self._numbers() is None:
            return np.where(np.isnan(q), np.array(None), np.asarray(states, dtype=object))
        return np.where(np.isnan(q), np.nan, np.asarray(states, dtype=np.float64))

    def draw(self, rng: np.random.Generator, size: tuple[int, ...]) -> Any:
        return self._state_at(rng.random(size))

    def _mean(self) -> Any:
        numbers = self._numbers()
        return None if numbers is None else self.probs @ numbers

    def _var(self) -> Any:
        numbers = self._numbers()
        if numbers is None:
            return None
        return (self.probs * (numbers - np.asarray(self._mean())[..., None]) ** 2).sum(axis=-1)

    def _scipy(self) -> tuple[str, Values]:
        if self.batch_shape:
            raise ValueError("SciPy has no batches of this family. Use fit[key].model.to_scipy().")
        values = np.arange(len(self.states)) if self._numbers() is None else self._labels() + 0
        return "rv_discrete", {"values": (values, self.probs)}

    # Fitting

    def summarise(self, block: Block) -> Counts:
        states = self.states or block.data.categories
        return collapsing(lambda rows: Counts.of(rows, states), block)

    def first_fault(self, block: Block) -> Fault | None:
        return super().first_fault(block) if self.states else None

    def lacks_structure(self) -> bool:
        return self.states is None

    def adopt(self, summary: Counts) -> tuple[Categorical, Counts]:
        states = self.states
        if states is None:
            labels = summary.labels
            if not summary.declared:
                labels = labels[summary.counts.reshape(summary.n.size, -1).any(axis=0)]
                labels = labels[sort_order(labels)]
            if not len(labels):
                raise DataError("There is nothing to fit: every row is missing or has no weight")
            states = tuple(as_list(labels))
        return self._replace(states=states), summary.over(states)

    def contradiction(self, summary: Counts) -> tuple[Any, str] | None:
        return (
            summary.unlisted > 0,
            f"Categorical needs {self.support_text}, but the statistics have others",
        )

    def estimate(self, summary: Counts, options: Options) -> Solution:
        return Solution({"probs": summary.counts / summary.counts.sum(axis=-1, keepdims=True)})

    def mean_log_likelihood(self, summary: Counts) -> Any:
        return special.xlogy(summary.counts, self.probs).sum(axis=-1) / summary.n

    def compiled_losses(self, summary: Counts) -> list[Term]:
        return term(Loss.LOGITS, len(self.probs), np.log(self.probs), summary.counts / summary.n)

    def _unit_stderr(self, summary: Counts, free: tuple[str, ...]) -> Values:
        return {"probs": np.sqrt(self.probs * (1 - self.probs))}

    # Natural parameters

    @property
    def natural_size(self) -> int | None:
        return None if self.states is None else len(self.states) - 1

    def _with_valid_values(self, values: Values, error: type[ValueError], source: str) -> Any:
        model = super()._with_valid_values(values, error, source)
        return model if self.states else model._replace(states=tuple(range(model.probs.shape[-1])))

    def _statistic(self, x: Any) -> np.ndarray:
        return (np.asarray(x)[..., None] == np.arange(len(self.states) - 1)).astype(np.float64)

    def _entropy(self) -> Any:
        return special.entr(self.probs).sum(axis=-1)

    def _kl(self, other: Categorical) -> Any:
        places = positions(self.states, other.states)
        if len(self.states) != len(other.states) or (places == ABSENT).any():
            raise ValueError(f"kl needs the same states, not {self.states} and {other.states}")
        return super()._kl(other.with_values({"probs": other.probs[..., places]}))
