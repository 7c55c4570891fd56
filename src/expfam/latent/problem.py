"""What the search needs of a mixture's or an HMM's EM, whether its steps are compiled or not."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, NamedTuple, Self

import numpy as np

from expfam._types import Bools, Floats
from expfam.data.block import Block
from expfam.latent.floors import Floors
from expfam.latent.hidden import Hidden
from expfam.latent.sample import Sample
from expfam.solvers.em import E, M, Problem


@dataclass(frozen=True)
class Settings:
    """What is to be fitted. `blank` is the model with only its fixed parameters."""

    blank: Hidden
    floors: Floors
    pseudocount: float = 0
    start: Hidden | None = None  # the user's, whose zeros among the states' probabilities stay

    @cached_property
    def movable_states(self) -> Bools:
        """Which entries of the model's `state_vector` are estimated."""
        movable = self.blank.free_states()
        return movable if self.start is None else movable & (self.start.state_vector() > 0)


class Kept(NamedTuple, Generic[M]):
    """The components of a model whose rows a move leaves much as they were."""

    model: M
    components: Collection[int]


class Outcome(NamedTuple):
    """What a fit keeps of its last E-step."""

    tally: Floats
    loglik: float
    counts: Floats  # the weight of each component's rows


class HiddenProblem(Problem[M, E]):
    """EM on some rows. It holds a model in a form of its own, M."""

    settings: Settings
    overhead = 0.0  # seconds of Python in each step, which no thread can share

    @abstractmethod
    def on_sample(self, block: Block) -> Self:
        """The same problem, on some of the rows."""

    @abstractmethod
    def from_model(self, model: Hidden) -> M:
        """In this problem's form: the blank, with its free parameters as the model has them."""

    @abstractmethod
    def to_model(self, model: M) -> Hidden:
        """The reverse."""

    @abstractmethod
    def start_from(
        self, sample: Sample, shares: Floats, rng: np.random.Generator, kept: Kept[M] | None = None
    ) -> M | None:
        """The model fitted to these weights of this problem's own rows, which are the sample's.

        None if a component has no estimate. Those that are `kept` need not be fitted again.
        """

    @abstractmethod
    def softened(self, model: M, share: float) -> M:
        """The model with every free probability moved this share of the way towards even."""

    @abstractmethod
    def state_vector(self, model: M) -> Floats:
        """As a `Hidden` gives it."""

    @abstractmethod
    def scorer(self, model: M) -> Callable[[Block, Floats], None]:
        """What writes each component's log density of any rows to a table. It holds no data."""

    @abstractmethod
    def outcome(self, expected: E) -> Outcome:
        """Of an E-step."""

    @abstractmethod
    def heights(self, model: M, expected: E) -> Floats:
        """Each component's mean log density on its own rows, up to a constant."""

    @abstractmethod
    def refusal(self, expected: E | None, sample: Sample) -> Exception:
        """The error for a start under which some rows are impossible, or for no start at all."""
