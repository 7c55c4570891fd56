"""What inference says about the variables, by name."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from expfam.core.parameters import frozen
from expfam.data.frames import make_frame
from expfam.data.labels import narrowed, object_array
from expfam.data.limits import checked_count
from expfam.graphs.inference.diagnostics import warn_of_no_error
from expfam.graphs.variables import ByName, Variables
from expfam.results import report


class Posterior:
    """`log_partition` is the log of the total weight that agrees with the evidence: exact, a lower
    bound from mean field, or None from Gibbs. `reason` says why the errors of Gibbs are NaN,
    where they are, and is otherwise None.
    """

    def __init__(
        self, variables: Variables, answers: Any, method: str, rows: Callable[[np.ndarray], Any]
    ) -> None:
        self._variables, self._answers, self._rows = variables, answers, rows
        self.method, self.exact = method, method == "exact"
        self.log_partition = answers.log_partition and float(answers.log_partition)
        self.reason: str | None = answers.reason if method == "gibbs" else None
        if self.reason:
            warn_of_no_error(self.reason)

    @cached_property
    def _edges(self) -> np.ndarray:
        return np.append(0, np.cumsum(self._variables.cards, dtype=np.int64))

    def _by_name(self, flat: np.ndarray) -> Mapping[Hashable, np.ndarray]:
        flat, edges = frozen(flat), self._edges
        mapping = ByName(self._variables, lambda place: flat[edges[place] : edges[place + 1]])
        return dict(mapping) if len(mapping) <= 10_000 else mapping

    @cached_property
    def marginals(self) -> Mapping[Hashable, np.ndarray]:
        """Each variable's probabilities, in the order of its states."""
        return self._by_name(self._answers.marginals)

    @property
    def stderr(self) -> Mapping[Hashable, np.ndarray] | None:
        """The Monte Carlo errors of the marginals, where they were sampled: NaN if the chains
        cannot vouch for them, and 0 only for a state that is impossible or certain.
        """
        return self._by_name(self._answers.stderr) if self.method == "gibbs" else None

    @property
    def r_hat(self) -> float | None:
        """The largest split R-hat of any state, where they were sampled."""
        return float(self._answers.r_hat.max()) if self.method == "gibbs" else None

    def to_array(self) -> np.ndarray:
        """The marginals as one row for each variable, padded with zeros."""
        cards = self._variables.cards
        table = np.zeros((len(cards), cards.max()))
        table[np.arange(cards.max()) < cards[:, None]] = self._answers.marginals
        return table

    def joint(self, names: Any) -> np.ndarray:
        """The probabilities of several variables together, with an axis for each."""
        return self._answers.joint(self._variables.places(names))

    def joint_stderr(self, names: Any) -> np.ndarray | None:
        """The Monte Carlo errors of `joint`, where it was sampled."""
        places = self._variables.places(names)
        if self.method != "gibbs":
            return None
        errors, reason = self._answers.joint_stderr(places)
        if reason and not self.reason:
            warn_of_no_error(reason)
        return errors

    def _require_exact(self, what: str) -> Any:
        if not self.exact:
            raise ValueError(f'{what} needs method="exact"')
        return self._answers

    def most_probable(self) -> dict[Hashable, Any]:
        """The one likeliest state of all the variables together."""
        codes, variables = self._require_exact("most_probable").best(), self._variables
        return {name: variables.states_of(v)[codes[v]] for v, name in enumerate(variables.names)}

    def sample(self, n: int, *, rng: Any = None) -> Any:
        """Exact, independent draws that agree with the evidence."""
        return self._rows(
            self._require_exact("sample").sample(checked_count(n), np.random.default_rng(rng))
        )

    def _columns(self) -> list[tuple[str, Any]]:
        variables = self._variables
        states = [state for v in range(len(variables)) for state in variables.states_of(v)]
        columns = [
            ("variable", np.repeat(_one_type(variables.names), variables.cards)),
            ("state", _one_type(states)),
            ("probability", self._answers.marginals),
        ]
        if self.method == "gibbs":
            columns += [("stderr", self._answers.stderr), ("r_hat", self._answers.r_hat)]
        return columns

    def to_frame(self, backend: str | None = None) -> Any:
        """One row for each state of each variable. Labels of mixed types become text."""
        return make_frame([], self._columns(), backend)

    def __repr__(self) -> str:
        names, columns = zip(*self._columns(), strict=True)
        rows = list(zip(*(column[: report.MAX_LINES] for column in columns), strict=True))
        above = [f"Posterior by {self.method} inference"]
        above += [f"No standard errors: {self.reason}."] if self.reason else []
        return str(report.Report(above, names, rows, report.omitted(len(columns[0]) - len(rows))))


def _one_type(labels: Any) -> np.ndarray:
    mixed = len(set(map(type, labels))) > 1
    return narrowed(object_array(map(str, labels) if mixed else labels))
