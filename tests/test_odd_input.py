"""Odd arguments to every public call: an answer with no stray NaN, or an error of our own."""

import inspect
import traceback
import warnings
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from public_calls import BUILT, RESAMPLED, calls_on, functions, rows_for

import expfam as ef
from expfam.data.columns import is_chunked

pytestmark = pytest.mark.kernels
EXTREMES = [np.nan, np.inf, -np.inf, 0, -1, 1e308, -1e308, 5e-324, 2.0**63]
ENDLESS = 10**30
STRANGE = [
    None,
    True,
    "x",
    "",
    b"x",
    1j,
    0,
    -1,
    2.5,
    np.nan,
    np.inf,
    1e308,
    ENDLESS,
    [],
    {},
    (),
    [[]],
    [None],
    ["a", 1],
    [[1], [1, 2]],
    {"x": 1},
    object(),
    np.zeros((0, 2)),
    np.ones((2, 2, 2)),
    np.array([1j]),
    np.array(["2020-01-01"], "M8[D]"),
    ef.Normal(),
]
# For impossible rows, and empty cells.
MAY_BE_NAN = ("statistic", "predict_proba", "residuals", "to_frame", "table")
ENDS = {"event": np.arange(60) % 2, "upper": np.full(60, 20.0), "entry": np.full(60, -9.0)}
USUAL = {"sample_weight": np.ones(60), "by": np.ones(60), **ENDS}
CLEAR = (ValueError, TypeError, KeyError, OSError, DeprecationWarning)


def spoilt(value, rng):
    """Strange objects, and the value itself in odd shapes and types and with extreme entries."""
    yield from STRANGE
    if isinstance(value, dict) and value:
        key = list(value)[rng.integers(len(value))]
        yield from ({**value, key: each} for each in spoilt(value[key], rng))
    if not isinstance(value, pd.DataFrame | np.ndarray | list | float | int):
        return
    frame = isinstance(value, pd.DataFrame)
    with np.errstate(all="ignore"):
        array = np.asarray(value)
        if array.dtype.kind not in "fiub":
            return
        arrays = [array.astype(kind) for kind in ("f2", ">f8", "g", "u1", "?", "O", "U8")]
        arrays += [array * 1e300, array * 1e-310, np.broadcast_to(array.flat[0], array.shape)]
        for extreme in EXTREMES:
            arrays += [np.full(array.shape, extreme), array.astype(float)]
            arrays[-1].flat[rng.integers(array.size)] = extreme
    if array.ndim:
        arrays += [array[:0], array[:1], array[::-1], np.ma.masked_all_like(array)]
    yield from (pd.DataFrame(a, columns=value.columns) if frame else a for a in arrays)
    yield from [array[None], array[..., None], array.T, np.atleast_1d(array)[..., :-1]]


def has_nan(value):
    if isinstance(value, ef.Fit):
        ordinary = np.all(np.isin(value.status, ["converged", "boundary"]))
        return ordinary and has_nan([value.params, value.loglik])
    if isinstance(value, ef.Posterior):
        return has_nan(value.marginals)
    if isinstance(value, Mapping | list | tuple):
        return any(map(has_nan, value.values() if isinstance(value, Mapping) else value))
    if isinstance(value, np.ndarray) and value.dtype == object:
        return has_nan(value.tolist())
    if isinstance(value, float | np.ndarray | np.floating | pd.DataFrame):
        return bool(np.any(pd.isna(value)))
    return False


def is_missing(value):
    values = value if isinstance(value, list) else [value]
    return np.ma.is_masked(value) or has_nan(value) or any(each is None for each in values)


def fault_of(call, arguments, odd, then):
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            warnings.filterwarnings("error", "The truth value")  # as NumPy has it from 2.2
            answer = call(**arguments)
            answer = then(answer) if then else answer
            stray = has_nan(answer) and not is_missing(odd) and call.__name__ not in MAY_BE_NAN
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        ours = "expfam" in Path(place.filename).parts and place.line.startswith("raise")
        # Python's own words for an object of the wrong kind are clear enough.
        strange = any(odd is each for each in STRANGE) or isinstance(odd, dict)
        if not (isinstance(error, CLEAR) and (ours or strange)):
            return f"{type(error).__name__}: {error} at {Path(place.filename).name}:{place.lineno}"
        return None
    if foreign := [w for w in caught if not w.category.__module__.startswith("expfam")]:
        return f"warns {foreign[0].message} at {Path(foreign[0].filename).name}:{foreign[0].lineno}"
    return "a silent NaN" if stray and not caught else None


def faults(calls, rng, then=None):
    for call, valid in calls:
        asked = inspect.signature(call).parameters.values()
        for name in dict.fromkeys([*(p.name for p in asked if p.kind in (1, 3)), *valid]):
            usual = USUAL.get(name, valid.get(name))
            if name in ENDS and not isinstance(getattr(call, "__self__", None), RESAMPLED):
                continue
            for odd in spoilt(usual, rng):
                if name in ("sweeps", "restarts") and odd is ENDLESS:
                    continue
                if fault := fault_of(call, valid | {name: odd}, odd, then):
                    yield f"{call.__name__}({name}={odd!r:.60}): {fault}"


def used(made):
    """What a call makes must work too."""
    if isinstance(made, ef.Model):
        return made.logpdf(rows_for(made))
    return ef.Normal().fit(made) if is_chunked(made) else made


@pytest.mark.parametrize(("build", "arguments"), BUILT, ids=[build.__name__ for build, _ in BUILT])
def test_models(build, arguments, rng):
    found = [*faults([(build, arguments)], rng, used)]
    assert not [*found, *faults(calls_on(build(**arguments)), rng)]


def test_functions(tmp_path, monkeypatch, rng):
    monkeypatch.chdir(tmp_path)
    assert not [*faults(functions(tmp_path), rng, used)]


def test_no_public_call_is_left_out(tmp_path):
    covered = {call.__name__ for call, _ in [*BUILT, *functions(tmp_path)]}
    # Users get these from calls, or subclass them.
    results = {"Chains", "Comparison", "Family", "Fit", "Model", "Posterior", "Stats"}
    calls = {name for name in ef.__all__ if not name.endswith(("Error", "Warning"))}
    assert calls - covered == results
