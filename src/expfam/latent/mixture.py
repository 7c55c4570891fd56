"""Finite mixtures."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property, reduce, wraps
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike

from expfam._types import Array, Floats, Ints, Seed, Shape, Values
from expfam.core.array_domains import Simplex
from expfam.core.components import Atom
from expfam.core.draws import Sample, drawn, each_column
from expfam.core.model import Model
from expfam.core.options import Options
from expfam.core.rows import BlockRows, Rows
from expfam.core.stats import Part, Stats, merge
from expfam.data.block import Block
from expfam.data.columns import ArrayData, Data
from expfam.data.limits import checked_count
from expfam.data.partly_known import END_OPTIONS, given_ends
from expfam.data.pointwise import map_rows
from expfam.data.support import Support
from expfam.families.base import BaseFamily, WithMoments
from expfam.families.bisection import inverted
from expfam.families.univariate import Univariate, probabilities
from expfam.fitting.iterative import checked_start
from expfam.fitting.latent import checked_em
from expfam.fitting.partly_known import fit_partly_known
from expfam.latent.angles import circular_moments
from expfam.latent.components import checked_components, listed_components, on_a_line
from expfam.latent.covariances import check_covariance
from expfam.latent.direct_starts import by_median, starts_of
from expfam.latent.fitting import fit_hidden
from expfam.latent.gated.base import gate_for
from expfam.latent.gated.fitting import FittedClasses
from expfam.latent.gated.inflated import InflatedRegression, is_inflated_regression
from expfam.latent.groups.fitting import fit_by
from expfam.latent.groups.result import GroupedFit
from expfam.latent.hidden import Hidden
from expfam.latent.inflated import Inflated, is_inflated
from expfam.results.figures import Figures
from expfam.results.fit import Fit
from expfam.results.resamples import Refittable
from expfam.solvers.em import EM
from expfam.summaries.joint import Joint

EM_OPTIONS = {"labels", "pseudocount", "min_sd"}


class Mixture(Hidden, WithMoments, Refittable):
    """Σ weights[j] × components[j], from one family and a count, or from a list of families.

    A component's parameters are named like ``"1.mean"``. What else a mixture can do depends on its
    components:

    - A mixture of single values also has `pdf`, `cdf`, `sf`, `logcdf`, `logsf`, `ppf` and `isf`,
      as a family does. ``help(model.cdf)`` describes each.
    - Point masses beside one density have a closed form. Its `fit` also takes `by=` and `axis=`,
      and it has `stats` if the density does. It can be a column of an `Independent`.
    - Point masses beside a `Regression` are a zero-inflated or a hurdle model, whose `fit` is
      that of a regression.

    Parameters
    ----------
    components : family, or list of families
        One family for all `k` components, or one for each. Any parameter that they have is held
        fixed, and a bound of the support must be.
    k : int, optional
        How many components, where one family is given.
    weights : array of shape (k,), optional
        The chance of each component.
    covariance : {"full", "diag", "tied", "spherical"}
        For Gaussian components, the form of the covariances that `fit` gives them.
    weights_on : list, optional
        Columns that the weights follow, by a softmax regression whose reference is the first
        component. They are given as a `Regression`'s `on`, or as a formula such as "~ a + C(b)".
        The parameters are then "weights.intercept" and "weights.coef", and `given(data)` is the
        mixture in each row.

    Examples
    --------
    >>> model = ef.Mixture(ef.Normal(), 2).fit([0, 1, 2, 9, 10, 11], rng=0).model
    >>> model.weights.round(2), [round(float(each.mean), 2) for each in model.components]
    (array([0.5, 0.5]), [1.0, 10.0])
    >>> model.predict([0.5, 12]), model.cdf([1, 5]).round(2)
    (array([0, 1]), array([0.25, 0.5 ]))

    A zero-inflated Exponential for each group:

    >>> rain = ef.Mixture([ef.PointMass(value=0), ef.Exponential()])
    >>> rain.fit([0, 2, 0, 4, 8], by=["a", "a", "b", "b", "b"]).params["1.scale"]
    array([2., 6.])
    """

    weights = Simplex()

    def __new__(
        cls,
        components: object = (),
        k: int | None = None,
        *,
        weights: ArrayLike | None = None,
        covariance: str = "full",
        weights_on: object = None,
    ) -> Any:
        """A mixture whose weights follow columns has no `weights`, so it is of another class."""
        if isinstance(components, Sequence) and is_inflated_regression(components):
            parts = listed_components(components, k)
            check_covariance(covariance, parts)
            return InflatedRegression(gate_for(weights_on, len(parts), weights), parts, Mixture)
        if weights_on is None:
            return super().__new__(cls)
        plain = Mixture(checked_components(components, k, covariance), covariance=covariance)
        return FittedClasses(gate_for(weights_on, len(plain.components), weights), plain, Mixture)

    def __init__(
        self,
        components: BaseFamily | Sequence[BaseFamily],
        k: int | None = None,
        *,
        weights: ArrayLike | None = None,
        covariance: str = "full",
        weights_on: Any = None,
    ) -> None:
        checked = checked_components(components, k, covariance)
        if weights is not None and np.shape(weights)[-1:] != (len(checked),):
            raise ValueError(f"weights needs one entry for each of the {len(checked)} components")
        self._become(_class_for(checked))
        Hidden.__init__(self, checked, covariance, weights=weights)

    def structure(self) -> dict[str, object]:
        return {"components": self.components, **super().structure()}

    def stats(self, data: Any, **options: Any) -> Stats:
        """The sufficient statistics, which only point masses beside one density have.

        Parameters
        ----------
        data, **options
            As in a family's `stats`.

        Examples
        --------
        >>> ef.Mixture([ef.PointMass(value=0), ef.Exponential()]).stats([0, 2, 5]).n
        3
        """
        raise ValueError(f"{self!r} has no sufficient statistics: fit it to the data")

    def fit(
        self,
        data: Any,
        *,
        solver: EM | None = None,
        start: Model | None = None,
        rng: Seed = None,
        **options: Any,
    ) -> Fit:
        """Estimate the parameters that were left out.

        Parameters
        ----------
        data : array, frame, scan, stream or Dask collection
            The rows. EM reads them many times.
        solver : EM, optional
            The restarts, and when to stop.
        start : Mixture, optional
            A model to begin from, whose order and zeros are kept. Without it, several starts
            compete, and components that were given alike come back in the order of their means.
        rng : int or numpy.random.Generator, optional
            The seed of those starts.
        **options
            `sample_weight`, `by`, `event`, `upper`, `entry`, `workers`, `progress` and
            `max_memory`, as for any family. Point masses beside one density also take `axis`, and
            a fit by EM takes these:

            labels : array or column name
                The component of some rows, and missing for the rest.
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
        >>> fit = ef.Mixture(ef.Poisson(), 2).fit([0, 1, 2, 19, 20, 21], rng=0)
        >>> fit.status, round(fit.params["0.rate"], 2), round(fit.params["1.rate"], 2)
        ('converged', 1.0, 20.0)
        """
        if given_ends(options):
            return self._fit_partly_known(data, solver, start, options)
        others = {name: value for name, value in options.items() if name not in END_OPTIONS}
        return fit_by(fit_hidden, self, data, solver, start, rng, **others)

    def _fit_partly_known(
        self, data: Any, solver: object, start: object, options: dict[str, Any]
    ) -> Fit:
        for_em = options.keys() & EM_OPTIONS | ({"solver"} if solver is not None else set())
        if for_em:
            raise ValueError(
                "Rows with event=, upper= or entry= are fitted by Newton's method and not by EM, "
                f"so they take no {min(for_em)}=. Leave it out."
            )
        rows = self.open_rows(data, **options)
        begin = None if start is None else checked_start(self, start)
        free, workers = self.require_free(), options.get("workers")
        return fit_partly_known(self, rows, Options(free, workers=workers, start=begin))

    def fit_samples(self, samples: Block, like: Figures, options: Mapping[str, Any]) -> Fit:
        """Each begins at this model, so that their components keep its order."""
        blank, rows = self.unset(*like.free), BlockRows(samples)
        if rows.is_partly_known:
            start = self if like.status == "converged" else None
            return fit_partly_known(blank, rows, Options(like.free, start=start))
        keys, weights = samples.row_codes(), samples.weights
        fits = blank.fit(
            samples.data, start=self, by=keys, sample_weight=weights, workers=1, **options
        )
        assert isinstance(fits, GroupedFit)
        return fits.without_rows()

    def score_fixed(self, data: Any, **reading: Any) -> Fit:
        if not given_ends(reading):
            return super().score_fixed(data, **reading)
        return fit_partly_known(self, self.open_rows(data, **reading), Options((), "fixed"))

    # Distribution

    def logpdf_rows(self, data: Data) -> Floats:
        return self.emissions.responsibilities(data, self.weights)[1]

    def predict_proba(
        self, data: Any, *, by: Any = None, axis: Any = None, workers: int | None = None
    ) -> Any:
        """Each component's probability given the row.

        Parameters
        ----------
        data, by, axis, workers
            As in `logpdf`.

        Returns
        -------
        array
            With the components along a new last axis. It is NaN for a row that is impossible.

        Examples
        --------
        >>> components = [ef.Normal(mean=0, sd=1), ef.Normal(mean=2, sd=1)]
        >>> ef.Mixture(components, weights=[0.25, 0.75]).predict_proba([1, 3]).round(2)
        array([[0.25, 0.75],
               [0.01, 0.99]])
        """

        def of_rows(model: Mixture, rows: Data) -> Floats:
            responsibilities, log_density = model.emissions.responsibilities(rows, model.weights)
            return np.moveaxis(np.where(log_density > -np.inf, responsibilities, np.nan), 0, -1)

        self.require_set("predict_proba")
        return map_rows(of_rows, self, data, by, axis, workers)

    def predict(
        self, data: Any, *, by: Any = None, axis: Any = None, workers: int | None = None
    ) -> Any:
        """The likeliest component of each row.

        Parameters
        ----------
        data, by, axis, workers
            As in `logpdf`.

        Returns
        -------
        array of int
            The component's number, and -1 for a row that is impossible.

        Examples
        --------
        >>> components = [ef.Exponential(scale=1), ef.Exponential(scale=10)]
        >>> ef.Mixture(components, weights=[0.5, 0.5]).predict([1, 20, -1])
        array([ 0,  1, -1])
        """

        def of_rows(model: Mixture, rows: Data) -> Ints:
            scores = model.emissions.joint_scores(rows, model.weights)
            return np.where(scores.max(axis=0) > -np.inf, scores.argmax(axis=0), -1)

        self.require_set("predict")
        return map_rows(of_rows, self, data, by, axis, workers)

    def sample(
        self, n: int, *, rng: Seed = None, return_states: bool = False, workers: int | None = None
    ) -> Any:
        """Draw independent rows.

        Parameters
        ----------
        n : int
            How many.
        rng : int or numpy.random.Generator, optional
            The seed.
        return_states : bool
            Whether to give the component of each row too.
        workers : int, optional
            Threads. The draws do not depend on it.

        Returns
        -------
        rows : array, or dict of columns
        states : array of int
            Only with `return_states`.

        Examples
        --------
        >>> components = [ef.Uniform(low=0, high=1), ef.Uniform(low=1, high=2)]
        >>> x, states = ef.Mixture(components, weights=[0.5, 0.5]).sample(9, return_states=True)
        >>> np.array_equal(np.floor(x), states)
        True
        """
        self.require_set("sample")
        if self.batch_shape:
            if return_states:
                raise ValueError("return_states needs one model. Use fit[key].model.")
            return super().sample(n, rng=rng, workers=workers)

        def draw(generator: np.random.Generator, count: int) -> Sample:
            states = generator.choice(len(self.named_parts), count, p=self.weights)
            rows = self._draw_given(states, generator)
            return (rows, states) if return_states else rows

        return drawn(draw, checked_count(n), self.named_parts[0].cells_per_draw, rng, workers)

    def draw(self, rng: np.random.Generator, size: Shape) -> Sample:
        thresholds = np.cumsum(self.weights, axis=-1)[..., :-1]
        states = (rng.random(size)[..., None] >= thresholds).sum(axis=-1)

        def chosen(draws: Sequence[Array]) -> Array:
            rows: Array = np.array(draws)[states, *np.indices(size, sparse=True)]
            return rows

        return each_column(chosen, [component.draw(rng, size) for component in self.components])

    def _averaged(self, values: Sequence[Floats]) -> Floats:
        """The weighted sum of a value for each component, which may be NaN if it has no weight."""
        pairs = zip(np.moveaxis(self.weights, -1, 0), values, strict=True)
        if self.row_spec.ndim:
            terms = [weight[..., None] * value for weight, value in pairs]
        else:
            terms = [np.where(weight > 0, weight * value, 0) for weight, value in pairs]
        total: Floats = reduce(np.add, terms)
        return total

    def _mean(self) -> Floats | None:
        means = [component.mean for component in self.components]
        if any(mean is None for mean in means):
            return None
        return self._with_angles(self._averaged(means), 0)

    def _var(self) -> Floats | None:
        if (mean := self._mean()) is None:
            return None
        squares = [each.var + (each.mean - mean) ** 2 for each in self.components]
        return self._with_angles(self._averaged(squares), 1)

    def _with_angles(self, moment: Floats, which: int) -> Floats:
        """The mean (0) or the variance (1), with that of any column of angles put right."""
        columns = np.array(moment if self.row_spec.ndim else np.asarray(moment)[..., None])
        for column in range(columns.shape[-1]):
            if circular := circular_moments(self, column):
                columns[..., column] = circular[which]
        return columns if self.row_spec.ndim else columns[..., 0]

    def to_scipy(self) -> NoReturn:
        """Raise TypeError, since SciPy's frozen distributions include no mixture."""
        raise TypeError("A Mixture has no SciPy form. Use to_scipy() of its components.")

    # The E-step

    def weigh(self, block: Block) -> Part:
        compiled = self.emissions.compiled if block.known is None else None
        if compiled and (found := compiled.mix(block, self.weights)):
            sums = np.append(found.log_likelihood, found.counts)
            return self._weighed_part(block, found.sets, sums)
        if compiled and block.data.numeric:
            # A few rows with gaps need not keep the rest from the kernel.
            finite = block.finite_rows()
            if 0.5 < finite.mean() < 1:
                parts = [block.part(np.flatnonzero(rows)) for rows in (finite, ~finite)]
                return merge([self.weigh(part) for part in parts], block.max_memory)
        return self.weigh_under(block.holding(block.data.prepared()), self.weights)[0]

    def rough_counts(self, shares: Floats) -> Floats:
        counts: Floats = shares.sum(axis=1)
        return counts

    def counts_by_parameter(self, counts: Floats) -> Values:
        return {"weights": counts}

    def reordered(self, order: Ints) -> Self:
        model = self.with_parts([self.named_parts[j] for j in order])
        return model.with_values({"weights": self.weights[order]})


class UnivariateMixture(Mixture, Univariate, model_name="Mixture"):
    """A `Mixture` of single values, which has tails and quantiles."""

    def log_density(self, x: Floats) -> Floats:
        """`logpdf` of an array in memory."""
        return self.logpdf_rows(ArrayData(np.asarray(x)))

    def _on_a_line(self) -> list[Univariate]:
        refusal = "Only a mixture of numbers on a line has a cdf, an sf and a ppf"
        return on_a_line(self.components, refusal)

    @cached_property
    def limits(self) -> Support:
        each = [part.limits for part in self.components if isinstance(part, Univariate)]
        low, high = min(own.low for own in each), max(own.high for own in each)
        whole = all(own.whole or (own.low == own.high and not own.low % 1) for own in each)
        text = " or ".join(dict.fromkeys(own.text for own in each))
        return Support(text, low, high, whole)

    def parameter_shapes(self) -> Mapping[str, Shape]:
        parts = enumerate(self._on_a_line())
        own = {
            f"{j}.{n}": shape for j, part in parts for n, shape in part.parameter_shapes().items()
        }
        return {"weights": (len(self.named_parts),), **own}

    def offered_starts(self, sample: Block) -> list[Values]:
        if self.covariance == "tied":
            raise ValueError(
                'covariance="tied" needs EM, which takes no censoring or truncation. Leave it out, '
                "or give every component the same fixed sd=."
            )
        if free_atoms := [
            p for p in self.components if isinstance(p, Atom) and p.free_parameters()
        ]:
            raise ValueError(f"{free_atoms[0]!r} needs its value, as a part of a mixture")
        return starts_of(self._on_a_line(), sample)

    def in_order(self, values: Values) -> Values:
        if "weights" not in values:
            return values  # those that were given tell the components apart
        half = ArrayData(np.full(len(values["weights"]), 0.5))
        fitted = self.with_values(values).components
        medians = [
            part.quantile_rows(half, False) for part in fitted if isinstance(part, Univariate)
        ]
        return by_median(self._on_a_line(), medians, values)

    def advice_without_maximum(self) -> str:
        return "Use fewer components, or hold some of their parameters fixed."

    def tail_rows(self, data: Data, upper: bool) -> Floats:
        tails = [component.tail_rows(data, upper) for component in self._on_a_line()]
        return np.minimum(self._averaged(tails), 1)

    def log_tail_rows(self, data: Data, upper: bool) -> Floats:
        pairs = zip(np.moveaxis(self.weights, -1, 0), self._on_a_line(), strict=True)
        terms = [
            np.where(weight > 0, np.log(weight) + component.log_tail_rows(data, upper), -np.inf)
            for weight, component in pairs
        ]
        log_tail = reduce(np.logaddexp, terms)
        # Near 0, the logarithm's digits lie in the other tail.
        return np.where(log_tail > -np.log(2), np.log1p(-self.tail_rows(data, not upper)), log_tail)

    def quantile_rows(self, data: Data, upper: bool) -> Floats:
        """By bisection, which lands exactly on a point mass or a count."""
        q, (low, high) = probabilities(data), self._quantile_bounds(data, upper)

        def tail(x: Floats) -> Floats:
            return self.tail_rows(ArrayData(np.asarray(x)), upper)

        def other_tail(x: Floats) -> Floats:
            # A count must be the least whose own tail reaches q, however that was rounded.
            if self.row_spec.measure == "mass":
                return 1 - tail(x)
            return self.tail_rows(ArrayData(np.asarray(x)), not upper)

        cdf, sf = (other_tail, tail) if upper else (tail, other_tail)
        return inverted(cdf, sf, q, low, high, upper)

    def _quantile_bounds(self, data: Data, upper: bool) -> tuple[Floats, Floats]:
        """The least and the greatest quantile of the components that have weight."""
        ends = [component.quantile_rows(data, upper) for component in self._on_a_line()]
        if any(np.asarray(end).dtype == object for end in ends):
            raise TypeError("A mixture of labels that are not numbers has no ppf")
        pairs = zip(np.moveaxis(self.weights, -1, 0), ends, strict=True)
        used = np.broadcast_arrays(*(np.where(weight > 0, end, np.nan) for weight, end in pairs))
        return np.fmin.reduce(used), np.fmax.reduce(used)


# Its summary is the closed form's, in place of the E-step's that its other bases name.
class InflatedMixture(Inflated, UnivariateMixture, model_name="Mixture"):  # type: ignore[misc]
    """A `Mixture` of point masses beside one density, which is fitted as a family is."""

    # It takes the arguments of Mixture.fit, and those of a family's fit among the options.
    @wraps(Mixture.fit, assigned=("__doc__",))
    def fit(  # type: ignore[override]
        self,
        data: Any,
        *,
        solver: EM | None = None,
        start: Model | None = None,
        rng: Seed = None,
        **options: Any,
    ) -> Fit:
        checked_em(solver)
        if for_em := options.keys() & EM_OPTIONS:
            raise ValueError(
                "Point masses beside one density have a closed form, which takes no "
                f"{min(for_em)}=. Leave it out."
            )
        return BaseFamily.fit(self, data, start=start, **options)

    def stats(self, data: Any, **options: Any) -> Stats:
        return BaseFamily.stats(self, data, **options)

    def score_fixed(self, data: Any, **reading: Any) -> Fit:
        return BaseFamily.score_fixed(self, data, **reading)

    def fit_samples(self, samples: Block, like: Figures, options: Mapping[str, Any]) -> Fit:
        return BaseFamily.fit_samples(self, samples, like, options)

    def summarise_all(self, rows: Rows) -> Joint:  # type: ignore[override]
        return BaseFamily.summarise_all(self, rows)


def _class_for(components: Sequence[BaseFamily]) -> type[Mixture]:
    if any(each.row_spec.ndim for each in components):
        return Mixture
    is_nested = any(isinstance(each, Hidden) for each in components)
    return InflatedMixture if not is_nested and is_inflated(components) else UnivariateMixture
