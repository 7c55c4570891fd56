"""The command line: `expfam fit` and `expfam compare`."""

from __future__ import annotations

import argparse
import inspect
import json
import os
import re
import sys
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from operator import methodcaller
from typing import NoReturn, TypeAlias, TypedDict

import numpy as np

from expfam import __version__
from expfam.comparison.compare import compare
from expfam.comparison.ranking import Comparison
from expfam.core.parameters import listed
from expfam.core.stats import Part
from expfam.data.columns import ArrayData
from expfam.data.labels import as_list
from expfam.data.support import COUNTS, ends_of
from expfam.families.base import BaseFamily
from expfam.families.discrete.categorical import Categorical
from expfam.families.discrete.poisson import Poisson
from expfam.families.univariate import Univariate
from expfam.families.vector.multivariate_normal import MultivariateNormal
from expfam.io.models import PLAIN_FAMILIES
from expfam.io.options import OPTION_NAMES
from expfam.io.saving import save
from expfam.io.scan import FORMATS, Scan, scan
from expfam.latent.mixture import Mixture
from expfam.results import report
from expfam.results.fit import Fit
from expfam.summaries.extremes import Extremes

FamilyClass: TypeAlias = type[BaseFamily]

# By the names that are typed, such as "log-normal".
FAMILIES = {
    re.sub(r"(?<=[a-z])(?=[A-Z])", "-", name).lower(): PLAIN_FAMILIES[name]
    for name in sorted(PLAIN_FAMILIES)
}
FOR_REALS = (
    "normal log-normal exponential gamma inverse-gamma inverse-gaussian pareto beta uniform "
    "weibull log-logistic logistic gumbel student-t gev generalized-pareto"
)
FOR_COUNTS = "poisson negative-binomial geometric log-series"
INTERVAL_NAMES = {
    "delta": "the delta method",
    "profile": "profile likelihood",
    "bootstrap": "the bootstrap",
}
SCAN_OPTIONS = ("format", *OPTION_NAMES)
_OPTION = rf"\b({'|'.join(SCAN_OPTIONS)}|by|event|upper|entry)="
# The library's messages name its keyword arguments, which are flags here.
RESPELLINGS = {
    r"\bheader=True or False": "--header or --no-header",
    r"\bheader=True": "--header",
    r"\bheader=False": "--no-header",
    _OPTION + r'(?=["\d])': r"--\1 ",
    _OPTION: r"--\1",
    'method="profile" or "bootstrap"': "--interval profile or bootstrap",
    'method="bootstrap"': "--interval bootstrap",
    "sample_weight": "--weight",
    "columns=": "--column",
    "Pass axis=.*, or pick": "Pass --column with",
}
EXAMPLES = """examples:
  expfam fit gamma claims.parquet --column amount --by region
  expfam fit normal "runs/*.csv" --column error --fix mean=0 --save fit.json
  expfam fit weibull parts.csv --column hours --event failed --quantile 0.1
  expfam compare claims.csv --column amount --json"""


# The arguments


class _Parser(argparse.ArgumentParser):
    """Its errors take one line."""

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"expfam: error: {message}. See {self.prog} --help.\n")


def _family(text: str) -> FamilyClass:
    known = {name.replace("-", ""): family for name, family in FAMILIES.items()}
    family = known.get(re.sub("[-_ ]", "", text.lower()))
    if family is None:
        raise argparse.ArgumentTypeError(f"{text!r} is not one of {', '.join(FAMILIES)}")
    return family


def _families(text: str) -> list[FamilyClass]:
    return [_family(name) for name in text.split(",")]


def _setting(text: str) -> tuple[str, object]:
    name, _, value = text.partition("=")
    with_leading_zeros = re.sub(r"(?<!\d)\.", "0.", value)  # JSON does not take .5
    try:
        return name, json.loads(with_leading_zeros)
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected NAME=NUMBER, not {text!r}") from None


def _column_or_number(text: str) -> str | float:
    return float(text) if re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", text) else text


def _chances(text: str) -> list[float]:
    with suppress(ValueError):
        chances = [float(part) for part in text.split(",")]
        if all(0 < chance < 1 for chance in chances):
            return chances
    raise argparse.ArgumentTypeError(
        f"expected numbers between 0 and 1, such as 0.99, not {text!r}"
    )


def _delimiter(text: str) -> str:
    return text.replace(r"\t", "\t")


def _add_fit_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("family", type=_family, help=", ".join(FAMILIES))
    add(
        "--fix",
        action="append",
        type=_setting,
        default=[],
        metavar="NAME=VALUE",
        help="hold a parameter, or give trials; can be repeated",
    )
    add("--components", type=int, metavar="K", help="fit a mixture of K of the family")


def _add_compare_arguments(parser: argparse.ArgumentParser) -> None:
    defaults = f"(default for counts: {FOR_COUNTS}; otherwise: {FOR_REALS})"
    parser.add_argument("--families", type=_families, metavar="A,B", help=defaults)


def _add_shared_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="+", metavar="FILE", help="a file, a folder, a pattern, or - for stdin")
    about = "the column to fit; repeat it for a vector family"
    add("-c", "--column", action="append", metavar="NAME", help=about)
    about = "fit each group of this column; can be repeated"
    add("--by", action="append", metavar="NAME", help=about)
    add("--weight", metavar="NAME", help="a column of frequencies")
    add("--event", metavar="NAME", help="a column that is 0 or false where a value is censored")
    add("--upper", metavar="NAME", help="a column of upper ends, for values known by an interval")
    about = "a column, or one number, at or below which a row would not have been seen"
    add("--entry", type=_column_or_number, metavar="NAME", help=about)
    about = "print this quantile of the (best) fit with a 95%% interval; can be repeated"
    add("-q", "--quantile", action="extend", type=_chances, default=[], metavar="P", help=about)
    add(
        "--interval",
        choices=list(INTERVAL_NAMES),
        default="delta",
        help="of those (default: delta)",
    )
    add("--json", action="store_true", help="print JSON in place of a table")
    add("--save", metavar="PATH", help="write the (best) fit, for expfam.load")
    add("--workers", type=int, metavar="N", help="threads (default: every core)")

    add = parser.add_argument_group("reading files, where the defaults do not do").add_argument
    add("--format", choices=list(FORMATS), help="(default: by the files' names)")
    add("--delimiter", type=_delimiter, metavar="CHAR", help='between cells; " " for any spaces')
    add("--decimal", metavar="CHAR", help='the decimal mark, "." or ","')
    add("--thousands", metavar="CHAR", help="the mark between thousands")
    add("--comment", metavar="TEXT", help="starts a line that is no data")
    add("--skip", type=int, metavar="N", help="lines above the header")
    add("--footer", type=int, metavar="N", help="lines to drop at the end")
    add("--header", action=argparse.BooleanOptionalAction, help="whether the first row has names")
    about = "stands for no value; can be repeated (default: NA, ? and the like)"
    add("--missing", action="append", metavar="TEXT", help=about)
    add("--encoding", default="utf-8", metavar="CODEC", help="such as cp1252 (default: utf-8)")
    add("--sheet", metavar="NAME", help="of a workbook")


def _parser() -> argparse.ArgumentParser:
    verbatim = argparse.RawDescriptionHelpFormatter
    about = "Fit distributions to files of any size."
    parser = _Parser(prog="expfam", description=about, epilog=EXAMPLES, formatter_class=verbatim)
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, about, add_own_arguments in (
        ("fit", "fit one family by maximum likelihood", _add_fit_arguments),
        ("compare", "fit several families, and rank them by BIC", _add_compare_arguments),
    ):
        command = commands.add_parser(
            name, help=about, description=about, epilog=EXAMPLES, formatter_class=verbatim
        )
        add_own_arguments(command)
        _add_shared_arguments(command)
    return parser


# The output of --json


def _figures(fit: Fit) -> dict[str, object]:
    return {
        "params": fit.params,
        "stderr": fit.stderr,
        "loglik": fit.loglik,
        "aic": fit.aic,
        "bic": fit.bic,
        "n": fit.n,
        "n_missing": fit.n_missing,
        "status": fit.status,
        "collapsed": fit.collapsed,
    }


def _fit_record(fit: Fit) -> dict[str, object]:
    model = fit.model
    record: dict[str, object] = {"family": model.model_name}
    if isinstance(model, Categorical):
        record["states"] = model.states
    if isinstance(model, MultivariateNormal):
        record["columns"] = model.columns
    if fit.groups is None:
        return record | _figures(fit)
    record["groups"] = [{"group": key, **_figures(fit[key])} for key in as_list(fit.groups)]
    return record


def _ranking_record(ranking: Comparison) -> dict[str, object]:
    return {
        "best": ranking.best.model.model_name,
        "fits": [_fit_record(fit) for fit in ranking.fits],
        "failures": ranking.failures,
        "notes": ranking.notes,
    }


def _plain(value: object) -> object:
    """For JSON, which has no arrays, no NaN and no infinity."""
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, float) and not np.isfinite(value):
        return None if np.isnan(value) else str(value)
    return value


def _as_json(record: Mapping[str, object]) -> str:
    return json.dumps(_plain(record), indent=2, default=str)


# The commands


class _Reading(TypedDict):
    """The options of `fit` that say how to read the rows."""

    by: list[str] | None
    sample_weight: str | None
    event: str | None
    upper: str | None
    entry: str | float | None
    workers: int | None


def _with_fixed(family: FamilyClass, fixed: Mapping[str, object]) -> BaseFamily:
    arguments = inspect.signature(family).parameters
    if unknown := fixed.keys() - arguments.keys():
        raise ValueError(f"{family.model_name} has no {min(unknown)!r}, only {listed(arguments)}")
    for name, argument in arguments.items():
        if argument.default is argument.empty and name not in fixed:
            raise ValueError(f"{family.model_name} needs --fix {name}=VALUE")
    return family(**fixed)


def _fit(given: argparse.Namespace, data: Scan, reading: _Reading) -> Fit:
    family = _with_fixed(given.family, dict(given.fix))
    if given.components is None:
        return family.fit(data, **reading)
    return Mixture(family, given.components).fit(data, rng=0, **reading)


def _holds_only_counts(data: Scan, reading: _Reading) -> bool:
    if reading["event"] or reading["upper"]:
        return False  # censored whole numbers are mostly times, and the ends of bins are no counts
    rows = Poisson().open_rows(data, **reading)
    part = rows.reduce(lambda block: Part(Extremes.of(block, COUNTS), block.groups))
    return part is not None and not part.summary.n_bad.any()


def _rank(families: Sequence[FamilyClass] | None, data: Scan, reading: _Reading) -> Comparison:
    taken_for_counts = not families and _holds_only_counts(data, reading)
    if not families:
        names = FOR_COUNTS if taken_for_counts else FOR_REALS
        families = [FAMILIES[name] for name in names.split()]
    ranking = compare({family.model_name: family() for family in families}, data, **reading)
    if taken_for_counts:
        ranking.notes.append(
            "Every value is a whole number, so these are the families for counts. If the values "
            "are rounded measurements, rank the continuous ones by adding --families "
            + FOR_REALS.replace(" ", ",")
        )
    return ranking


def _quantiles(
    fit: Fit, chances: Sequence[float], method: str, data: Scan, reading: _Reading
) -> list[dict[str, object]]:
    """A record for each chance, in each group."""
    if not chances:
        return []
    if not isinstance(fit.model, Univariate):
        raise ValueError(f"--quantile needs a family of single values, not {fit.model.model_name}")
    if fit.batch_shape and method != "delta":
        raise ValueError("With --by, the intervals are by the delta method")
    keys = [{}] if fit.groups is None else [{"group": key} for key in as_list(fit.groups)]
    levels = np.reshape(chances, (-1, *[1] * len(fit.batch_shape)))
    # Called directly, since `ppf` would match an array of chances with the groups.
    quantile = methodcaller("quantile_rows", ArrayData(levels), False)
    figures = fit.interval(quantile, method, data=data, rng=0, **reading)
    # A symmetric interval can reach past the values that any member of the family takes.
    low, high = ends_of(fit.model.unset(*fit.free).limits)
    found = np.clip(figures, low, high).reshape(3, len(chances), len(keys))
    return [
        {
            **key,
            "quantile": chance,
            **dict(zip(("estimate", "low", "high"), found[:, i, g].tolist(), strict=True)),
        }
        for g, key in enumerate(keys)
        for i, chance in enumerate(chances)
    ]


def _open_files(given: argparse.Namespace) -> Scan:
    data = scan(given.files, given.column, **{name: getattr(given, name) for name in SCAN_OPTIONS})
    would_replace = given.save and os.path.exists(given.save)
    if would_replace and any(path.samefile(given.save) for path in data.paths):
        raise ValueError(f"--save would overwrite the data in {given.save}")
    beside = {*(given.by or ()), given.weight, given.event, given.upper, given.entry}
    if twice := beside.intersection(given.column or ()):
        raise ValueError(f"{min(twice)!r} cannot be both the column to fit and another option")
    return data


def _run(given: argparse.Namespace) -> str:
    """Carry out the command, and return what to print."""
    data = _open_files(given)
    reading = _Reading(
        by=given.by,
        sample_weight=given.weight,
        event=given.event,
        upper=given.upper,
        entry=given.entry,
        workers=given.workers,
    )
    output: str | dict[str, object]
    if given.command == "fit":
        fit = _fit(given, data, reading)
        output = _fit_record(fit) if given.json else str(report.summary(fit, 0.95, sys.maxsize))
    else:
        ranking = _rank(given.families, data, reading)
        fit = ranking.best
        output = _ranking_record(ranking) if given.json else f"{ranking}\n\n{fit}"
    quantiles = _quantiles(fit, given.quantile, given.interval, data, reading)
    if given.save:
        save(fit, given.save)
    if isinstance(output, dict):
        return _as_json(output | ({"quantiles": quantiles} if quantiles else {}))
    if not quantiles:
        return output
    of_what = "" if given.entry is None else " of all values, the unseen below an entry too"
    title = f"Quantiles{of_what}, with 95% intervals by {INTERVAL_NAMES[given.interval]}"
    rows = [list(record.values()) for record in quantiles]
    return f"{output}\n\n{report.Report([title], list(quantiles[0]), rows, [])}"


def _print_problem(severity: str, message: object) -> None:
    text = " ".join(str(message).split())
    for pattern, replacement in RESPELLINGS.items():
        text = re.sub(f"(?<!['/]){pattern}", replacement, text)  # not in a name or a path
    print(f"expfam: {severity}: {text}", file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    given = _parser().parse_args(arguments)
    try:
        with warnings.catch_warnings(record=True, action="default") as caught:
            output = _run(given)
        for warning in caught:
            _print_problem("warning", warning.message)
        encoding = sys.stdout.encoding or "utf-8"
        print(output.encode(encoding, "backslashreplace").decode(encoding), flush=True)
    except BrokenPipeError:
        # The reader has gone, as `head` does. Python would fail again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (ValueError, TypeError, OSError, ImportError, MemoryError) as error:
        _print_problem("error", error)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
