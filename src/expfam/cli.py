"""The command line: `expfam fit` and `expfam compare`."""

from __future__ import annotations

import argparse
import inspect
import json
import os
import re
import sys
import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any, NoReturn

import numpy as np

from expfam import __version__
from expfam.comparison.compare import Comparison, compare
from expfam.core.parameters import listed
from expfam.core.stats import Part
from expfam.data.labels import as_list
from expfam.data.support import COUNTS
from expfam.io.models import KINDS
from expfam.io.options import Options
from expfam.io.saving import save
from expfam.io.scan import FORMATS, scan
from expfam.latent.mixture import Mixture
from expfam.results import report
from expfam.results.fit import Fit
from expfam.summaries.extremes import Extremes

FAMILIES = {
    re.sub(r"(?<!^)(?=[A-Z])", "-", name).lower(): kind
    for name, kind in sorted(KINDS.items())
    if ".families." in kind.__module__ and not inspect.isabstract(kind) and name != "Independent"
}
FOR_REALS = "normal log-normal exponential gamma inverse-gamma inverse-gaussian pareto beta uniform"
FOR_COUNTS = "poisson negative-binomial geometric log-series"
SCAN_OPTIONS = ("format", *vars(Options()))
_OPTION = rf"\b({'|'.join(SCAN_OPTIONS)}|by)="
# The library's messages name its own options.
RESPELLINGS = {
    r"\bheader=True or False": "--header or --no-header",
    r"\bheader=True": "--header",
    r"\bheader=False": "--no-header",
    _OPTION + r'(?=["\d])': r"--\1 ",
    _OPTION: r"--\1",
    "sample_weight": "--weight",
    "columns=": "--column",
    "Pass axis=.*, or pick": "Pass --column with",
}
EXAMPLES = """examples:
  expfam fit gamma claims.parquet --column amount --by region
  expfam fit normal "runs/*.csv" --column error --fix mean=0 --save fit.json
  expfam compare claims.csv --column amount --json"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"expfam: error: {message}. See {self.prog} --help.\n")


def _family(text: str) -> Any:
    known = {name.replace("-", ""): kind for name, kind in FAMILIES.items()}
    if (kind := known.get(re.sub("[-_ ]", "", text.lower()))) is None:
        raise argparse.ArgumentTypeError(f"{text!r} is not one of {', '.join(FAMILIES)}")
    return kind


def _setting(text: str) -> tuple[str, Any]:
    name, _, value = text.partition("=")
    try:
        return name, json.loads(re.sub(r"(?<!\d)\.", "0.", value))
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected NAME=NUMBER, not {text!r}") from None


def _add_shared(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="+", metavar="FILE", help="a file, a folder, a pattern, or - for stdin")
    repeated = partial(add, action="append", metavar="NAME")
    repeated("-c", "--column", help="the column to fit; repeat it for a vector family")
    repeated("--by", help="fit each group of this column; can be repeated")
    add("--weight", metavar="NAME", help="a column of frequencies")
    add("--json", action="store_true", help="print JSON in place of a table")
    add("--save", metavar="PATH", help="write the (best) fit, for expfam.load")
    add("--workers", type=int, metavar="N", help="threads (default: every core)")
    add = parser.add_argument_group("reading files, where the defaults do not do").add_argument
    add("--format", choices=list(FORMATS), help="(default: by the files' names)")
    tabs = partial(re.sub, r"\\t", "\t")
    add("--delimiter", type=tabs, metavar="CHAR", help='between cells; " " for any spaces')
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
    style: Any = {"epilog": EXAMPLES, "formatter_class": argparse.RawDescriptionHelpFormatter}
    parser = _Parser(prog="expfam", description="Fit distributions to files of any size.", **style)
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    about = "fit one family by maximum likelihood"
    fit = commands.add_parser("fit", help=about, description=about, **style)
    fit.add_argument("family", type=_family, help=", ".join(FAMILIES))
    fit.add_argument(
        "--fix",
        action="append",
        type=_setting,
        default=[],
        metavar="NAME=VALUE",
        help="hold a parameter, or give trials; can be repeated",
    )
    fit.add_argument("--components", type=int, metavar="K", help="fit a mixture of K of the family")
    about = "fit several families, and rank them by BIC"
    rank = commands.add_parser("compare", help=about, description=about, **style)
    rank.add_argument(
        "--families", type=lambda text: list(map(_family, text.split(","))), metavar="A,B",
        help=f"(default for counts: {FOR_COUNTS}; otherwise: {FOR_REALS})",
    )  # fmt: skip
    _add_shared(fit)
    _add_shared(rank)
    return parser


def _plain(value: Any) -> Any:
    """For JSON, which has no NaN and no infinity."""
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, dict):
        return {name: _plain(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, float) and not np.isfinite(value):
        return None if np.isnan(value) else str(value)
    return value


def _described(fit: Fit) -> dict[str, Any]:
    found: dict[str, Any] = {"family": fit.model.model_name}
    found |= {n: getattr(fit.model, n) for n in ("states", "columns") if hasattr(fit.model, n)}
    figures = ("params", "stderr", "loglik", "aic", "bic", "n", "n_missing", "status", "collapsed")
    if fit.groups is None:
        return found | {name: getattr(fit, name) for name in figures}
    each = ((key, fit[key]) for key in as_list(fit.groups))
    return found | {
        "groups": [{"group": key, **{n: getattr(own, n) for n in figures}} for key, own in each]
    }


def _ranked(comparison: Comparison) -> dict[str, Any]:
    fits = list(map(_described, comparison.fits))
    best = fits[0]["family"]
    return {"best": best, "fits": fits, "failures": comparison.failures, "notes": comparison.notes}


def _all_counts(data: Any, options: dict[str, Any]) -> bool:
    reader = FAMILIES["poisson"]().open_rows(data, **options)
    part = reader.reduce(lambda block: Part(Extremes.of(block, COUNTS), block.groups))
    return part is not None and not part.summary.n_bad.any()


def _compared(kinds: list[Any] | None, data: Any, options: dict[str, Any]) -> Comparison:
    counts = not kinds and _all_counts(data, options)
    kinds = kinds or [FAMILIES[name] for name in (FOR_COUNTS if counts else FOR_REALS).split()]
    ranking = compare({kind.__name__: kind() for kind in kinds}, data, **options)
    if counts:
        ranking.notes.append(
            "Every value is a whole number, so these are the families for counts. If the values "
            "are rounded measurements, rank the continuous ones by adding --families "
            + FOR_REALS.replace(" ", ",")
        )
    return ranking


def _model(family: Any, fixed: dict[str, Any]) -> Any:
    parameters = inspect.signature(family).parameters
    if unknown := fixed.keys() - parameters.keys():
        raise ValueError(f"{family.__name__} has no {min(unknown)!r}, only {listed(parameters)}")
    for name, parameter in parameters.items():
        if parameter.default is parameter.empty and name not in fixed:
            raise ValueError(f"{family.__name__} needs --fix {name}=VALUE")
    return family(**fixed)


def _run(given: argparse.Namespace) -> str:
    data = scan(given.files, given.column, **{name: getattr(given, name) for name in SCAN_OPTIONS})
    if given.save and any(
        os.path.exists(given.save) and path.samefile(given.save) for path in data.paths
    ):
        raise ValueError(f"--save would overwrite the data in {given.save}")
    if twice := {*(given.by or ()), given.weight} & {*(given.column or ())}:
        raise ValueError(f"{min(twice)!r} cannot be both the column to fit and a key or weight")
    if given.by and getattr(given, "components", None):
        raise ValueError("--components fits one mixture, so does not go with --by")
    options = {"by": given.by, "sample_weight": given.weight, "workers": given.workers}
    if given.command == "fit":
        model = _model(given.family, dict(given.fix))
        model = model if given.components is None else Mixture(model, given.components)
        fit = model.fit(data, rng=0, **options)
        shown: Any = _described(fit) if given.json else report.summary(fit, 0.95, sys.maxsize)
    else:
        ranking = _compared(given.families, data, options)
        fit = ranking.best
        shown = _ranked(ranking) if given.json else f"{ranking}\n\n{fit}"
    if given.save:
        save(fit, given.save)
    return json.dumps(_plain(shown), indent=2, default=str) if given.json else str(shown)


def _say(kind: str, message: Any) -> None:
    text = " ".join(str(message).split())
    for pattern, replacement in RESPELLINGS.items():
        text = re.sub(f"(?<!['/]){pattern}", replacement, text)  # not in a name or a path
    print(f"expfam: {kind}: {text}", file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> int:
    given = _parser().parse_args(arguments)
    try:
        with warnings.catch_warnings(record=True, action="default") as caught:
            output = _run(given)
        for warning in caught:
            _say("warning", warning.message)
        encoding = sys.stdout.encoding or "utf-8"
        print(output.encode(encoding, "backslashreplace").decode(encoding), flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (ValueError, TypeError, OSError, ImportError, MemoryError) as error:
        _say("error", error)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
