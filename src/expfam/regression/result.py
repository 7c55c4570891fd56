"""The fit of a regression, whose errors are those of R's `glm` and `lm`."""

from __future__ import annotations

from functools import cached_property
from typing import Any, Self

import numpy as np

from expfam._types import Floats, Values
from expfam.core.parameters import frozen
from expfam.core.reading import Reader
from expfam.regression.engine.driver import HasPredictors
from expfam.regression.engine.expansion import Expansion
from expfam.regression.engine.profiles import Profiles
from expfam.regression.engine.sandwich import sandwich_of
from expfam.regression.engine.sums import DEVIANCE, PEARSON
from expfam.regression.responses.base import Response
from expfam.results.fit import Fit
from expfam.results.sandwich import Sandwich
from expfam.summaries.base import Summary


class RegressionFit(Fit[HasPredictors]):
    """A `Fit`, with a `deviance`, and with a test of each coefficient in its table."""

    @property
    def _kind_of_group(self) -> type[Self]:
        return type(self)

    @property
    def has_local_summary(self) -> bool:
        return self.is_partly_known or super().has_local_summary

    @cached_property
    def _response(self) -> Response:
        return self.model.response_for(self.is_partly_known)

    @cached_property
    def expansion(self) -> Expansion:
        """Its statistics, whichever kind they were kept as."""
        with np.errstate(all="ignore"):
            assert isinstance(self.statistics, Summary)
            return self.model.expansion_of(self.statistics)

    @property
    def tested_parameters(self) -> tuple[str, ...]:
        return tuple(name for name in self.free if name not in self.model.layout.constants)

    # The dispersion

    @property
    def _leading(self) -> list[str]:
        """The free parameters of the first predictor."""
        first = self.model.layout.predictors[0]
        return [name for name in self.free if name in (first.intercept, first.coef)]

    @property
    def _estimates_dispersion(self) -> bool:
        dispersion = self._response.dispersion
        return dispersion is not None and dispersion.name in self.free

    @property
    def _residual_df(self) -> Floats:
        n = self._response.dispersed_weight(self.statistics.n, self.expansion.totals[..., DEVIANCE])
        df = n - sum(self.model.count_entries(tuple(self._leading)))
        return np.where(df > 0, df, np.nan)

    @property
    def degrees_of_freedom(self) -> Floats | float:
        if not self._estimates_dispersion:
            return np.inf
        return self._residual_df if self.n_clusters is None else self.n_clusters - 1

    @property
    def _fitted_dispersion(self) -> Floats | None:
        """The variance over the variance function, in which the statistics have their totals."""
        dispersion, expansion = self._response.dispersion, self.expansion
        if dispersion is None:
            return np.ones(())
        if (place := self.model.layout.places.get(dispersion.name)) is None:
            return None  # it follows columns
        return np.exp(dispersion.power * expansion.at[..., np.argsort(expansion.order)[place]])

    def _total(self, total: Floats) -> Any:
        value = np.where(self.failed, np.nan, total)
        return self._over_batch(frozen(value)) if self.batch_shape else float(value)

    @property
    def deviance(self) -> Any:
        """The residual deviance, as R's `glm` gives it; for a Normal, the sum of squares.

        It is None for a family that `glm` lacks, for censored rows, and where the dispersion
        follows columns. That of a `Categorical` is -2 loglik.

        Examples
        --------
        >>> rows = {"x": [0, 0, 1, 1], "y": [1, 3, 7, 9]}
        >>> round(ef.Regression(ef.Normal(), "y", "x").fit(rows).deviance, 9)
        4.0
        """
        if not self._response.has_deviance or (scale := self._fitted_dispersion) is None:
            return None
        return self._total(2 * scale * self.expansion.totals[..., DEVIANCE])

    @property
    def dispersion(self) -> Any:
        """Pearson's statistic over the residual degrees of freedom.

        The errors of a Normal, Gamma, InverseGaussian or Tweedie use it. For counts, a value well
        above 1 says that they vary more than the family allows. It is None where `deviance` is.

        Examples
        --------
        >>> rows = {"x": [0, 0, 1, 1], "y": [1, 3, 7, 9]}
        >>> round(ef.Regression(ef.Poisson(), "y", "x").fit(rows).dispersion, 9)
        0.625
        """
        if not self._response.has_variance_function or (scale := self._fitted_dispersion) is None:
            return None
        return self._total(scale * self.expansion.totals[..., PEARSON] / self._residual_df)

    # Uncertainty

    def _standard_errors(self) -> Values:
        errors = super()._standard_errors()
        if not self._estimates_dispersion:
            return errors
        factor = np.sqrt(self.expansion.totals[..., PEARSON] / self._residual_df)
        for name in self._leading:
            own_axes = (1,) * self.model.domains[name].ndim
            errors[name] = errors[name] * factor.reshape(factor.shape + own_axes)
        return errors

    def sandwich_over(self, rows: Reader) -> Sandwich:
        sandwich = sandwich_of(self.model, self.expansion, self.free, rows)
        n, response = float(self.statistics.n), self._response
        is_normal = response.dispersion is not None and response.dispersion.name == "sd"
        if not (is_normal and self._estimates_dispersion):
            return sandwich
        # Least squares leaves residuals that are too small, by this factor.
        factor = (n - (sandwich.n_clusters is not None)) / self._residual_df
        return sandwich._replace(covariance=factor * sandwich.covariance)

    def _profile_intervals(
        self, quantile: float, names: tuple[str, ...], rows: Reader | None
    ) -> dict[str, tuple[Floats | float, Floats | float]]:
        if rows is None:
            return super()._profile_intervals(quantile, names, rows)
        layout, intervals = self.model.layout, {}
        with np.errstate(all="ignore"):
            profiles = Profiles(self.model, self.free, rows)
            for name in names:
                ends = np.zeros((2, layout.size))
                for place in layout.places[name].ravel().tolist():
                    ends[:, place] = profiles.ends(place, quantile)
                low, high = np.sort(layout.values(ends, [name])[name], axis=0)
                intervals[name] = frozen(low), frozen(high)
        return dict(intervals)

    def _advice(self) -> tuple[str, ...]:
        if self.batch_shape or (deviance := self.deviance) is None:
            return ()
        line = f"Deviance = {deviance:.10g}"
        if self.is_maximum and np.isnan(self._residual_df):
            return (
                line,
                f"No degrees of freedom are left of n = {self.n:g}. Weights are frequencies.",
            )
        if self.is_maximum and (dispersion := self.dispersion) is not None:
            line += f" on {self._residual_df:.15g} df, Pearson's dispersion = {dispersion:.7g}"
        return (line,)


class PartlyKnownRegressionFit(RegressionFit):
    """One whose rows had event=, upper= or entry=."""

    is_partly_known = True


def as_regression_fit(fit: Fit, is_partly_known: bool) -> RegressionFit:
    """The same figures, with all that the fit of a regression adds."""
    whole = (PartlyKnownRegressionFit if is_partly_known else RegressionFit).like(fit, fit.model)
    whole.counted_params = fit.counted_params
    return whole
