"""EM for a mixture with a gate. It starts from fits of the same components with plain weights."""

from __future__ import annotations

import warnings
from contextlib import suppress
from typing import Any

import numpy as np

from expfam._types import Seed
from expfam.core.composite import names_in_part
from expfam.core.model import Model
from expfam.core.options import Options
from expfam.core.parameters import listed
from expfam.core.reading import Reader
from expfam.core.rows import RowsView
from expfam.data.block import Block
from expfam.errors import NOTHING, ConvergenceWarning, DataError, NoMLEError, RedundancyWarning
from expfam.fitting.expected import MOST_CELLS, Expected, keeping_rows
from expfam.fitting.iterative import checked_start
from expfam.fitting.latent import Ascent, checked_em, em_fit
from expfam.latent.ascent import HiddenAscent
from expfam.latent.emissions import Weighed
from expfam.latent.fitting import floors_of, require_fittable
from expfam.latent.gated.base import GATE
from expfam.latent.gated.classes import GatedClasses
from expfam.latent.gated.separation import separated_parameters
from expfam.latent.hidden import families_in
from expfam.latent.problem import Settings
from expfam.latent.scales import numeric_columns, scales_in
from expfam.latent.structure import with_structure
from expfam.regression.engine.expansion import Expansion
from expfam.regression.responses.softmax import log_odds
from expfam.results.fit import Fit
from expfam.solvers.em import EM, Held
from expfam.summaries.joint import Joint

SAMPLED_ROWS = 20_000  # that the starts are fitted to
OTHER_STARTS = 4  # each from one run, beside the best of a whole search
SOFTENING = 0.02  # of the starts' probabilities, since EM cannot leave a 0

# The options of a plain mixture's fit that this one lacks.
REFUSED = {
    "by": (ValueError, "Fit the rows of each group in turn, or add the key to weights_on=."),
    "axis": (ValueError, "Pass a frame."),
    "labels": (TypeError, "Fit with them and no weights_on=, and give the fitted components."),
    "pseudocount": (TypeError, "Fit with it and no weights_on=, and give the fitted components."),
}


class GatedAscent(Ascent[GatedClasses, Joint]):
    """The components take the M-step of a plain mixture, and the gate one Newton step."""

    def __init__(
        self, blank: GatedClasses, rows: Reader, sample: Block, of_components: HiddenAscent
    ) -> None:
        super().__init__(blank, lambda model: model.summarise_all(rows))
        self._sample, self._of_components = sample, of_components

    def unsettled(self, model: GatedClasses, expected: Expected[Joint], /) -> tuple[Held, ...]:
        following = self.maximise(model, expected)[0]
        of_components = model.plain.diverging_parameters(following.plain)
        notes = [f"{name} grows without limit: its rows are separated." for name in of_components]
        free = names_in_part(GATE, model.gate, self.free)
        if names := separated_parameters(model.gate, free, self._sample, float(expected.n)):
            notes.append(
                f"There is no finite estimate of {listed(f'{GATE}.{name}' for name in names)}: "
                "the columns of weights_on= rule a component out in some rows. The other estimates "
                "still hold."
            )
        return tuple(map(Held, notes))

    def maximise(
        self, model: GatedClasses, expected: Expected[Joint], /
    ) -> tuple[GatedClasses, tuple[Held, ...]]:
        statistics, gate = expected.statistics, self.blank.gate
        plain, notes = self._of_components.estimate(model.plain, statistics.part(0, Weighed))
        if free := names_in_part(GATE, gate, self.free):
            values = gate.estimate(statistics.part(1, Expansion), Options(free)).values
            if not all(np.isfinite(value).all() for value in values.values()):
                raise DataError(
                    f"The squares of the columns {list(model.covariates)}, which the weights "
                    "follow, are beyond float64. Rescale them, or sample_weight."
                )
            gate = gate.with_values(values)
        said = tuple(held.said_of(f"Component {held.component}") for held in notes)
        return model.with_parts([gate, *plain.components]), said


class FittedClasses(GatedClasses, model_name="Mixture"):
    """With its `fit`."""

    def fit(
        self,
        data: Any,
        *,
        solver: EM | None = None,
        start: Model | None = None,
        rng: Seed = None,
        min_sd: Any = None,
        **options: Any,
    ) -> Fit:
        """Estimate the parameters that were left out.

        Parameters
        ----------
        data : frame, dict of columns, scan, stream or Dask frame
            The rows. One that lacks a column of `weights_on` is left out, and counted.
        solver, start, rng, min_sd
            As for any mixture.
        **options
            `sample_weight`, `workers`, `progress` and `max_memory`, as for any family.

        Returns
        -------
        Fit

        Examples
        --------
        >>> rows = {"age": [1, 2, 3, 4, 5, 6], "visits": [0, 1, 20, 2, 19, 21]}
        >>> fit = ef.Mixture(ef.Poisson(), 2, weights_on="age").fit(rows, rng=0)
        >>> fit.params["weights.coef"].round(2)
        array([[1.21]])
        """
        for name, (error, advice) in REFUSED.items():
            if options.get(name) is not None:
                raise error(
                    f"A Mixture with weights_on= that is fitted by EM takes no {name}=. {advice}"
                )
        self.require_free()
        em, generator = checked_em(solver), np.random.default_rng(rng)
        begin = None if start is None else checked_start(self, start)
        reader = self.open_rows(data, **{n: v for n, v in options.items() if n not in REFUSED})
        reader.require_passes("EM")
        with np.errstate(all="ignore"), self.blas_limit():
            return _fitted(self, reader, em, begin, generator, min_sd)


def _own_rows(model: GatedClasses, block: Block) -> Block:
    return block.holding(model.own_columns(block.data))


def _fitted(
    model: GatedClasses,
    reader: Reader,
    em: EM,
    start: GatedClasses | None,
    rng: np.random.Generator,
    min_sd: Any,
) -> Fit:
    whole_sample, is_whole = reader.sample(SAMPLED_ROWS, rng)
    if whole_sample is None or reader.head is None or reader.names is None:
        raise DataError(NOTHING)
    sample = _own_rows(model, whole_sample)
    own_rows = RowsView(
        reader, lambda block: _own_rows(model, block), model.own_columns(reader.head)
    )
    plain = model.plain.with_values({"weights": None})
    require_fittable(plain, 0, min_sd)
    plain = with_structure(plain, own_rows, sample, None if start is None else start.plain)
    gate = (
        model.gate.settled_by(reader)
        if start is None
        else model.gate.with_levels(start.gate.levels)
    )
    blank = model.with_structure(gate, plain, reader.names)

    of_sample = Reader(plain.row_spec, sample.data, sample.weights)
    scales = scales_in(sample, numeric_columns(next(families_in(plain)), sample.data))
    floors = floors_of(plain, scales, min_sd)
    ascent = GatedAscent(
        blank, reader, whole_sample, HiddenAscent(Settings(plain, floors), of_sample)
    )
    if start is None:
        options = {"sample_weight": sample.weights, "rng": rng, "min_sd": min_sd}
        starts = [ascent.softened(each, SOFTENING) for each in _starts(blank, sample, em, options)]
    else:
        starts = [blank.with_values({name: start.parameter_values()[name] for name in ascent.free})]
    ending = ascent.best(starts, em, reader.progress)
    expected: Expected = Expected(ending.model, None, ending.expected.tally, ending.expected.loglik)
    fit = em_fit(ending._replace(expected=expected), ascent.free)
    is_few = is_whole and whole_sample.n_rows * reader.width <= MOST_CELLS
    return keeping_rows(fit, whole_sample) if is_few else fit


def _starts(
    blank: GatedClasses, sample: Block, em: EM, options: dict[str, Any]
) -> list[GatedClasses]:
    """The weights of each follow no column yet."""
    plain, gate = blank.plain.with_values({"weights": None}), blank.gate
    with warnings.catch_warnings():
        for kind in (ConvergenceWarning, RedundancyWarning):
            warnings.simplefilter("ignore", kind)
        fits = [plain.fit(sample.data, solver=EM(restarts=em.restarts), **options)]
        for _ in range(OTHER_STARTS if em.restarts != 1 else 0):
            with suppress(NoMLEError):
                fits.append(plain.fit(sample.data, solver=EM(restarts=1), **options))
    starts = []
    seen: list[float] = []
    for fit in fits:
        if seen and (fit.collapsed or np.isclose(fit.loglik, seen, rtol=1e-7).any()):
            continue
        seen.append(fit.loglik)
        level = {name: np.zeros(places.shape) for name, places in gate.layout.places.items()}
        level["intercept"] = log_odds(fit.model.weights * fit.n)
        own = gate.with_values({name: level[name] for name in gate.free_parameters()})
        starts.append(blank.with_parts([own, *fit.model.components]))
    return starts
