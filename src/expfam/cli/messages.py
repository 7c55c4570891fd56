"""The library's errors and warnings, in the terms of the command line."""

from __future__ import annotations

import re

from expfam.cli.arguments import SCAN_OPTIONS

_OPTION = rf"\b({'|'.join(SCAN_OPTIONS)}|by|event|upper|entry|l1|l2|exposure|cluster)="
# The library's messages name its keyword arguments, which are flags here.
RESPELLINGS = {
    r"\bheader=True or False": "--header or --no-header",
    r"\bheader=True": "--header",
    r"\bheader=False": "--no-header",
    _OPTION + r'(?=["\d])': r"--\1 ",
    _OPTION: r"--\1",
    ", with data=": "",  # the command has the rows
    'method="profile" or "bootstrap"': "--interval profile or bootstrap",
    'method="bootstrap"': "--interval bootstrap",
    "sample_weight": "--weight",
    "columns=": "--column",
    r"\bstates=(?=\.)": "--fix states=[...]",
    "Pass axis=.*, or pick": "Pass --column with",
    r"Pass one column beside its keys, as in frame\[\[(.*), key.*": r"Pass --column, such as \1.",
}
OUTSIDE_NAMES = r"(?<!['/\\])"  # so that a column's name or a path stays as it is
KEYWORD = re.compile(rf"{OUTSIDE_NAMES}\b[a-z_]+=(?=[ ,;]|\.?$|\. )")  # one given with no value


def respelled(message: object) -> str:
    """A message on one line, with flags for keyword arguments. It says which have no flag."""
    text = " ".join(str(message).split())
    for pattern, replacement in RESPELLINGS.items():
        text = re.sub(OUTSIDE_NAMES + pattern, replacement, text)
    if without_flags := dict.fromkeys(KEYWORD.findall(text)):
        return f"{text} (Only the Python library has {' and '.join(without_flags)}.)"
    return text
