"""Arguments that do not go together. They are refused before a long fit, and not after it."""

from __future__ import annotations

import argparse
import os

from expfam.regression.design.formulas import read_formula


def check_together(given: argparse.Namespace) -> None:
    """Raise ValueError for the first conflict."""
    if given.formula is None:
        _check_without_formula(given)
    else:
        _check_formula(given)
    if given.by and (given.robust or given.cluster):
        raise ValueError("--robust and --cluster are for one fit, so take no --by")
    if given.by and given.quantile and given.interval != "delta":
        raise ValueError("With --by, the intervals are by the delta method. Leave out --interval.")
    beside = {*(given.by or ()), given.weight, given.event, given.upper, given.entry}
    if twice := beside.intersection(given.column or ()):
        raise ValueError(f"{min(twice)!r} cannot be both the column to fit and another option")
    if given.save:
        _check_save(given.save)


def _check_without_formula(given: argparse.Namespace) -> None:
    for name in ("link", "exposure", "l1", "l2"):
        if getattr(given, name):
            raise ValueError(f"--{name} needs --formula")
    if isinstance(trials := dict(given.fix).get("trials"), str):
        target = given.column[0] if given.column else "y"
        raise ValueError(
            f'For trials in the column {trials!r}, pass --formula "{target} ~ 1" in place of '
            "--column"
        )


def _check_formula(given: argparse.Namespace) -> None:
    if given.column or given.quantile:
        raise ValueError("--formula takes neither --column nor --quantile")
    if read_formula(given.formula).target is None:
        raise ValueError('--formula needs a target, as in "y ~ x"')
    if (given.l1 or given.l2) and (given.command == "compare" or given.components):
        raise ValueError("--l1 and --l2 are for the fit of one regression")


def _check_save(path: str) -> None:
    if os.path.isdir(path):
        raise ValueError(f"--save needs the name of a file, but {path} is a folder")
    if not os.path.isdir(folder := os.path.dirname(path) or "."):
        raise ValueError(f"--save cannot write to {folder}, since there is no such folder")
