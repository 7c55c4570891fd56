"""Hidden Markov models."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from expfam._build import kernels
from expfam._types import Array, Floats, Ints, Seed, Shape, Values
from expfam.core.domains import Simplex
from expfam.core.draws import Sample
from expfam.core.model import Model
from expfam.core.stats import Part, merge
from expfam.data.blas import serial_blas
from expfam.data.block import Block
from expfam.data.columns import Data
from expfam.data.limits import checked_count
from expfam.data.sequences import edges_of
from expfam.data.threads import check_workers
from expfam.errors import DataError
from expfam.families.base import BaseFamily
from expfam.latent.components import checked_components
from expfam.latent.hidden import Hidden
from expfam.latent.search import fit_hidden
from expfam.latent.smoothing import Smoother, edges_in
from expfam.results.fit import Fit
from expfam.solvers.em import EM


class HMM(Hidden):
    """A hidden Markov chain, each of whose states emits from its own component.

    The rows are the steps of one sequence, or of several that `lengths=` divides: a list, or the
    name of a column that is constant within each. A missing row is a step that was not observed.
    A component's parameters are named like ``"1.rate"``.

    Parameters
    ----------
    emissions : family, or list of families
        One family for all `k` states, or one for each. Any parameter that they have is held fixed.
    k : int, optional
        How many states, where one family is given.
    initial : array of shape (k,), optional
        The chance of each state at the first step of a sequence.
    transition : array of shape (k, k), optional
        transition[i, j] is the chance of going from state i to state j.
    covariance : {"full", "diag", "tied", "spherical"}
        For Gaussian emissions, the form of the covariances that `fit` gives them.

    Examples
    --------
    >>> counts = [0, 1, 0, 1, 9, 12, 10, 11, 1, 0]
    >>> model = ef.HMM(ef.Poisson(), 2).fit(counts, rng=0).model
    >>> [round(float(component.rate), 1) for component in model.components]
    [0.5, 10.5]
    >>> model.transition.round(2)
    array([[0.8 , 0.2 ],
           [0.25, 0.75]])
    >>> model.decode(counts)
    array([0, 0, 0, 0, 1, 1, 1, 1, 0, 0])
    """

    initial = Simplex()
    transition = Simplex(ndim=2)
    _in_sequences = True

    def __init__(
        self,
        emissions: BaseFamily | Sequence[BaseFamily],
        k: int | None = None,
        *,
        initial: ArrayLike | None = None,
        transition: ArrayLike | None = None,
        covariance: str = "full",
    ) -> None:
        components = checked_components(emissions, k, covariance)
        k = len(components)
        for name, value, shape in (("initial", initial, (k,)), ("transition", transition, (k, k))):
            if value is not None and np.shape(value) != shape:
                raise ValueError(f"{name} needs shape {shape}, not {np.shape(value)}")
        super().__init__(components, covariance, initial=initial, transition=transition)
        if self.batch_shape:
            raise ValueError("An HMM's components cannot have array parameters over groups")

    def structure(self) -> dict[str, object]:
        return {"emissions": self.components, **super().structure()}

    def fit(
        self,
        data: Any,
        *,
        lengths: Any = None,
        solver: EM | None = None,
        start: Model | None = None,
        rng: Seed = None,
        **options: Any,
    ) -> Fit:
        """Estimate the parameters that were left out, by Baum and Welch's EM.

        Parameters
        ----------
        data : array, frame, scan, stream or Dask collection
            The steps of each sequence in turn.
        lengths : list of int or column name, optional
            The length of each sequence, or a column that is constant within each. By default the
            rows are one sequence.
        solver : EM, optional
            The restarts, and when to stop.
        start : HMM, optional
            A model to begin from, whose order and zeros are kept. Without it, several starts
            compete, and states that were given alike come back in the order of their means.
        rng : int or numpy.random.Generator, optional
            The seed of those starts.
        **options
            `sample_weight`, with one weight for each sequence; and `workers`, `progress` and
            `max_memory`, as for any family.

        Returns
        -------
        Fit
            Its `with_stderr` adds standard errors.

        Examples
        --------
        >>> counts = [0, 1, 9, 12, 10, 11, 1, 0]
        >>> fit = ef.HMM(ef.Poisson(), 2).fit(counts, lengths=[4, 4], rng=0)
        >>> fit.params["initial"].round(2), round(fit.params["1.rate"], 1)
        (array([0.5, 0.5]), 10.5)
        """
        return fit_hidden(self, data, solver, start, rng, lengths=lengths, **options)

    # Queries

    def logpdf(self, data: Any, *, lengths: Any = None, **options: Any) -> Any:
        """log p(row | the earlier rows of its sequence), which sum to the log-likelihood.

        Parameters
        ----------
        data, lengths, **options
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
        steps = self._by_row("logpdf", self._step_logliks, (), data, lengths=lengths, **options)
        return np.where(np.isnan(steps), -np.inf, steps)

    def logpdf_rows(self, data: Data) -> Floats:
        steps: Floats = self.logpdf(data)
        return steps

    def predict_proba(self, data: Any, *, lengths: Any = None, **options: Any) -> Any:
        """Each state's probability at each step, given its whole sequence.

        Parameters
        ----------
        data, lengths, **options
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
        smooth, row = partial(self._probabilities, smoothed=True), (len(self.named_parts),)
        return self._by_row("predict_proba", smooth, row, data, lengths=lengths, **options)

    def filter(self, data: Any, *, lengths: Any = None, **options: Any) -> Any:
        """Each state's probability at each step, given the rows up to it.

        Parameters
        ----------
        data, lengths, **options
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
        forward, row = partial(self._probabilities, smoothed=False), (len(self.named_parts),)
        return self._by_row("filter", forward, row, data, lengths=lengths, **options)

    def decode(self, data: Any, *, lengths: Any = None, **options: Any) -> Any:
        """The likeliest path of states, by Viterbi's algorithm.

        Parameters
        ----------
        data, lengths, **options
            As in `fit`.

        Returns
        -------
        array of int
            The number of the state at each step.

        Examples
        --------
        >>> rates = [ef.Poisson(rate=1), ef.Poisson(rate=9)]
        >>> chain = ef.HMM(rates, initial=[0.5, 0.5], transition=[[0.9, 0.1], [0.1, 0.9]])
        >>> chain.decode([0, 1, 9, 3, 9])
        array([0, 0, 1, 1, 1])
        """
        return self._by_row("decode", self.decode_block, (), data, lengths=lengths, **options)

    predict = decode

    def sample(
        self,
        n: int | None = None,
        *,
        lengths: Any = None,
        rng: Seed = None,
        return_states: bool = False,
        workers: int | None = None,
    ) -> Any:
        """Draw one sequence of `n` rows, or several of these `lengths`.

        Parameters
        ----------
        n : int, optional
            The number of steps in all.
        lengths : list of int, optional
            That of each sequence.
        rng : int or numpy.random.Generator, optional
            The seed.
        return_states : bool
            Whether to give the state at each step too.
        workers : int, optional
            Not used, since each step follows from the one before.

        Returns
        -------
        rows : array, or dict of columns
        states : array of int
            Only with `return_states`.

        Examples
        --------
        >>> rates = [ef.Poisson(rate=1), ef.Poisson(rate=9)]
        >>> chain = ef.HMM(rates, initial=[1, 0], transition=[[0, 1], [1, 0]])
        >>> counts, states = chain.sample(lengths=[3, 2], rng=0, return_states=True)
        >>> counts.shape, states
        ((5,), array([0, 1, 0, 0, 1]))
        """
        self.require_set("sample")
        check_workers(workers)
        if n is None and lengths is None:
            raise TypeError("sample needs n, or lengths")
        n = checked_count(int(np.sum(lengths)) if n is None else n)
        generator = np.random.default_rng(rng)
        cumulative = np.cumsum(np.vstack([self.transition, self.initial]), axis=1)
        cumulative = cumulative / cumulative[:, -1:]
        states = kernels.walk_chain(cumulative, generator.random(n), edges_of(lengths, n))
        with np.errstate(all="ignore"):
            rows = self._draw_given(states, generator)
        return (rows, states) if return_states else rows

    def draw(self, rng: np.random.Generator, size: Shape) -> Sample:
        rows: Sample = self.sample(size[0], rng=rng)
        return rows

    def _by_row(
        self,
        purpose: str,
        function: Callable[[Block], Array],
        row_shape: Shape,
        data: Any,
        /,
        **reading: Any,
    ) -> Any:
        """A function of blocks of whole sequences, over the user's data."""
        self.require_set(purpose)
        with serial_blas, np.errstate(all="ignore"):
            _ = self.emissions  # once, and not by each thread
            return self.open_rows(data, **reading).by_row(function, np.zeros((0, *row_shape)))

    def _step_logliks(self, block: Block) -> Floats:
        return self.smoother.step_logliks(block)

    def _probabilities(self, block: Block, smoothed: bool) -> Floats:
        table = self.smoother.scores(block)
        weights = np.ones(len(edges_in(block)) - 1) if smoothed else None
        logliks, _ = self.smoother.forward_backward(table, block, weights)
        if not logliks.min() > -np.inf:
            raise self._impossible(block)
        return table[:, : len(self.named_parts)]

    def decode_block(self, block: Block) -> Ints:
        """`decode` of a block of whole sequences."""
        states = kernels.viterbi(
            self.smoother.scores(block), edges_in(block), self.initial, self.transition
        )
        if states.min() < 0:
            raise self._impossible(block)
        return states

    def _impossible(self, block: Block) -> DataError:
        row = block.position(int(np.argmax(self.smoother.step_logliks(block) == -np.inf)))
        return DataError(f"The row at index {row} is impossible, given those before it")

    # The E-step

    @cached_property
    def smoother(self) -> Smoother:
        """The chain, ready for passes over blocks of whole sequences."""
        write_scores, piece_cells = self.emissions.write_scores, self._rows_like.block_cells // 2
        return Smoother(self.initial, self.transition, write_scores, piece_cells)

    def _weigh(self, block: Block) -> Part:
        join: Callable[[list[Part]], Part] = partial(merge, max_memory=block.max_memory)
        return self.smoother.weigh(block, self._summarised, join)

    def rough_counts(self, shares: Floats) -> Floats:
        following = shares[:, 1:] / np.maximum(shares[:, 1:].sum(axis=0), 1e-300)
        transitions = shares[:, :-1] @ following.T
        # Noise blurs the partition's transitions towards even, where EM is slow to leave.
        staying = np.diag(transitions.sum(axis=1)) / 4
        return np.append(shares.sum(axis=1), transitions + staying)

    def counts_by_parameter(self, counts: Floats) -> Values:
        k = len(self.named_parts)
        return {"initial": counts[:k], "transition": counts[k:].reshape(k, k)}

    def reordered(self, order: Ints) -> Self:
        initial, transition = self.initial[order], self.transition[np.ix_(order, order)]
        model = self.with_parts([self.named_parts[j] for j in order])
        return model.with_values({"initial": initial, "transition": transition})
