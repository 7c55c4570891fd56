"""The command line: `expfam fit` and `expfam compare`."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Sequence

from expfam.cli.arguments import new_parser
from expfam.cli.commands import run
from expfam.cli.messages import respelled


def _print_problem(severity: str, message: object) -> None:
    print(f"expfam: {severity}: {respelled(message)}", file=sys.stderr)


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
