"""The result of a mixture or an HMM with `by=`: each group's own fit, seen as one batch."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from expfam._types import Floats, Values
from expfam.core.model import Model
from expfam.core.parameters import frozen
from expfam.errors import DataError
from expfam.fitting.expected import EMFit
from expfam.latent.groups.rows import GroupRows
from expfam.latent.groups.threads import each_group, warning_once
from expfam.results.fit import Fit
from expfam.summaries.totals import Totals

MOST_NOTES = 5  # of the groups' own, that the batch repeats


class GroupedFit(Fit[Model]):
    """`model` is the batch, and `fits` has the fit of each group, even of one that failed."""

    collapsed: Any  # like the other figures, an array over the groups

    def __init__(self, model: Model, fits: Sequence[Fit]) -> None:
        self.fits = list(fits)
        fitted = [fit for fit in fits if not fit.failed]
        tally = np.stack([fit.statistics.tally for fit in fits], axis=1)
        known = (note for fit in fitted for note in fit.known_notes)
        notes = Counter(known).most_common(MOST_NOTES)
        super().__init__(
            model,
            Totals(tally, np.zeros((len(fits), 0))),
            fitted[0].free,
            fitted[0].method,
            frozen(np.array([fit.n_iter for fit in fits], np.int32)),
            np.array([fit.status for fit in fits], "U9"),
            is_maximum=all(fit.is_maximum for fit in fitted),
            notes=tuple(f"In {count} of {len(fits)} groups: {note}" for note, count in notes),
            n_params=max(fit.n_params for fit in fitted),
        )
        self.collapsed = frozen(np.array([fit.collapsed for fit in fits]))

    def __getitem__(self, key: Any) -> Fit:
        """One group's own fit, with its notes, its trace and its errors.

        Examples
        --------
        >>> x, keys = [0, 1, 9, 10, 3, 4, 30, 31], list("aaaabbbb")
        >>> ef.Mixture(ef.Normal(), 2).fit(x, by=keys, rng=0)["b"].params["1.mean"]
        30.5
        """
        return self.fits[int(self._flat_place(key))]

    def followed_by(self, others: Sequence[Self]) -> Self:
        fits = [fit for batch in (self, *others) for fit in batch.fits]
        return type(self)(self.joined_model(others), fits)

    def without_rows(self) -> Self:
        """Itself, once its groups have let go of the rows that they kept for their errors."""
        for fit in self.fits:
            if isinstance(fit, EMFit):
                fit.kept_rows = None
        return self

    def require_maximum(self, purpose: str) -> None:
        for fit in self.fits:
            if not fit.failed:
                fit.require_maximum(purpose)

    # Starts with different zeros may leave the groups with different counts of parameters, so the
    # criteria are each group's own.

    @cached_property
    def loglik(self) -> Floats:
        return frozen(np.array([fit.loglik for fit in self.fits]))

    @property
    def aic(self) -> Floats:
        return np.array([fit.aic for fit in self.fits])

    @property
    def bic(self) -> Floats:
        return np.array([fit.bic for fit in self.fits])

    def _standard_errors(self) -> Values:
        values, errors = self.model.parameter_values(), {}
        for place, fit in enumerate(self.fits):
            for name, own in fit.flat_stderr.items():
                if name not in errors:
                    errors[name] = np.full(values[name].shape, np.nan)
                errors[name][place] = own
        return errors

    def _dependence(self) -> Floats:
        sizes = self.model.count_entries(self.free)
        whole = np.full((len(self.fits), sum(sizes), sum(sizes)), np.nan)
        for own, fit in zip(whole, self.fits, strict=True):
            if fit.cov is not None:
                kept = np.repeat([name in fit.flat_stderr for name in self.free], sizes)
                own[np.ix_(kept, kept)] = fit.cov
        return whole

    def _with_own_errors(self, data: Any, options: Mapping[str, Any]) -> Self:
        if data is None:
            raise ValueError(f"{self.model.model_name} needs the data again: pass data=")
        options = dict(options)
        if (by := options.pop("by", None)) is None:
            raise ValueError("This is a fit of groups: pass the same by= too")
        rows, known = GroupRows(self.model.row_spec, data, by, **options), self.model.batch_groups
        assert known is not None
        places = known.places_of(rows.groups, "The fit has")
        if len(places) < len(known):
            raise DataError("These are not the data that were fitted: some groups have no rows")

        def of_group(number: int) -> Fit:
            group = rows.group(number)
            own: Mapping[str, Any] = group.options
            return self.fits[int(places[number])].with_stderr(group.data, **own)

        with warning_once():
            fits = each_group(rows, of_group)
        return type(self)(self.model, [fits[number] for number in np.argsort(places)])
