"""The linear predictors of rows under a model, or under a batch that broadcasts against them."""

from __future__ import annotations

import numpy as np

from expfam._types import Array, Floats
from expfam.regression.design.layout import Layout
from expfam.regression.design.rows import Reading
from expfam.regression.design.terms import Design


def predictors_of(layout: Layout, coefficients: Floats, reading: Reading) -> Floats:
    """With a first axis over the predictors. Rows that lack a variable hold anything."""
    shape = np.broadcast_shapes(coefficients.shape[:-1], (reading.n_rows,))
    eta = np.zeros((len(layout.predictors), *shape))
    for own, predictor, intercept in zip(eta, layout.predictors, layout.intercepts, strict=True):
        first = intercept + 1
        for coding in predictor.design.codings:
            codes, values = reading.coded(coding)
            effects = coefficients[..., first : first + coding.width]
            effect = effects[..., 0] if codes is None else _picked(effects, codes)
            own += effect if values is None else np.multiply(effect, values, dtype=np.float64)
            first += coding.width
        own += coefficients[..., intercept]
    if (offset := reading.offset()) is not None:
        eta[0] += offset
    return eta


def _picked(effects: Floats, codes: Array) -> Floats:
    """Each row's effect, which is 0 for a code below 0."""
    places = np.maximum(codes, 0).astype(np.intp)
    if effects.ndim > 1:
        shape = np.broadcast_shapes(effects.shape[:-1], codes.shape)
        effects = np.broadcast_to(effects, (*shape, effects.shape[-1]))
        picked = np.take_along_axis(effects, np.broadcast_to(places, shape)[..., None], -1)[..., 0]
    else:
        picked = effects[places]
    return np.where(codes >= 0, picked, 0.0)


def columns_of_design(design: Design, reading: Reading) -> Floats:
    """Each coefficient's column as a row of one matrix, for designs that are narrow."""
    matrix, first = np.zeros((design.width, reading.n_rows)), 0
    for coding in design.codings:
        codes, values = reading.coded(coding)
        own = matrix[first : first + coding.width]
        own[:] = 1 if codes is None else codes == np.arange(coding.width)[:, None]
        own *= 1 if values is None else values
        first += coding.width
    return matrix
