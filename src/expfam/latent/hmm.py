"""Hidden Markov models."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from expfam._build import kernels
from expfam._types import Bools, Floats, Ints, Seed, Shape, Values
from expfam.core.array_domains import Simplex
from expfam.core.draws import Sample
from expfam.core.model import Model
from expfam.core.parameters import frozen, short
from expfam.core.stats import Part, merge
from expfam.data.block import Block
from expfam.data.limits import checked_count
from expfam.data.sequences import edges_of
from expfam.data.threads import check_workers
from expfam.families.base import BaseFamily
from expfam.latent.chain_queries import ChainQueries
from expfam.latent.components import checked_components
from expfam.latent.emissions import Weighed
from expfam.latent.fitting import fit_hidden
from expfam.latent.groups.fitting import fit_by
from expfam.latent.hidden import Hidden
from expfam.latent.stationary import (
    checked_stationary,
    require_all_visited,
    require_unique,
    stationary_estimate,
    stationary_of,
)
from expfam.latent.transitions import Transitions, checked_mask, require_allowed
from expfam.results.fit import Fit
from expfam.solvers.em import EM

STATIONARY = "stationary"


class HMM(ChainQueries):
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
    initial : array of shape (k,) or "stationary", optional
        The chance of each state at the first step of a sequence. With "stationary" it is the
        chain's stationary distribution, and so is no parameter.
    transition : array of shape (k, k), optional
        transition[i, j] is the chance of going from state i to state j.
    allowed : array of bool of shape (k, k), optional
        The transitions that may happen. The others are 0, and are not counted as parameters.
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

    A chain that changes its state once, and never goes back:

    >>> change = ef.HMM(ef.Poisson(), 2, initial=[1, 0], allowed=[[1, 1], [0, 1]])
    >>> fit = change.fit([9, 12, 10, 11, 0, 1, 0, 1], rng=0)
    >>> fit.params["transition"].round(2), fit.n_params
    (array([[0.75, 0.25],
           [0.  , 1.  ]]), 3)
    """

    initial = Simplex()
    transition = Simplex(ndim=2)
    allowed: Bools | None = None
    _in_sequences = True

    def __init__(
        self,
        emissions: BaseFamily | Sequence[BaseFamily],
        k: int | None = None,
        *,
        initial: ArrayLike | Literal["stationary"] | None = None,
        transition: ArrayLike | None = None,
        allowed: ArrayLike | None = None,
        covariance: str = "full",
    ) -> None:
        components = checked_components(emissions, k, covariance)
        k = len(components)
        if is_stationary := isinstance(initial, str):
            if initial != STATIONARY:
                raise ValueError(f'initial must be probabilities or "stationary", not {initial!r}')
            initial = None
        for name, value, shape in (("initial", initial, (k,)), ("transition", transition, (k, k))):
            if value is not None and np.shape(value)[-len(shape) :] != shape:
                raise ValueError(f"{name} needs shape {shape}, not {np.shape(value)}")
        self._become(StationaryHMM if is_stationary else HMM)
        self.allowed = None if allowed is None else checked_mask(allowed, k)
        Hidden.__init__(self, components, covariance, initial=initial, transition=transition)

    def _check_together(self) -> None:
        super()._check_together()
        if self.allowed is not None:
            self.domains = {**self.domains, "transition": Transitions(self.allowed)}
        if self.transition is not None:
            self._check_transition(self.transition, "transition")

    def _check_transition(self, transition: Floats, name: str) -> None:
        """Raise ValueError unless the model can have these transitions."""
        if self.allowed is not None:
            require_allowed(transition, self.allowed, name)

    def _chain_structure(self) -> dict[str, object]:
        """The arguments that constrain the chain, where they were given."""
        return {} if self.allowed is None else {"allowed": self.allowed}

    def structure(self) -> dict[str, object]:
        return {"emissions": self.components, **super().structure(), **self._chain_structure()}

    def identity(self) -> tuple[object, ...]:
        return super().identity(), None if self.allowed is None else self.allowed.tobytes()

    def __repr__(self) -> str:
        shown = [f", {name}={short(value)}" for name, value in self._chain_structure().items()]
        return f"{super().__repr__()[:-1]}{''.join(shown)})"

    @property
    def stationary(self) -> Floats:
        """The share of the steps that the chain spends in each state, in the long run.

        Each is accurate however rarely the chain moves. After `by=`, each group has a row.

        Raises
        ------
        ValueError
            If it is not unique, as where two states can never be left.

        Examples
        --------
        >>> ef.HMM(ef.Poisson(), 2, transition=[[0.9, 0.1], [0.3, 0.7]]).stationary
        array([0.75, 0.25])
        """
        if self.transition is None:
            raise ValueError("stationary needs the transition. Give one, or use fit(data).model.")
        return checked_stationary(self.transition)

    def fit(
        self,
        data: Any,
        *,
        lengths: Any = None,
        by: Any = None,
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
        by : array or column name, or a list of those, optional
            Fit each group of rows on its own. A group is one sequence, or several with `lengths`.
        solver : EM, optional
            The restarts, and when to stop.
        start : HMM, optional
            A model to begin from, whose order and zeros are kept. Without it, several starts
            compete, and states that were given alike come back in the order of their means.
            With `by`, it may be a batch that has a model for each group.
        rng : int or numpy.random.Generator, optional
            The seed of those starts.
        **options
            `sample_weight`, with one weight for each sequence; `workers`, `progress` and
            `max_memory`, as for any family; and these:

            labels : array or column name
                The state of some rows, and missing for the rest.
            pseudocount : float
                Added to the expected count behind every free probability.
            min_sd : float or array
                The least standard deviation, in the data's units: a number, or one for each column.

        Returns
        -------
        Fit
            A small one has standard errors. Its `with_stderr` adds those of a large one.

        Examples
        --------
        >>> counts = [0, 1, 9, 12, 10, 11, 1, 0]
        >>> fit = ef.HMM(ef.Poisson(), 2).fit(counts, lengths=[4, 4], rng=0)
        >>> fit.params["initial"].round(2), round(fit.params["1.rate"], 1)
        (array([0.5, 0.5]), 10.5)
        """
        begin = self._as_start(start)
        self._require_estimable(start)
        return fit_by(fit_hidden, self, data, solver, begin, rng, by, lengths=lengths, **options)

    def _require_estimable(self, start: Model | None) -> None:
        """Raise ValueError if the chain's zeros would hide some of its states from any data."""

    def _as_start(self, start: Model | None) -> Model | None:
        """The user's start with this model's constraints. If it is no such start, `fit` says so."""
        if not isinstance(start, HMM) or len(start.named_parts) != len(self.named_parts):
            return start
        start.require_set("start=")
        if self.transition is None:
            self._check_transition(start.transition, "start's transition")
        values = {name: getattr(start, name) for name in type(self).domains}
        own = self.with_structure(start.components, start.column_names).with_values(values)
        return own.labelled_as(start.batch_groups, start.declared_axes)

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
        self._require_single("sample")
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

    # The E-step

    def weigh(self, block: Block) -> Part:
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

    def permitted(self) -> dict[str, Bools]:
        return {} if self.allowed is None else {"transition": self.allowed}

    def reordered(self, order: Ints) -> Self:
        pairs, model = np.ix_(order, order), self
        if self.allowed is not None:
            allowed = frozen(self.allowed[pairs])
            domains = {**self.domains, "transition": Transitions(allowed)}
            model = self._replace(allowed=allowed, domains=domains)
        values = {"initial": self.initial[order], "transition": self.transition[pairs]}
        model = model.with_parts([self.named_parts[j] for j in order])
        return model.with_values({name: values[name] for name in type(self).domains})

    def errors_from(self, cov: Floats | None, free: tuple[str, ...]) -> Values:
        errors, domain = super().errors_from(cov, free), self.domains["transition"]
        if "transition" in errors and isinstance(domain, Transitions):
            errors["transition"] = np.where(domain.settled, np.nan, errors["transition"])
        return errors


class StationaryHMM(HMM, model_name="HMM"):
    """An `HMM` whose first state has the chain's stationary distribution."""

    @cached_property
    def initial(self) -> Floats | None:  # type: ignore[override]  # it is no parameter here
        """The stationary distribution, once there is a transition."""
        return None if self.transition is None else frozen(self.stationary)

    def _check_together(self) -> None:
        if self.allowed is not None:
            require_unique(self.allowed, "allowed")
        super()._check_together()

    def _check_transition(self, transition: Floats, name: str) -> None:
        super()._check_transition(transition, name)
        checked_stationary(transition, name)

    def _require_estimable(self, start: Model | None) -> None:
        if self.allowed is not None:
            advice = "Give initial= as probabilities, or leave it out."
            require_all_visited(self.allowed, "this allowed=", advice)
        if not isinstance(start, HMM) or isinstance(start, StationaryHMM):
            return
        # A chain with a free start may use states that its zeros would now shut out.
        if self.transition is None and start.transition is not None:
            for own in start.transition.reshape(-1, *start.transition.shape[-2:]):
                if not np.isnan(own).any():
                    require_all_visited(own > 0, "start's zeros", "Begin from a chain that can.")

    def _chain_structure(self) -> dict[str, object]:
        return {"initial": STATIONARY, **super()._chain_structure()}

    def _first_states(self) -> Floats:
        # EM may try a chain that falls into parts. With no first state, its likelihood is 0.
        stationary = stationary_of(self.transition)
        return np.zeros(len(self.named_parts)) if stationary is None else stationary

    def relaxed(self) -> HMM:  # type: ignore[override]  # it has one parameter more
        model = HMM(self.components, allowed=self.allowed, covariance=self.covariance)
        return model.with_columns(self.column_names).with_values({"transition": self.transition})

    def state_estimates(self, state_counts: Floats, before: Hidden | None) -> Values:
        if self.transition is not None:
            return {}
        counts, k = self.counts_by_parameter(state_counts), len(self.named_parts)
        possible = np.ones((k, k), bool) if self.allowed is None else self.allowed
        usual = super().state_estimates(state_counts, before)["transition"]
        last = None
        # Its own zeros stay. A chain with a free start has zeros that this one may not afford.
        if isinstance(before, StationaryHMM) and stationary_of(before.transition) is not None:
            last, possible = before.transition, possible & (before.transition > 0)
        firsts, moves = counts["initial"], counts["transition"]
        return {"transition": stationary_estimate(firsts, moves, possible, usual, last)}

    def expected_log_likelihood(self, weighed: Weighed) -> float:
        untied = self.relaxed().with_values({"initial": self._first_states()})
        return untied.expected_log_likelihood(weighed)
