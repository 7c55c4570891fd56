"""The error for an option that a fit does not have, which knows those of other libraries."""

from collections.abc import Iterable

_INSTEAD = {
    "For frequencies, pass sample_weight=": ("weight", "weights", "freq_weights"),
    "For a fit of each group, pass by=": ("group", "groups", "groupby"),
    "Pass it to the solver=": ("restarts", "tol", "max_iter"),
    "Pass solver=EM(restarts=...)": ("n_init",),
    "Pass the solver= a max_iter=": ("maxiter", "n_iter"),
    "For the seed, pass rng=": ("seed", "random_state"),
    "For threads, pass workers=": ("n_jobs",),
    "To begin from a model, pass start=": ("start_params", "init", "guess"),
    "A Regression takes the penalties l1= and l2=": ("alpha", "C", "penalty"),
    "For censored rows, pass event=, which is True where a row is exact": (
        "censored",
        "event_observed",
        "event_col",
    ),
    "No family adds a loc to its own parameters, so leave it out, and shift the data if need be": (
        "loc",
        "floc",
    ),
    "To hold a parameter fixed, give it to the family, as in Gamma(shape=2)": (
        "fscale",
        "f0",
        "f1",
        "fa",
        "fb",
        "fc",
        "fdf",
    ),
}
ADVICE = {name: advice for advice, names in _INSTEAD.items() for name in names}


def unknown_option(model_name: str, names: Iterable[str]) -> TypeError:
    """For the first of these."""
    name = min(names)
    advice = f". {ADVICE[name]}" if name in ADVICE else ""
    return TypeError(f"{model_name} has no option {name!r}{advice}")
