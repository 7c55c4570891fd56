"""What an engine of inference is asked, and what it can answer."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from math import prod
from typing import Protocol

import numpy as np

from expfam._types import Codes, Floats
from expfam.data.limits import MAX_MEMORY, require_memory
from expfam.graphs.inference.graph import FactorGraph


class Answers(ABC):
    """A distribution of numbered variables, given some evidence.

    An engine supplies `marginals` and `joint`, and whichever of the rest it can.
    """

    # The log of the total weight that agrees with the evidence, where it has an estimate
    log_partition: float | None = None
    log_partition_stderr: float | None = None
    is_random = False  # whether the answers have Monte Carlo errors
    converged = True
    reason: str | None = None  # why the answers are not to be trusted, if they are not

    @property
    @abstractmethod
    def marginals(self) -> Floats:
        """The probability of each state of each variable, in one vector."""

    @abstractmethod
    def joint(self, variables: Sequence[int]) -> Floats:
        """The probabilities of these variables together, with an axis for each."""

    @property
    def stderr(self) -> Floats | None:
        """The Monte Carlo errors of the marginals."""
        return None

    @property
    def r_hat(self) -> Floats | None:
        """The split R-hat of each state."""
        return None

    def joint_stderr(self, variables: Sequence[int]) -> tuple[Floats | None, str | None]:
        """The errors of `joint`, and why they are NaN if they are."""
        return None, None

    def best(self) -> Codes:
        """The likeliest state of all the variables together."""
        raise ValueError('most_probable of all the variables needs method="exact" or "loopy"')

    def best_of(self, variables: Sequence[int]) -> Codes:
        """The likeliest state of these variables together, with the others summed out."""
        table = self.joint(variables)
        return np.array(np.unravel_index(table.argmax(), table.shape), np.int32)

    def sample(self, n: int, rng: np.random.Generator) -> Codes:
        """Exact, independent draws, a row each."""
        raise ValueError(
            'sample needs infer(method="exact"). With no evidence, gibbs() gives draws too.'
        )


class Tabled(Protocol):
    """A product of tables."""

    @property
    def graph(self) -> FactorGraph: ...

    @property
    def log_tables(self) -> Floats: ...


def joint_shape(cards: Codes, variables: Sequence[int], limit: float = MAX_MEMORY) -> list[int]:
    """That of the joint table of some variables; a TooLargeError if it would not fit."""
    shape: list[int] = cards[list(variables)].tolist()
    size = 32 * min(prod(shape), 10**30)
    require_memory(size, limit, "This joint table", "Name fewer variables.")
    return shape
