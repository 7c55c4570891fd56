"""Odd arguments to every public call: an answer with no stray NaN, or an error of our own."""

import inspect
import traceback
import warnings
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from public_calls import SUBJECTS, USUAL, further_options, is_for_users, named_options, rows_for

import expfam as ef
from expfam.data.containers import is_chunked
from expfam.latent.mixture import InflatedMixture
from expfam.sklearn import Estimator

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
LABELLED = pd.DataFrame | pd.Series | xr.DataArray
CLEAR = (ValueError, TypeError, KeyError, OSError, DeprecationWarning)


def is_ragged(value):
    return isinstance(value, list) and any(isinstance(each, tuple) for each in value)


def labelled_like(value, array):
    if isinstance(value, xr.DataArray):
        return xr.DataArray(array, dims=value.dims)
    if isinstance(value, pd.DataFrame):
        return pd.DataFrame(array, columns=value.columns)
    return pd.Series(array) if isinstance(value, pd.Series) else array


def spoilt(value, rng):
    """Strange objects, and the value itself in odd shapes and types and with extreme entries."""
    yield from STRANGE
    if isinstance(value, dict) and value:
        key = list(value)[rng.integers(len(value))]
        yield from ({**value, key: each} for each in spoilt(value[key], rng))
    if not isinstance(value, LABELLED | np.ndarray | list | float | int):
        return
    with np.errstate(all="ignore"):
        array = np.asarray(value, object if is_ragged(value) else None)
        if array.dtype.kind not in "fiub":
            return
        arrays = [array.astype(kind) for kind in ("f2", ">f8", "g", "u1", "?", "O", "U8")]
        arrays += [array * 1e300, array * 1e-310, np.broadcast_to(array.flat[0], array.shape)]
        for extreme in EXTREMES:
            arrays += [np.full(array.shape, extreme), array.astype(float)]
            arrays[-1].flat[rng.integers(array.size)] = extreme
    if array.ndim:
        arrays += [array[:0], array[:1], array[::-1], np.ma.masked_all_like(array)]
    yield from (labelled_like(value, each) for each in arrays)
    yield from [array[None], array[..., None], array.T, np.atleast_1d(array)[..., :-1]]


def has_nan(value):
    if isinstance(value, ef.Fit):
        ordinary = np.all(np.isin(value.status, ["converged", "boundary"]))
        # In a group that is all at point masses, the density has no weight and no parameters.
        params = value.params
        if (
            np.ndim(value.status)
            and isinstance(value.model, InflatedMixture)
            and not np.all(params["weights"])
        ):
            params = params["weights"]
        return ordinary and has_nan([params, value.loglik])
    if isinstance(value, ef.Posterior):
        return has_nan(value.marginals)
    if isinstance(value, Mapping | list | tuple):
        return any(map(has_nan, value.values() if isinstance(value, Mapping) else value))
    if isinstance(value, np.ndarray) and value.dtype == object:
        return has_nan(value.tolist())
    if isinstance(value, float | np.ndarray | np.floating | LABELLED):
        return bool(np.any(pd.isna(np.asarray(value))))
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
        # An Estimator leaves the checks of X and y to scikit-learn.
        is_checked = {"expfam", "sklearn"} & set(Path(place.filename).parts)
        ours = is_checked and place.line.startswith("raise")
        # Python's own words for an object of the wrong kind are clear enough.
        strange = any(odd is each for each in STRANGE) or isinstance(odd, dict)
        if not (isinstance(error, CLEAR) and (ours or strange)):
            return f"{type(error).__name__}: {error} at {Path(place.filename).name}:{place.lineno}"
        return None
    if foreign := [
        w for w in caught if not w.category.__module__.startswith(("expfam", "sklearn"))
    ]:
        return f"warns {foreign[0].message} at {Path(foreign[0].filename).name}:{foreign[0].lineno}"
    return "a silent NaN" if stray and not caught else None


def used(made):
    """What a call makes must work too."""
    if isinstance(made, ef.Model):
        return made.logpdf(rows_for(made))
    return ef.Normal().fit(made) if is_chunked(made) else made


def faults(uses, rng, most):
    """With at `most` so many odd values of each argument, or with all."""
    picker = np.random.default_rng(0)
    for call, valid, names, makes in uses:
        for name in names:
            odds = list(
                spoilt(valid[name] if valid.get(name) is not None else USUAL.get(name), rng)
            )
            for place in sorted(picker.permutation(len(odds))[:most]):
                if name in ("sweeps", "restarts") and odds[place] is ENDLESS:
                    continue
                odd = odds[place]
                if fault := fault_of(call, valid | {name: odd}, odd, used if makes else None):
                    yield f"{call.__name__}({name}={odd!r:.60}): {fault}"


@pytest.mark.parametrize("subject", SUBJECTS)
@pytest.mark.parametrize("most", [1, pytest.param(None, marks=pytest.mark.sweep, id="all")])
def test_odd_arguments(subject, most, tmp_path, monkeypatch, rng):
    monkeypatch.chdir(tmp_path)
    assert not [*faults(SUBJECTS[subject](tmp_path), rng, most)]


def with_subclasses(kind):
    yield kind
    for subclass in kind.__subclasses__():
        if subclass.__module__.startswith("expfam."):
            yield from with_subclasses(subclass)


def public_calls():
    """The functions and constructors, and every method of a public class or of its subclasses."""
    # Users get these from calls, or subclass them.
    results = {"Chains", "Comparison", "Family", "Fit", "Model", "Posterior", "Stats"}
    names = [name for name in ef.__all__ if not name.endswith(("Error", "Warning"))]
    yield from (getattr(ef, name) for name in names if name not in results)
    for root in (Estimator, *(getattr(ef, name) for name in names)):
        for kind in with_subclasses(root) if isinstance(root, type) else ():
            for name in dir(kind):
                method = function_of(getattr(kind, name, None))
                if name[0] != "_" and is_for_users(method) and "expfam" in method.__module__:
                    yield method


def function_of(call):
    call = getattr(call, "__func__", call)
    return inspect.unwrap(call) if inspect.isfunction(call) else call


@pytest.mark.filterwarnings("ignore")
def test_no_public_call_or_option_is_left_out(tmp_path):
    """Only a use that works as it stands counts, since any other may never reach an option."""
    left_out = {
        call: {"()", *named_options(call), *further_options(call)} for call in public_calls()
    }
    for subject in SUBJECTS.values():
        for call, valid, names, _ in subject(tmp_path):
            wanted = left_out.get(function_of(call), set())
            if wanted & {"()", *names}:
                with suppress(*CLEAR):
                    call(**valid)
                    wanted -= {"()", *names}
    unused = {call.__qualname__: names for call, names in left_out.items() if names}
    # These only ever refuse.
    assert unused.keys() == {"Custom.to_scipy", "Density.to_scipy", "Mixture.stats"}, unused
