"""The command line: `expfam fit` and `expfam compare`."""

from __future__ import annotations

import os
import re
import sys
import warnings
from collections.abc import Sequence

from expfam.cli.arguments import SCAN_OPTIONS, new_parser
from expfam.cli.commands import run

_OPTION = rf"\b({'|'.join(SCAN_OPTIONS)}|by|event|upper|entry|l1|l2|exposure|cluster)="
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


def _print_problem(severity: str, message: object) -> None:
    text = " ".join(str(message).split())
    for pattern, replacement in RESPELLINGS.items():
        text = re.sub(f"(?<!['/]){pattern}", replacement, text)  # not in a name or a path
    print(f"expfam: {severity}: {text}", file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    given = new_parser().parse_args(arguments)
    try:
        with warnings.catch_warnings(record=True, action="default") as caught:
            output = run(given)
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
