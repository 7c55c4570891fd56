"""The arguments of the command line."""

from __future__ import annotations

import argparse
import json
import re
from contextlib import suppress
from typing import NoReturn, TypeAlias

from expfam import __version__
from expfam.families.base import BaseFamily
from expfam.io.formats import FORMATS
from expfam.io.models import PLAIN_FAMILIES
from expfam.io.options import OPTION_NAMES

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
EXAMPLES = """examples:
  expfam fit gamma claims.parquet --column amount --by region
  expfam fit normal "runs/*.csv" --column error --fix mean=0 --save fit.json
  expfam fit weibull parts.csv --column hours --event failed --quantile 0.1
  expfam fit poisson policies.csv --formula "claims ~ age + C(zone)" --exposure years
  expfam compare claims.csv --column amount --json"""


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
    if name == "trials" and isinstance(_column_or_number(value), str):
        return name, value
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


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1, not {text!r}")
    return int(text)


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
    add("--components", type=_count, metavar="K", help="fit a mixture of K of the family")
    add(
        "--robust",
        action="store_true",
        help="give standard errors that hold if the family is wrong",
    )
    add(
        "--cluster",
        metavar="NAME",
        help="and that allow for dependence within this column's groups",
    )


def _add_compare_arguments(parser: argparse.ArgumentParser) -> None:
    defaults = f"(default for counts: {FOR_COUNTS}; otherwise: {FOR_REALS})"
    parser.add_argument("--families", type=_families, metavar="A,B", help=defaults)
    parser.set_defaults(fix=[], components=None, robust=False, cluster=None)  # those of `fit` alone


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
    add("--workers", type=_count, metavar="N", help="threads (default: every core)")

    add = parser.add_argument_group("regression").add_argument
    add(
        "-f",
        "--formula",
        metavar="TEXT",
        help='such as "claims ~ age + C(zone)", in place of --column',
    )
    add("--link", metavar="NAME", help="such as log or probit (default: by the family)")
    add("--exposure", metavar="NAME", help="a column whose log is added to the predictor")
    add("--l1", type=float, default=0, metavar="X", help="the weight of a lasso penalty")
    add("--l2", type=float, default=0, metavar="X", help="the weight of a ridge penalty")

    add = parser.add_argument_group("reading files, where the defaults do not do").add_argument
    add("--format", choices=list(FORMATS), help="(default: by the files' names)")
    about = r'between cells; "\t" for a tab, and " " for any spaces'
    add("--delimiter", type=_delimiter, metavar="CHAR", help=about)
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


def new_parser() -> argparse.ArgumentParser:
    """That of both commands."""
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
