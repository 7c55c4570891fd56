"""The base of every family of numbers, and the way to write one's own."""

from __future__ import annotations

import inspect
from abc import abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar, Self, cast

import numpy as np
from numpy.typing import ArrayLike

from expfam._types import Floats
from expfam.core.domains import Real
from expfam.core.model import Model
from expfam.core.options import Options, Solution
from expfam.core.parameters import frozen
from expfam.core.protocols import M, RowDerivatives
from expfam.core.rows import Rows
from expfam.data.block import Block
from expfam.data.row_spec import RowSpec
from expfam.data.support import Support
from expfam.families.broadcasting import (
    log_density_by_member,
    require_elementwise,
    vectorised_log_density,
)
from expfam.families.density import Density
from expfam.families.supports import Interval
from expfam.fitting.smooth import as_component, local
from expfam.fitting.smooth.driver import fit_smooth
from expfam.results.fit import Fit
from expfam.summaries.derivatives import Derivatives

MOMENTS = ("mean", "var")  # a parameter may be one of these, and then takes its place


class Family(Density[M]):
    """A family of distributions of numbers. Subclass it to fit any log density.

    Declare each parameter as a `Real`, a `Positive` or a `Probability`; give the `support` as an
    `Interval` or as `Integers`; and write `log_density`. The constructor takes the parameters by
    keyword, and holds those that it is given fixed. The family then does all that a built-in one
    does, but for `stats` and `save`: it takes weights, groups, files and Dask, and it can be a part
    of `Independent`, `Curved`, `Mixture`, `HMM` and `BayesNet`.

    The rest has numerical defaults. To be faster or more precise, override `log_tail`, `quantile`,
    `draw`, `first_guess` or `derivatives`.

    Parameters
    ----------
    **parameters : float or array
        The values of any of the parameters that the subclass declares.

    Notes
    -----
    `fit` climbs by Newton's method from the likeliest of many guesses, and takes a few passes over
    the data. It raises `NoMLEError` where the likelihood rises without end. If that has several
    peaks, `fit` finds one: pass `start=` to try others. Standard errors are from the observed
    information.

    A subclass with settings that are not estimated, such as a number of trials, assigns them in its
    own ``__init__`` and then calls ``super().__init__(**parameters)``.

    Examples
    --------
    >>> class Lomax(ef.Family):
    ...     shape = ef.Positive()
    ...     scale = ef.Positive()
    ...     support = ef.Interval(0, np.inf)
    ...
    ...     def log_density(self, x):
    ...         return np.log(self.shape / self.scale) - (self.shape + 1) * np.log1p(x / self.scale)
    >>> fit = Lomax().fit([0.1, 0.3, 0.4, 0.9, 1.3, 2.0, 4.5, 21.0])
    >>> round(fit.params["shape"], 3), round(fit.stderr["shape"], 3)
    (1.104, 0.81)
    >>> Lomax(shape=2, scale=1).logpdf([0, -1]).round(3)
    array([0.693,  -inf])
    """

    support: Interval
    has_own_formulas: ClassVar[bool] = False  # whether it is fitted without asking `log_density`
    _settings: tuple[str, ...] = ()  # the attributes that a subclass's constructor has set

    def __init_subclass__(cls, model_name: str | None = None) -> None:
        super().__init_subclass__(model_name)
        if taken := [name for name in cls.domains if name in dir(Family) and name not in MOMENTS]:
            raise TypeError(
                f"A parameter cannot be called {taken[0]!r}: every family has that name"
            )
        if not cls.__module__.startswith("expfam."):  # a Bernoulli is rightly fitted as a Binomial
            _refuse_inherited_fit(cls)
        # So that help() and editors show the parameters. A constructor of its own shows itself.
        keyword = inspect.Parameter.KEYWORD_ONLY
        taken_by_keyword = [inspect.Parameter(name, keyword, default=None) for name in cls.domains]
        is_inherited = cls.__init__ is Family.__init__
        cls.__signature__ = inspect.Signature(taken_by_keyword) if is_inherited else None

    __signature__: inspect.Signature | None = None

    def __init__(self, **parameters: Any) -> None:
        name = self.model_name
        if unknown := [given for given in parameters if given not in self.domains]:
            raise TypeError(f"{name} has no parameter {unknown[0]!r}, only {list(self.domains)}")
        if not self.domains:
            raise TypeError(f"{name} needs a parameter: declare one as scale = ef.Positive()")
        self._settings = tuple(self.__dict__)
        super().__init__(**dict.fromkeys(self.domains) | parameters)
        if not isinstance(getattr(self, "support", None), Interval):
            raise TypeError(f"{name} needs a support, such as support = ef.Interval(0, np.inf)")

    def fixed_settings(self) -> dict[str, object]:
        own = {name: self.__dict__[name] for name in self._settings if not name.startswith("_")}
        return super().fixed_settings() | own

    def identity(self) -> tuple[object, ...]:
        if not self._settings:
            return super().identity()
        bare = self._replace(_settings=())
        return bare.identity(), *(_comparable(self.__dict__[name]) for name in self._settings)

    @cached_property
    def limits(self) -> Support:
        return self.support.limits

    @cached_property
    def row_spec(self) -> RowSpec:
        return RowSpec(measure="mass" if self.limits.whole else "density")

    # What a family defines

    @abstractmethod
    def log_density(self, x: Floats) -> Floats:
        """The logarithm of the density, or of the mass, with its normalising constant.

        The parameters are attributes: numbers for one model, and for a batch arrays that broadcast
        against `x`. A formula that cannot take arrays is called for each member in turn.

        Parameters
        ----------
        x : ndarray
            Values in the support. Give -inf or NaN for just those that the parameters rule out.

        Examples
        --------
        >>> ef.Exponential(scale=1).log_density(np.array([1.0, 2.0]))
        array([-1., -2.])
        """

    def first_guess(self, x: Floats) -> Mapping[str, ArrayLike]:
        """Where `fit` should begin. By default it tries many values that the data suggest.

        Parameters
        ----------
        x : ndarray
            Up to 256 quantiles of the data, in order. With `by=` they are of all the groups,
            and each group begins at this guess or at one of the defaults, whichever is likelier.

        Returns
        -------
        dict
            Values for some or all of the parameters.

        Examples
        --------
        >>> class Rayleigh(ef.Family):
        ...     scale = ef.Positive()
        ...     support = ef.Interval(0, np.inf)
        ...
        ...     def log_density(self, x):
        ...         return np.log(x / self.scale**2) - (x / self.scale) ** 2 / 2
        ...
        ...     def first_guess(self, x):
        ...         return {"scale": np.median(x)}
        >>> Rayleigh().fit([1, 2, 7]).path["scale"][[0, -1]].round(6)
        array([2., 3.])
        """
        return {}

    def derivatives(self, x: Floats) -> RowDerivatives | None:
        """The derivatives of `log_density` in the parameters. By default `fit` takes differences.

        Parameters
        ----------
        x : ndarray
            As for `log_density`. The formulas must take arrays of parameters.

        Returns
        -------
        gradient : list of arrays
            One for each parameter, in the order in which they are declared.
        hessian : list of lists of arrays
            One for each pair. `fit` checks both against differences before it relies on them.

        Examples
        --------
        >>> class Waiting(ef.Family):
        ...     rate = ef.Positive()
        ...     support = ef.Interval(0, np.inf)
        ...
        ...     def log_density(self, x):
        ...         return np.log(self.rate) - self.rate * x
        ...
        ...     def derivatives(self, x):
        ...         return [1 / self.rate - x], [[-1 / self.rate**2]]
        >>> round(Waiting().fit([1, 2, 9]).params["rate"], 6)
        0.25
        """
        return None

    # The density, whatever the formula can take

    def broadcast_log_density(self, x: Floats) -> Floats:
        x = frozen(np.asarray(x))  # the formula must not write to the user's data
        if not self.batch_shape:
            return self.log_density(x)
        values = vectorised_log_density(self, x)
        return log_density_by_member(self, x) if values is None else values

    def checked_log_density(self, x: Floats) -> Floats:
        values = np.asarray(self.broadcast_log_density(x), np.float64)
        shape = np.broadcast_shapes(np.shape(x), self.batch_shape)
        if values.shape not in (shape, (), self.batch_shape):
            raise ValueError(
                f"The log_density of {self.model_name} must give a value for each x, but gave "
                f"shape {values.shape} for {shape}"
            )
        values = np.where(np.isnan(values), -np.inf, np.broadcast_to(values, shape))
        if values.size > 1 and values.max() == -np.inf:
            require_elementwise(self, np.broadcast_to(x, shape))
        return values

    # Fitting by the Smooth engine. A family with sufficient statistics overrides these.

    def step_unit(self, name: str) -> Floats | float:
        if self.as_sufficient() is not None or not isinstance(self.domains[name], Real):
            return 1.0
        return local.standard_error_of_a_row(self, name, self._typical_values)

    @cached_property
    def _typical_values(self) -> Floats:
        """Quantiles along a first axis, with those of the batch after it."""
        shares = np.linspace(0.1, 0.9, 8).reshape(-1, *[1] * len(self.batch_shape))
        with np.errstate(all="ignore"):
            return self.quantile(shares, False) + np.zeros(self.batch_shape)

    def stack_key(self) -> Model | None:
        return None if self.as_sufficient() is None else super().stack_key()

    def fit_rows(self, rows: Rows, options: Options) -> Fit:
        if self.as_sufficient() is None:
            return fit_smooth(self, rows, options)
        return super().fit_rows(rows, options)

    def roughly_fitted(self, block: Block) -> Self:
        if self.as_sufficient() is None and self.free_parameters():
            return as_component.roughly_fitted(self, block)
        return self

    def level_parameters(self, summary: M, free: tuple[str, ...]) -> list[str]:
        if isinstance(summary, Derivatives):
            return as_component.level_parameters(self, summary, free)
        return []

    def summarise(self, block: Block) -> M:
        self.require_set("A summary of a family with no sufficient statistics")
        return cast(M, local.differentiate(self, block))

    def estimate(self, summary: M, options: Options) -> Solution:
        assert isinstance(summary, Derivatives)
        return Solution(local.newton_step(self, summary, options.free), 1)

    def mean_log_likelihood(self, summary: M) -> Floats:
        assert isinstance(summary, Derivatives)
        return local.log_likelihood_near(self, summary) / summary.n

    def estimate_covariances(self, summary: M, free: tuple[str, ...]) -> Floats | None:
        if isinstance(summary, Derivatives):
            return local.covariances(self, summary, free)
        return super().estimate_covariances(summary, free)


def _refuse_inherited_fit(family: type[Family]) -> None:
    """A built-in family's fit, tails and sampler never ask `log_density`: they would ignore it."""
    declared = vars(family)
    for parent in family.__mro__[1:]:
        if not issubclass(parent, Family) or inspect.isabstract(parent):
            continue
        added = [name for name in family.domains if name not in parent.domains]
        changed = [name for name in ("log_density", "support", *added) if name in declared]
        if changed and (parent.has_own_formulas or parent.estimate is not Family.estimate):
            raise TypeError(
                f"{family.model_name} changes {changed[0]}, but would still be fitted and sampled "
                f"as a {parent.model_name}. Subclass ef.Family instead: its log_density may call "
                f"the logpdf of a {parent.model_name}."
            )


def _comparable(setting: object) -> object:
    """A value that can be hashed, and that is equal for equal settings."""
    if isinstance(setting, np.ndarray):
        return setting.shape, _comparable(setting.ravel().tolist())
    if isinstance(setting, Mapping):
        return _comparable(list(setting.items()))
    return tuple(map(_comparable, setting)) if isinstance(setting, list | tuple) else setting
