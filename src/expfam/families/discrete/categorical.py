"""The categorical distribution over labels of any hashable type."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from numbers import Real as RealNumber
from typing import Any, Self

import numpy as np
from scipy import special

from expfam._types import Array, Bools, Codes, Floats, Ints, Shape, Values
from expfam.core.components import Entries, FlatLabels
from expfam.core.options import Options, Solution
from expfam.core.protocols import Contradiction, Sufficient
from expfam.core.stats import Fault
from expfam.data.block import Block
from expfam.data.columns import Data
from expfam.data.indexed import axis_labels
from expfam.data.labels import (
    ABSENT,
    Places,
    as_list,
    is_missing,
    narrowed,
    object_array,
    positions,
    sort_order,
)
from expfam.data.row_spec import COUNT_ROWS, RowSpec
from expfam.data.support import SMALLEST
from expfam.errors import NOTHING, DataError
from expfam.families.bisection import bisect
from expfam.families.proportions import Proportions
from expfam.families.univariate import Univariate, probabilities
from expfam.solvers.objective import Loss, Term, term
from expfam.summaries.base import collapsing
from expfam.summaries.counts import Counts

_UNKNOWN = -2  # the code of a label that is not a state


def checked_states(states: Any) -> tuple[Hashable, ...]:
    """The user's states as plain labels; a ValueError unless they are distinct and present."""
    if isinstance(states, str | bytes) or not np.iterable(states):
        raise ValueError(f"states must be a list of labels, not {states!r}")
    labels = states.to_pylist() if hasattr(states, "to_pylist") else states
    found = tuple(as_list(narrowed(object_array(labels))))
    if not found or len(set(found)) < len(found) or any(map(is_missing, found)):
        raise ValueError(f"states must be distinct labels, none of them missing, not {states!r}")
    return found


def _pick(table: Floats, codes: Array) -> Floats:
    """Each row's entry of a table that has the batch's shape and a last axis."""
    if table.ndim == 1:
        picked: Floats = table[codes]
        return picked
    shape = np.broadcast_shapes(table.shape[:-1], np.shape(codes))
    table = np.broadcast_to(table, (*shape, table.shape[-1]))
    return np.take_along_axis(table, np.broadcast_to(codes, shape)[..., None], -1)[..., 0]


def _tail_sums(probs: Floats, upper: bool) -> Floats:
    """The mass of the first j entries, or of the rest, for j from 0 to k. It ends at 0 and 1."""
    if upper:
        return _tail_sums(probs[..., ::-1], upper=False)[..., ::-1]
    sums: Floats = np.concatenate([np.zeros((*probs.shape[:-1], 1)), probs.cumsum(axis=-1)], -1)
    return sums / sums[..., -1:]


def _first_reaching(levels: Floats, goals: Floats) -> Ints:
    """For each goal, the first of some rising levels that is at least as high. The last one is."""
    if levels.ndim == 1:
        return np.searchsorted(levels, goals)
    before = np.full(np.broadcast_shapes(goals.shape, levels.shape[:-1]), -1.0)

    def reached(places: Floats) -> Bools:
        return _pick(levels, places.astype(np.intp)) >= goals

    found: Floats = bisect(reached, before, before + levels.shape[-1], whole=True)
    return found.astype(np.intp)


class Categorical(Univariate[Counts], Proportions[Counts], Sufficient[Counts], FlatLabels):
    """The categorical distribution, for labels of any hashable type.

    It suits answers, classes and any other column with a few distinct values. The mass is::

        probs[j] for the label states[j]

    Probabilities that are given are held fixed, and if left out are estimated by `fit`.

    Parameters
    ----------
    probs : array, mapping or Series, optional
        Probabilities that sum to 1. A mapping or a Series goes from state to probability; a plain
        vector has the states 0, 1, ..., unless `states` is given.
    states : list, optional
        The labels, in order. Without them, a fit takes those that the column's type declares, or
        else the labels seen, sorted.

    Notes
    -----
    States that are all numbers have a mean and a variance, and `cdf` goes by their values. Other
    states have neither, and `cdf` goes by their order.

    In SciPy this is ``rv_discrete(values=(states, probs))``. The sufficient statistic T indicates
    each state but the last.

    The estimates are the shares of the states, so one that was never seen has probability 0.

    Examples
    --------
    >>> model = ef.Categorical().fit(["b", "a", "b", "b"]).model
    >>> model
    Categorical(states=('a', 'b'), probs=[0.25, 0.75])
    >>> model.pdf(["a", "z"])
    array([0.25, 0.  ])
    """

    states: tuple[Hashable, ...] | None
    structure_names = ("states",)

    def __init__(self, *, probs: Any = None, states: Any = None) -> None:
        states = None if states is None else checked_states(states)
        labels = axis_labels(probs)
        # The index of a Series names the states, unless it is the default and they are given.
        if len(labels) == 1 and (states is None or any(labels)):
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
        n_probs, n_states = self.probs.shape[-1], len(self.known_states())
        if n_probs != n_states:
            raise ValueError(f"probs has {n_probs} entries for {n_states} states")

    def known_states(self) -> tuple[Hashable, ...]:
        """The states; a ValueError if they are left for the data to show."""
        if self.states is None:
            raise ValueError("This needs the states: give states=, or use fit(data).model")
        return self.states

    def with_states(self, states: tuple[Hashable, ...]) -> Self:
        """A copy with these states, unchecked."""
        return self._replace(states=states)

    @cached_property
    def row_spec(self) -> RowSpec:
        return replace(COUNT_ROWS, has_labels=True, states=self.states)

    def state_sets(self) -> list[Sequence[Hashable]]:
        return [self.states] if self.states else []

    def parameter_labels(self, name: str) -> tuple[Hashable, ...] | None:
        return self.states

    @property
    def support_text(self) -> str:
        states = self.known_states()
        return f"one of its states {list(states[:10])}{' ...' if len(states) > 10 else ''}"

    def remedy_for(self, row: Data) -> str:
        return "Add it to states=, or leave states= and probs= out to take the labels of the data."

    def _n_trials(self) -> int:
        return 1

    def _labels(self) -> Array:
        return narrowed(object_array(self.known_states()))

    def _numbers(self) -> Floats | None:
        """The states as floats, if they are all numbers."""
        is_numeric = all(isinstance(state, RealNumber) for state in self.known_states())
        return np.array(self.states, dtype=np.float64) if is_numeric else None

    def _ascending(self) -> Ints:
        """The order of the states: by value if they are numbers, and otherwise as given."""
        numbers = self._numbers()
        return np.arange(len(self.known_states())) if numbers is None else np.argsort(numbers)

    @cached_property
    def _places(self) -> Places:
        return Places.of(self.known_states())

    @cached_property
    def _log_probs(self) -> Floats:
        return np.log(self.probs)

    # Distribution

    def screen(self, data: Data) -> tuple[Codes, Bools, Bools]:
        """The formulas take a row as the position of its state."""
        found = data.numbered()
        places = positions(as_list(found.labels), self._places)
        codes = found.recoded(np.where(places == ABSENT, _UNKNOWN, places)).reshape(data.shape)
        return np.maximum(codes, 0), codes >= 0, codes == ABSENT

    def logpdf_rows(self, data: Data) -> Floats:
        codes, inside, missing = self.screen(data)
        log_mass = _pick(self._log_probs, codes)
        if np.all(inside):
            return log_mass
        return np.where(inside, log_mass, np.where(missing, 0.0, -np.inf))

    def tail_rows(self, data: Data, upper: bool) -> Floats:
        numbers = self._numbers()
        n_up_to: Array  # how many states are at or below each row
        if numbers is None:
            codes, inside, missing = self.screen(data)
            if not np.all(inside | missing):
                raise DataError(
                    f"A label has no place in the order: cdf and sf need {self.support_text}"
                )
            n_up_to = codes + 1
        else:
            x = data.floats()
            n_up_to, missing = np.searchsorted(np.sort(numbers), x, "right"), np.isnan(x)
        tails = _tail_sums(self.probs[..., self._ascending()], upper)
        return np.where(missing, np.nan, _pick(tails, n_up_to))

    def _state_at(self, q: Floats, upper: bool) -> Array:
        """The least possible state whose upper tail is at most q, or lower tail at least q."""
        order = self._ascending()
        probs = self.probs[..., order]
        tails = _tail_sums(probs, upper)[..., 1:]
        if upper:
            first_possible = np.argmax(probs > 0, axis=-1)
            places = np.maximum(_first_reaching(-tails, -q), first_possible)
        else:
            places = _first_reaching(tails, np.maximum(q, SMALLEST))
        states: Array = self._labels()[order[places]]
        return states

    def quantile_rows(self, data: Data, upper: bool) -> Array:
        q = probabilities(data)
        states = self._state_at(np.nan_to_num(q), upper)
        if self._numbers() is None:
            return np.where(np.isnan(q), np.array(None), np.asarray(states, dtype=object))
        return np.where(np.isnan(q), np.nan, np.asarray(states, dtype=np.float64))

    def draw(self, rng: np.random.Generator, size: Shape) -> Array:
        return self._state_at(rng.random(size), upper=False)

    def _mean(self) -> Floats | None:
        numbers = self._numbers()
        return None if numbers is None else self.probs @ numbers

    def _var(self) -> Floats | None:
        numbers = self._numbers()
        if numbers is None:
            return None
        deviations = numbers - np.asarray(self._mean())[..., None]
        variance: Floats = (self.probs * deviations**2).sum(axis=-1)
        return variance

    def to_scipy(self) -> Any:
        """The same distribution as a scipy.stats object.

        Returns
        -------
        scipy.stats.rv_discrete
            Over the states if they are all numbers, and otherwise over their positions.

        Examples
        --------
        >>> float(ef.Categorical(probs={10: 0.25, 20: 0.75}).to_scipy().mean())
        17.5
        """
        from scipy.stats import rv_discrete  # slow to import, and fitting does not need it

        self.require_set("to_scipy")
        if self.batch_shape:
            raise ValueError("SciPy has no batches of this family. Use fit[key].model.to_scipy().")
        # Adding 0 makes integers of booleans.
        values = np.arange(len(self.probs)) if self._numbers() is None else self._labels() + 0
        return rv_discrete(values=(values, self.probs))

    # Fitting

    def summarise(self, block: Block) -> Counts:
        states = self.states or block.data.categories
        return collapsing(lambda rows: Counts.of(rows, states), block)

    def first_fault(self, block: Block) -> Fault | None:
        return super().first_fault(block) if self.states else None

    def lacks_structure(self) -> bool:
        return self.states is None

    def adopt(self, summary: Counts) -> tuple[Self, Counts]:
        states = self.states
        if states is None:
            labels = summary.labels
            if not summary.declared:
                labels = labels[summary.counts.reshape(summary.n.size, -1).any(axis=0)]
                labels = labels[sort_order(labels)]
            if not len(labels):
                raise DataError(NOTHING)
            states = tuple(as_list(labels))
        return self.with_states(states), summary.over(states)

    def contradiction(self, summary: Counts) -> Contradiction | None:
        message = f"Categorical needs {self.support_text}, but the statistics have others"
        return Contradiction(np.greater(summary.unlisted, 0), message)

    def estimate(self, summary: Counts, options: Options) -> Solution:
        return Solution({"probs": summary.counts / summary.counts.sum(axis=-1, keepdims=True)})

    def mean_log_likelihood(self, summary: Counts) -> Floats:
        total: Floats = special.xlogy(summary.counts, self.probs).sum(axis=-1)
        return total / summary.n

    def compiled_losses(self, summary: Counts) -> list[Term]:
        return term(Loss.LOGITS, len(self.probs), np.log(self.probs), summary.counts / summary.n)

    def _unit_stderr(self, summary: Counts, free: tuple[str, ...]) -> Values:
        return {"probs": np.sqrt(self.probs * (1 - self.probs))}

    # As a component

    def _outcome_counts(self, summary: Counts) -> Floats:
        return summary.counts

    def flat_entries(self, width: int, is_diagonal: bool) -> Entries:
        return [np.nan] * len(self.known_states()) if self.probs is None else list(self.probs)

    def with_flat_entries(self, entries: Entries, width: int) -> Self:
        return self.with_values({"probs": np.array(entries)})

    def label_places(self, data: Data) -> tuple[Codes, Bools, Bools]:
        return self.screen(data)

    # Natural parameters

    @property
    def natural_size(self) -> int | None:
        return None if self.states is None else len(self.states) - 1

    def _with_valid_values(self, values: Values, error: type[ValueError], source: str) -> Self:
        model = super()._with_valid_values(values, error, source)
        return model if self.states else model.with_states(tuple(range(model.probs.shape[-1])))

    def _statistic(self, x: Codes) -> Floats:
        all_but_last = np.arange(len(self.known_states()) - 1)
        return np.equal(np.asarray(x)[..., None], all_but_last).astype(np.float64)

    def _entropy(self) -> Floats:
        entropy: Floats = special.entr(self.probs).sum(axis=-1)
        return entropy

    def _kl(self, other: Categorical) -> Floats:
        ours, theirs = self.known_states(), other.known_states()
        places = positions(ours, theirs)
        if len(ours) != len(theirs) or (places == ABSENT).any():
            raise ValueError(f"kl needs the same states, not {self.states} and {other.states}")
        return super()._kl(other.with_values({"probs": other.probs[..., places]}))
