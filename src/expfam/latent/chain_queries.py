"""What an HMM can tell of some rows: their likelihood, their states, and those to come."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from expfam._build import kernels
from expfam._types import Array, Floats, Ints
from expfam.data.blas import serial_blas
from expfam.data.block import Block
from expfam.data.columns import Data
from expfam.data.containers import as_data
from expfam.data.limits import checked_count, require_memory
from expfam.errors import DataError
from expfam.latent.components import on_a_line
from expfam.latent.groups.fitting import map_groups
from expfam.latent.groups.rows import Group, GroupRows
from expfam.latent.hidden import Hidden
from expfam.latent.mixture import Mixture
from expfam.latent.predictive import given_earlier, given_others, mixed_tail, steps_ahead
from expfam.latent.smoothing import Smoother, edges_in

CONDITIONS = {"earlier": given_earlier, "others": given_others}
NO_TAILS = "Only an HMM of single values on a line has a cdf and an sf"


class ChainQueries(Hidden):
    """The side of an `HMM` that runs its chain over sequences."""

    initial: Floats
    transition: Floats

    def logpdf(self, data: Any, *, lengths: Any = None, by: Any = None, **options: Any) -> Any:
        """log p(row | the earlier rows of its sequence), which sum to the log-likelihood.

        Parameters
        ----------
        data, lengths, by, **options
            As in `fit`.

        Returns
        -------
        array
            One number for each row.

        Examples
        --------
        >>> rates = [ef.Poisson(rate=1), ef.Poisson(rate=9)]
        >>> chain = ef.HMM(rates, initial=[1, 0], transition=[[0.9, 0.1], [0.1, 0.9]])
        >>> chain.logpdf([0, 8, 9]).round(2)
        array([-1.  , -4.33, -2.13])
        """
        return self._by_row("logpdf", _step_logliks, np.nan, data, lengths, by, options)

    def logpdf_rows(self, data: Data) -> Floats:
        steps: Floats = self.logpdf(data)
        return steps

    def predict_proba(
        self, data: Any, *, lengths: Any = None, by: Any = None, **options: Any
    ) -> Any:
        """Each state's probability at each step, given its whole sequence.

        Parameters
        ----------
        data, lengths, by, **options
            As in `fit`.

        Returns
        -------
        array of shape (rows, k)

        Examples
        --------
        >>> rates = [ef.Poisson(rate=1), ef.Poisson(rate=9)]
        >>> chain = ef.HMM(rates, initial=[0.5, 0.5], transition=[[0.9, 0.1], [0.1, 0.9]])
        >>> chain.predict_proba([3, 9]).round(2)
        array([[0.31, 0.69],
               [0.  , 1.  ]])
        """
        smoothed = partial(_probabilities, smoothed=True)
        unknown = [np.nan] * len(self.named_parts)
        return self._by_row("predict_proba", smoothed, unknown, data, lengths, by, options)

    def filter(self, data: Any, *, lengths: Any = None, by: Any = None, **options: Any) -> Any:
        """Each state's probability at each step, given the rows up to it.

        Parameters
        ----------
        data, lengths, by, **options
            As in `fit`.

        Returns
        -------
        array of shape (rows, k)

        Examples
        --------
        >>> rates = [ef.Poisson(rate=1), ef.Poisson(rate=9)]
        >>> chain = ef.HMM(rates, initial=[0.5, 0.5], transition=[[0.9, 0.1], [0.1, 0.9]])
        >>> chain.filter([3, 9]).round(2)
        array([[0.8, 0.2],
               [0. , 1. ]])
        """
        filtered = partial(_probabilities, smoothed=False)
        unknown = [np.nan] * len(self.named_parts)
        return self._by_row("filter", filtered, unknown, data, lengths, by, options)

    def decode(self, data: Any, *, lengths: Any = None, by: Any = None, **options: Any) -> Any:
        """The likeliest path of states, by Viterbi's algorithm.

        Parameters
        ----------
        data, lengths, by, **options
            As in `fit`.

        Returns
        -------
        array of int
            The number of the state at each step; -1 in a group that has no fit.

        Examples
        --------
        >>> rates = [ef.Poisson(rate=1), ef.Poisson(rate=9)]
        >>> chain = ef.HMM(rates, initial=[0.5, 0.5], transition=[[0.9, 0.1], [0.1, 0.9]])
        >>> chain.decode([0, 1, 9, 3, 9])
        array([0, 0, 1, 1, 1])
        """
        return self._by_row("decode", ChainQueries.decode_block, -1, data, lengths, by, options)

    predict = decode

    def cdf(
        self,
        data: Any,
        *,
        given: Literal["earlier", "others"] = "earlier",
        left: bool = False,
        lengths: Any = None,
        by: Any = None,
        **options: Any,
    ) -> Any:
        """P(X <= row | the earlier rows of its sequence), for pseudo-residuals.

        Under the true model these are independent and uniform, where the values are continuous.
        For counts, so is a uniform draw between ``cdf(x, left=True)`` and ``cdf(x)``.

        Parameters
        ----------
        data, lengths, by, **options
            As in `fit`.
        given : {"earlier", "others"}
            With "others", the later rows are given too. That shows outliers better, but the
            results are no longer independent.
        left : bool
            Take the limit from the left, P(X < row).

        Returns
        -------
        array
            One number for each row, and NaN where it is missing.

        Examples
        --------
        >>> rates = [ef.Poisson(rate=1), ef.Poisson(rate=9)]
        >>> chain = ef.HMM(rates, initial=[1, 0], transition=[[0.9, 0.1], [0.1, 0.9]])
        >>> chain.cdf([0, 8, 9], left=True).round(2), chain.cdf([0, 8, 9]).round(2)
        (array([0.  , 0.93, 0.51]), array([0.37, 0.95, 0.63]))
        """
        tail = self._tail(given, upper=False, left=left)
        return self._by_row("cdf", tail, np.nan, data, lengths, by, options)

    def sf(
        self,
        data: Any,
        *,
        given: Literal["earlier", "others"] = "earlier",
        left: bool = False,
        lengths: Any = None,
        by: Any = None,
        **options: Any,
    ) -> Any:
        """P(X > row | the earlier rows of its sequence): 1 - `cdf`, precise in the upper tail.

        Parameters
        ----------
        data, given, left, lengths, by, **options
            As in `cdf`. With `left`, it is P(X >= row).

        Returns
        -------
        array
            One number for each row, and NaN where it is missing.

        Examples
        --------
        >>> rates = [ef.Poisson(rate=1), ef.Poisson(rate=9)]
        >>> chain = ef.HMM(rates, initial=[1, 0], transition=[[0.9, 0.1], [0.1, 0.9]])
        >>> print(f"{chain.sf([0, 60, 1])[1]:.1e}")
        4.6e-31
        """
        tail = self._tail(given, upper=True, left=left)
        return self._by_row("sf", tail, np.nan, data, lengths, by, options)

    def forecast(
        self, data: Any, steps: int = 1, *, lengths: Any = None, **options: Any
    ) -> Mixture:
        """The distribution of the row at each step after the data end.

        Parameters
        ----------
        data, lengths, **options
            As in `fit`.
        steps : int
            How many steps ahead to go.

        Returns
        -------
        Mixture
            A batch of shape (steps,), or (sequences, steps) with `lengths`. Its `weights` are the
            states' probabilities at each step, and ``Mixture(components, weights=weights[h])`` is
            one step alone.

        Examples
        --------
        >>> rates = [ef.Poisson(rate=1), ef.Poisson(rate=9)]
        >>> chain = ef.HMM(rates, initial=[1, 0], transition=[[0.9, 0.1], [0.1, 0.9]])
        >>> ahead = chain.forecast([0, 8, 12], 3)
        >>> ahead.mean.round(2), ahead.ppf(0.25)
        (array([8.2 , 7.56, 7.05]), array([6., 5., 3.]))
        """
        self._require_single("forecast")
        if (steps := checked_count(steps, "steps")) < 1:
            raise ValueError("steps must be at least 1")
        with serial_blas, np.errstate(all="ignore"):
            _ = self.emissions  # once, and not by each thread
            rows = self.open_rows(data, lengths=lengths, **options)
            by_block = rows.collect(partial(_last_filtered, self))
            last = np.vstack([np.zeros((0, len(self.initial))), *by_block])
            following = self._after_each(last, lengths)
            work = f"A forecast of {steps} steps"
            require_memory(32 * following.size * steps, rows.max_memory, work, "Ask for fewer.")
            weights = steps_ahead(following, self.transition, steps)
        mixture = Mixture(self.components, weights=weights, covariance=self.covariance)
        return mixture.with_columns(self.column_names)

    def _require_single(self, purpose: str, advice: str = "Use fit[key].model.") -> None:
        self.require_set(purpose)
        if self.batch_shape:
            raise ValueError(f"{purpose} needs one HMM, not a batch. {advice}")

    def _by_row(
        self,
        purpose: str,
        function: Callable[[ChainQueries, Block], Array],
        unfitted: ArrayLike,
        data: Any,
        lengths: Any,
        by: Any,
        reading: dict[str, Any],
    ) -> Any:
        """function(model, block of whole sequences), over the user's data.

        `unfitted` is the result of a row in a group that has no fit.
        """
        self.require_set(purpose)
        row = np.asarray(unfitted)

        def of_rows(model: ChainQueries, data: Any, **options: Any) -> Any:
            _ = model.emissions  # once, and not by each thread
            return model.open_rows(data, **options).by_row(partial(function, model), row[None][:0])

        def of_group(member: ChainQueries, group: Group) -> Array:
            results: Array = of_rows(member, group.data, **group.options)
            return results

        with serial_blas, np.errstate(all="ignore"):
            if by is not None:
                rows = GroupRows(self.spec_without_axis, data, by, lengths=lengths, **reading)
                return map_groups(of_group, self, rows, row)
            self._require_single(f"Without by=, {purpose}", "Pass by=, or use fit[key].model.")
            return of_rows(self, data, lengths=lengths, **reading)

    def _after_each(self, last: Floats, lengths: Any) -> Floats:
        """The states' probabilities a step after each sequence, from those at its last row."""
        following = last @ self.transition
        if lengths is None:
            return following[0] if len(following) else self.initial
        if isinstance(lengths, str):
            return following
        has_rows = as_data(lengths).floats() > 0
        with_empty = np.tile(self.initial, (len(has_rows), 1))
        with_empty[has_rows] = following
        return with_empty

    def _tail(
        self, given: object, upper: bool, left: object
    ) -> Callable[[ChainQueries, Block], Floats]:
        """The function of a block for `cdf` or `sf`, once their arguments are checked."""
        on_a_line(self.components, NO_TAILS)
        if not isinstance(given, str) or given not in CONDITIONS:
            raise ValueError(f"given must be one of {list(CONDITIONS)}, not {given!r}")
        if not isinstance(left, bool | np.bool_):
            raise TypeError(f"left must be True or False, not {left!r}")

        def tail(model: ChainQueries, block: Block) -> Floats:
            filtered = _probabilities(model, block, smoothed=False)
            weights = CONDITIONS[given](model.smoother, block, filtered)
            components = on_a_line(model.components, NO_TAILS)
            return mixed_tail(components, weights, block.data, upper, bool(left))

        return tail

    def decode_block(self, block: Block) -> Ints:
        """`decode` of a block of whole sequences."""
        states = kernels.viterbi(
            self.smoother.scores(block), edges_in(block), self.initial, self.transition
        )
        if states.min() < 0:
            raise _impossible(self, block)
        return states

    @cached_property
    def smoother(self) -> Smoother:
        """The chain, ready for passes over blocks of whole sequences."""
        write_scores, piece_cells = self.emissions.write_scores, self._rows_like.block_cells // 2
        return Smoother(self._first_states(), self.transition, write_scores, piece_cells)

    def _first_states(self) -> Floats:
        return self.initial


# What a model tells of one block of whole sequences


def _step_logliks(model: ChainQueries, block: Block) -> Floats:
    steps = model.smoother.step_logliks(block)
    return np.where(np.isnan(steps), -np.inf, steps)


def _probabilities(model: ChainQueries, block: Block, smoothed: bool) -> Floats:
    probabilities, logliks = model.smoother.probabilities(block, smoothed)
    if not logliks.min() > -np.inf:
        raise _impossible(model, block)
    return probabilities


def _last_filtered(model: ChainQueries, block: Block) -> Floats:
    last: Floats = _probabilities(model, block, smoothed=False)[edges_in(block)[1:] - 1]
    return last


def _impossible(model: ChainQueries, block: Block) -> DataError:
    row = int(model.smoother.impossible_rows(block).argmax())
    return DataError(
        f"The row at index {block.position(row)} is impossible, given those before it. Make it "
        "missing to pass over it. Where a fitted probability of 0 rules it out, fit again with "
        "pseudocount=."
    )
