"""What inference says about the variables, by name."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from expfam._types import Array, Floats, Seed
from expfam.core.parameters import frozen
from expfam.data.frames import make_frame
from expfam.data.labels import narrowed, object_array
from expfam.data.limits import checked_count
from expfam.errors import ConvergenceWarning, warn
from expfam.graphs.inference.answers import Answers
from expfam.graphs.inference.diagnostics import warn_of_no_error
from expfam.graphs.inference.graph import States
from expfam.graphs.variables import Variables
from expfam.results import report

# The distribution of a node that is not a discrete variable, from the joint tables of those.
Leaves: TypeAlias = Callable[[Hashable, Callable[[Sequence[int]], Floats]], object]


class _WithLeaves(dict[Hashable, Any]):
    """Marginals, which work out that of a node of another family when it is asked for."""

    def __init__(
        self, listed: Mapping[Hashable, Floats], other: Callable[[Hashable], object]
    ) -> None:
        super().__init__(listed)
        self._other = other

    def __missing__(self, name: Hashable) -> object:
        return self._other(name)

    def __reduce__(self) -> tuple[object, ...]:
        return _WithLeaves, (dict(self), self._other)


class Posterior:
    """The distribution of a network's variables given some evidence, as `infer` returns it.

    Attributes
    ----------
    method : str
        The method that was used. It is "exact" where every variable is observed.
    exact : bool
        Whether that is "exact".
    log_partition : float or None
        The log of the total weight that agrees with the evidence: exact, Bethe's estimate from
        "loopy", a lower bound from "mean_field", an estimate from "annealing", or None from
        "gibbs". For a BayesNet it is the log probability of the evidence.
    log_partition_stderr : float or None
        Its Monte Carlo error, from "annealing".
    converged : bool
        False where an iteration was still moving, or chains cannot vouch for their errors.
    reason : str or None
        Why it has not converged.

    Examples
    --------
    >>> tables = {"rain": [0.8, 0.2], "wet": [[0.9, 0.1], [0.1, 0.9]]}
    >>> posterior = ef.BayesNet([("rain", "wet")], tables=tables).infer({"wet": 1})
    >>> posterior.marginals["rain"].round(3)
    array([0.308, 0.692])
    >>> round(float(np.exp(posterior.log_partition)), 2)
    0.26
    """

    def __init__(
        self,
        variables: Variables,
        answers: Answers,
        method: str,
        decode_rows: Callable[[States], Any],
        leaves: Leaves | None = None,
    ) -> None:
        self._variables, self._answers, self._decode_rows = variables, answers, decode_rows
        self._leaves = leaves
        self.method, self.exact = method, method == "exact"
        self.log_partition = None if answers.log_partition is None else float(answers.log_partition)
        self.log_partition_stderr = answers.log_partition_stderr
        self.converged, self.reason = answers.converged, answers.reason
        if self.reason and answers.is_random:
            warn_of_no_error(self.reason)
        elif self.reason:
            warn(f"The answers are not to be trusted: {self.reason}.", ConvergenceWarning)

    def _by_name(self, flat: Floats) -> Mapping[Hashable, Floats]:
        flat, edges = frozen(flat), self._variables.state_edges
        return self._variables.by_name(lambda place: flat[edges[place] : edges[place + 1]])

    @cached_property
    def marginals(self) -> Mapping[Hashable, Floats]:
        """Each variable's probabilities, in the order of its states.

        A node of a `BayesNet` that is not Categorical is not listed. Its name gives a model: the
        mixture of its family over the states of its parents.

        Examples
        --------
        >>> ef.MarkovNet([("a", "b")], potentials=[[[1, 2], [3, 4]]]).infer().marginals
        {'a': array([0.3, 0.7]), 'b': array([0.4, 0.6])}
        """
        listed = self._by_name(self._answers.marginals)
        return listed if self._leaves is None else _WithLeaves(listed, self._leaf)

    def _leaf(self, name: Hashable) -> object:
        assert self._leaves is not None
        return self._leaves(name, self._answers.joint)

    @property
    def stderr(self) -> Mapping[Hashable, Floats] | None:
        """The Monte Carlo errors of the marginals, where they were sampled.

        They are NaN if the chains cannot vouch for them, and 0 only for a state that is impossible
        or certain.

        Examples
        --------
        >>> net = ef.MarkovNet([("a", "b")], potentials=[[[1, 2], [3, 4]]])
        >>> net.infer(method="gibbs", rng=0).stderr["a"] < 0.01
        array([ True,  True])
        """
        errors = self._answers.stderr
        return None if errors is None else self._by_name(errors)

    @property
    def r_hat(self) -> float | None:
        """The largest split R-hat of any state, where they were sampled.

        Examples
        --------
        >>> net = ef.MarkovNet([("a", "b")], potentials=[[[1, 2], [3, 4]]])
        >>> round(net.infer(method="gibbs", rng=0).r_hat, 1)
        1.0
        """
        r_hat = self._answers.r_hat
        return None if r_hat is None else float(r_hat.max())

    def to_array(self) -> Floats:
        """The marginals as one row for each variable, padded with zeros.

        Returns
        -------
        array of shape (variables, most states)

        Examples
        --------
        >>> ef.MarkovNet([("a", "b")], potentials=[[[1, 2, 1], [3, 2, 1]]]).infer().to_array()
        array([[0.4, 0.6, 0. ],
               [0.4, 0.4, 0.2]])
        """
        cards = self._variables.cards
        table = np.zeros((len(cards), cards.max()))
        table[np.arange(cards.max()) < cards[:, None]] = self._answers.marginals
        return table

    def joint(self, names: Any) -> Floats:
        """The probabilities of several variables together.

        Parameters
        ----------
        names : list
            Distinct variables, or one alone.

        Returns
        -------
        array
            With an axis for each of them.

        Examples
        --------
        >>> ef.MarkovNet([("a", "b")], potentials=[[[1, 2], [3, 4]]]).infer().joint(["b", "a"])
        array([[0.1, 0.3],
               [0.2, 0.4]])
        """
        return self._answers.joint(self._variables.places(names))

    def joint_stderr(self, names: Any) -> Floats | None:
        """The Monte Carlo errors of `joint`, where it was sampled.

        Parameters
        ----------
        names : list
            As in `joint`.

        Returns
        -------
        array or None

        Examples
        --------
        >>> net = ef.MarkovNet([("a", "b")], potentials=[[[1, 2], [3, 4]]])
        >>> net.infer(method="gibbs", rng=0).joint_stderr(["a", "b"]).shape
        (2, 2)
        """
        errors, reason = self._answers.joint_stderr(self._variables.places(names))
        if reason and not self.reason:
            warn_of_no_error(reason)
        return errors

    def most_probable(self, names: Any = None) -> dict[Hashable, Hashable]:
        """The one likeliest state of some variables together, with any others summed out.

        Parameters
        ----------
        names : list, optional
            Distinct variables, or one alone. By default all of them, which needs the method
            "exact" or "loopy".

        Returns
        -------
        dict
            From each variable's name to its state.

        Examples
        --------
        >>> posterior = ef.MarkovNet([("a", "b")], potentials=[[[1, 5], [3, 4]]]).infer()
        >>> posterior.most_probable(), posterior.most_probable("a")
        ({'a': 0, 'b': 1}, {'a': 1})
        """
        variables = self._variables
        places = range(len(variables)) if names is None else variables.places(names)
        codes = self._answers.best() if names is None else self._answers.best_of(places)
        pairs = zip(places, codes.tolist(), strict=True)
        return {variables.names[v]: variables.states_of(v)[code] for v, code in pairs}

    def sample(self, n: int, *, rng: Seed = None) -> Any:
        """Exact, independent draws that agree with the evidence. It needs exact inference.

        Parameters
        ----------
        n : int
            How many.
        rng : int or numpy.random.Generator, optional
            The seed.

        Returns
        -------
        array or frame
            A row for each draw: a frame from a BayesNet, and otherwise an array.

        Examples
        --------
        >>> net = ef.MarkovNet([("a", "b")], potentials=[[[1, 0], [0, 1]]])
        >>> net.infer({"a": 1}).sample(2, rng=0).tolist()
        [[1, 1], [1, 1]]
        """
        return self._decode_rows(self._answers.sample(checked_count(n), np.random.default_rng(rng)))

    def _columns(self) -> list[tuple[str, Array]]:
        variables = self._variables
        states = [state for v in range(len(variables)) for state in variables.states_of(v)]
        columns = [
            ("variable", np.repeat(_of_one_type(variables.names), variables.cards)),
            ("state", _of_one_type(states)),
            ("probability", self._answers.marginals),
        ]
        errors = ("stderr", self._answers.stderr), ("r_hat", self._answers.r_hat)
        return columns + [(name, values) for name, values in errors if values is not None]

    def to_frame(self, backend: str | None = None) -> Any:
        """A table with one row for each state of each variable.

        Parameters
        ----------
        backend : {"pandas", "polars", "pyarrow"}, optional
            By default, the first that is installed.

        Returns
        -------
        frame
            Labels of mixed types become text.

        Examples
        --------
        >>> net = ef.MarkovNet([("a", "b")], potentials=[[[1, 2], [3, 4]]])
        >>> list(net.infer().to_frame("pandas").columns)
        ['variable', 'state', 'probability']
        """
        return make_frame([], self._columns(), backend)

    def __repr__(self) -> str:
        names, columns = zip(*self._columns(), strict=True)
        rows = list(zip(*(column[: report.MAX_LINES] for column in columns), strict=True))
        above = [f"Posterior by {self.method} inference"]
        if self.log_partition_stderr is not None:
            above.append(f"log Z = {self.log_partition:.10g} ± {self.log_partition_stderr:.2g}")
        if self.reason:
            opening = "No standard errors" if self._answers.is_random else "Not converged"
            above.append(f"{opening}: {self.reason}.")
        return str(report.Report(above, names, rows, report.omitted(len(columns[0]) - len(rows))))


def _of_one_type(labels: Sequence[Hashable]) -> Array:
    mixed = len(set(map(type, labels))) > 1
    return narrowed(object_array(map(str, labels) if mixed else labels))
